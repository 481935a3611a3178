"""Writes a labelled corpus as an msProbe dump. Each label follows from how its output was made."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from arithmetic import MANTISSA_BITS, truncate, ulp
from kernels import Kernel, Operator, gradients
from msprobe_dump import Dump
from operators import OPERATORS
from torch import Tensor


def cast(arguments: list[Any], dtype: torch.dtype) -> list[Any]:
    return [a.to(dtype) if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments]


def as_list(result: Any) -> list[Tensor]:
    return [result] if torch.is_tensor(result) else list(result)


def error(outputs: list[Tensor], exact: list[Tensor]) -> Tensor:
    return torch.cat(
        [(y.double() - e).abs().nan_to_num(torch.inf).flatten() for y, e in zip(outputs, exact, strict=True)]
    )


def plainly_worse(fault: Tensor, sound: list[Tensor], floor: Tensor) -> bool:
    """Eight times the worst sound kernel's error: in 5% of the elements, or at the largest."""
    envelope = torch.stack([*sound, floor]).amax(0)
    return bool((fault > 8 * envelope).double().mean() >= 0.05 or fault.max() > 8 * envelope.max())


def spoil_region(y: Tensor) -> Tensor:
    """The last few elements hold their neighbours' values, as when a loop's tail is mishandled."""
    y = y.flatten().clone()
    y[-3:] = y[-6:-3]
    return y


def cases(op: Operator, arguments: list[Any], dtype: torch.dtype) -> Iterator[tuple[Any, ...]]:
    """Yields (kernel, cause or None, gradient, outputs) for one set of arguments."""

    def call(*a: Any) -> Any:
        return op.function(*a, **op.kwargs)

    gradient = (torch.randn(call(*arguments).shape) * 1e-3).to(dtype) if op.backward else None
    lead = [gradient] if op.backward else []
    native: Kernel = (lambda *a: gradients(call, *a)) if op.backward else call
    exact = as_list(native(*cast(lead + arguments, torch.float64)))

    def run(kernel: Kernel) -> Any:
        result = kernel(dtype, *cast(lead + arguments, torch.float32))
        return None if result is None else cast(as_list(result), dtype)

    pytorch = run(lambda t, *a: native(*a)) if op.widen_pytorch else as_list(native(*lead, *arguments))
    sound = {"pytorch": pytorch} | {n: y for n, k in op.sound.items() if (y := run(k))}
    faulty = {n: (cause, y) for n, (cause, k) in op.faulty.items() if (y := run(k))}
    if random.random() < 0.15 and pytorch[0].numel() >= 6:
        first, *rest = pytorch
        faulty["stale-tail"] = ("region", [spoil_region(first).reshape(first.shape), *rest])

    errors = [error(y, exact) for y in sound.values()]
    # One rounding for 16-bit types; what math libraries promise for float32.
    floor = torch.cat([ulp(e, dtype).flatten() for e in exact]) * (4 if dtype == torch.float32 else 0.5)
    for name, y in sound.items():
        yield name, None, gradient, y
    for name, (cause, y) in faulty.items():
        if plainly_worse(error(y, exact), errors, floor):
            yield name, cause, gradient, y

    # Truncation costs one bit only, so it counts where it shifts a thousand outputs the same way.
    if dtype != torch.float32 and not op.backward and exact[0].numel() >= 1000 and random.random() < 0.3:
        cut = truncate(exact[0], dtype)
        if ((exact[0].abs() - cut.double().abs()) / ulp(exact[0], dtype)).mean() > 0.35:
            yield "round-toward-zero", "truncation", None, [cut]


def write(folder: Path, seed: int) -> dict[str, dict[str, Any]]:
    """Returns the labels by entry name. A sound output's cause is None."""
    torch.manual_seed(seed)
    random.seed(seed)
    return write_calls(folder, OPERATORS)


def write_calls(folder: Path, operators: list[Operator]) -> dict[str, dict[str, Any]]:
    found: list[tuple[Any, ...]] = []
    for op in operators:
        for dtype in MANTISSA_BITS:
            for arguments in op.inputs():
                arguments = cast(arguments, dtype)
                found += [(op, dtype, arguments, *case) for case in cases(op, arguments, dtype)]
    random.shuffle(found)

    dump, labels = Dump(folder), {}
    for op, dtype, arguments, kernel, cause, gradient, outputs in found:
        forward = [op.function(*arguments, **op.kwargs)] if op.backward else outputs
        name = dump.add(op.api, arguments, op.kwargs, forward)
        if op.backward:
            if op.api == "Functional.linear":  # msProbe records addmm's gradients
                outputs = [outputs[2], outputs[0], outputs[1].T]
            dump.add_backward(name, [gradient], outputs)
            name = name.replace("forward", "backward")
        labels[name] = {"dtype": str(dtype).removeprefix("torch."), "kernel": kernel, "cause": cause}
    dump.save()
    return labels
