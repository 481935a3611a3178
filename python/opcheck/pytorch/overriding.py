"""Runs chosen operators on another device or in another dtype, while the rest of a model stays as it is."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from ..advice import FP32_INSIDE, SAFE, Source, read_advice
from ..options import Words, words
from .lowering import Lowering, carries_mask
from .mode import KernelMode
from .narrow import NARROW_FORMATS
from .origins import Origin
from .plan import Plan
from .schemas import Schema, leaves
from .selection import Selection
from .store import obstacle
from .tensors import TORCH_DTYPES

# Takes the arguments that were given and how many are positional. Returns them as moved, and the result.
Runner = Callable[[Schema, dict[str, Any], int], tuple[dict[str, Any], Any]]


def float_dtype(dtype: torch.dtype | str) -> torch.dtype:
    dtype = "fp8_e4m3" if dtype == "fp8" else dtype
    found = TORCH_DTYPES.get(dtype.lower(), getattr(torch, dtype, None)) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise ValueError(
            f"dtype must be a floating-point one, such as torch.float32 or 'bf16', not {dtype!r}"
        )
    return found


def _tensors(value: Any) -> list[torch.Tensor]:
    return [item for _, item in leaves("", value) if isinstance(item, torch.Tensor)]


def _call(schema: Schema, arguments: dict[str, Any], positional: int) -> Any:
    items = list(arguments.items())
    return schema.operator(*(value for _, value in items[:positional]), **dict(items[positional:]))


class override(KernelMode):
    """Moves the named operators, or all, within a `with` block. docs/capture.md describes the arguments,
    and docs/precision.md `advice`.

    The call also runs as it stands, and the moved call's values are copied over its results. Only that gives
    the dtypes and strides that later kernels expect, and leaves the random numbers as they were.
    """

    def __init__(
        self,
        *ops: Words,
        device: str | torch.device | None = None,
        dtype: torch.dtype | str | None = None,
        modules: Words = None,
        model: Any = None,
        advice: Source | None = None,
    ) -> None:
        super().__init__(model)
        self.loss_scale = 1.0  # That which the advice assumes
        self._plan: Plan | None = None
        self._lowering: Lowering | None = None
        if advice is not None:
            if dtype is not None:
                raise ValueError("the advice names its dtype, so leave out dtype=")
            read = read_advice(advice)
            self.loss_scale, self._plan = read.loss_scale, Plan(read)
            self._lowering = Lowering(NARROW_FORMATS.get(read.dtype) or float_dtype(read.dtype), read.scaled)
            dtype = self._lowering.dtype
        if device is None and dtype is None:
            raise ValueError("say where the operators go, as in device='cpu' or dtype=torch.float32")
        self.counts: Counter[str] = Counter()  # Of the calls moved, by operator
        self._selection = Selection([name for each in ops for name in words(each)], modules)
        self._device = None if device is None else torch.empty(0, device=device).device
        self._dtype = None if dtype is None else float_dtype(dtype)
        self._failures: dict[str, str] = {}

    def __enter__(self) -> override:
        super().__enter__()  # type: ignore[no-untyped-call,unused-ignore]
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call,unused-ignore]
        for problem in self._problems() if kind is None else []:
            warnings.warn(f"opcheck.override: {problem}", stacklevel=2)

    def _problems(self) -> list[str]:
        problems = [f"{op} was left as it is: {cause}" for op, cause in self._failures.items()]
        if unused := self._selection.unused():
            problems.append(f"no call matches {', '.join(unused)}. A capture's ids show the names that ran")
        elif not self.counts:
            problems.append("no call was moved")
        return problems + ([] if self._plan is None else self._plan.problems())

    def handle(self, schema: Schema, origin: Origin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = schema.bind(args, kwargs)
        inputs = _tensors(list(arguments.values()))
        runner = self._runner(schema, origin, arguments, inputs)
        if runner is None:
            return schema.operator(*args, **kwargs)
        given = {name: arguments[name] for name in (*list(arguments)[: len(args)], *kwargs)}
        try:
            with self._same_random_numbers(schema, inputs):
                moved, values = runner(schema, given, len(args))
        except RuntimeError as error:
            self._failures[schema.op] = str(error).partition("\n")[0].partition(". ")[0]
            return schema.operator(*args, **kwargs)
        result = schema.operator(*args, **kwargs)
        pairs = [
            *zip(schema.changed(arguments), schema.changed({**arguments, **moved})),
            *zip(schema.outputs(arguments, result), schema.outputs({**arguments, **moved}, values)),
        ]
        for target, value in {id(target): (target, value) for target, value in pairs}.values():
            # Kernels differ in the by-products that they leave undefined or empty.
            if target is None or value is None or (target.shape != value.shape and value.numel() == 0):
                continue
            (target if target.shape == value.shape else target.resize_(value.shape)).copy_(value)
        self.counts[schema.op] += 1
        return result

    def _runner(
        self, schema: Schema, origin: Origin, arguments: dict[str, Any], inputs: list[torch.Tensor]
    ) -> Runner | None:
        """How the call is to be moved, if it is."""
        precision = SAFE if self._plan is None else self._plan.precision(schema, origin, arguments)
        if not self._selection.admits(schema, origin, arguments) or not self._can_move(schema, inputs):
            return None
        if self._lowering is None:
            return self._run_moved
        if precision not in (SAFE, FP32_INSIDE) or not self._lowering.concerns(schema):
            return None
        has_kernel = precision == SAFE and not self._lowering.factors_only and not carries_mask(arguments)
        return self._run_moved if has_kernel else self._run_lowered

    def _can_move(self, schema: Schema, inputs: list[torch.Tensor]) -> bool:
        if schema.is_collective or any(obstacle(tensor) or tensor.is_meta for tensor in inputs):
            return False
        return self._device is not None or any(tensor.is_floating_point() for tensor in inputs)

    def _same_random_numbers(self, schema: Schema, inputs: list[torch.Tensor]) -> Any:
        """Puts the generators back, so that both runs of a call draw alike."""
        if torch.Tag.nondeterministic_seeded not in schema.operator.tags:
            return contextlib.nullcontext()
        device = self._device or inputs[0].device
        if device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([device], device_type=device.type)

    def _run_moved(
        self, schema: Schema, given: dict[str, Any], positional: int
    ) -> tuple[dict[str, Any], Any]:
        """The moved arguments and the result. Where a dtype has no kernel, fp32 runs on rounded inputs."""

        def run(dtype: torch.dtype | None) -> tuple[dict[str, Any], Any]:
            moved = {name: self._moved(name, value, dtype, self._dtype) for name, value in given.items()}
            return moved, _call(schema, moved, positional)

        if self._dtype is None or self._dtype.itemsize >= 4:
            return run(self._dtype)
        if self._dtype.itemsize == 2:
            with contextlib.suppress(RuntimeError):
                return run(self._dtype)
        return tree_map(self._rounded, run(torch.float32))  # type: ignore[no-any-return]

    def _run_lowered(
        self, schema: Schema, given: dict[str, Any], positional: int
    ) -> tuple[dict[str, Any], Any]:
        lowering = self._lowering
        assert lowering is not None
        moved = {
            name: lowering.argument(schema, name, self._moved(name, value, torch.float32, torch.float32))
            for name, value in given.items()
        }
        result = lowering.result(schema, _call(schema, moved, positional))
        if not schema.returns_tensors:
            moved.update({name: lowering.result(schema, moved[name]) for name in schema.written})
        return moved, result

    def _rounded(self, value: Any) -> Any:
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.to(self._dtype).float() if is_float else value

    def _moved(self, name: str, value: Any, dtype: torch.dtype | None, via: torch.dtype | None) -> Any:
        """A copy of the argument in `dtype`, rounded to `via` on the way."""
        if isinstance(value, (list, tuple)):
            return [self._moved(name, item, dtype, via) for item in value]
        if isinstance(value, torch.Generator):
            if self._device is not None and self._device.type != value.device.type:
                return None
            return torch.Generator(value.device).set_state(value.get_state())
        if isinstance(value, torch.device):
            return self._device or value
        if isinstance(value, torch.Tensor):
            value = value.to(self._device or value.device, copy=True)
        if dtype is None:
            return value
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            if name == "logsumexp":  # Attention keeps this in fp32 beside narrow operands
                return value.to(torch.float64 if dtype == torch.float64 else torch.float32)
            return value.to(via).to(dtype)
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return dtype
        return False if name == "half_to_float" else value
