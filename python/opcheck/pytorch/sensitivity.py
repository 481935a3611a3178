"""Lowers one operator kind or one module at a time, and measures what that does to a model's output."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map

from ..options import Words, words
from .lowering import HUGE_MASK, Lowering
from .narrow import NARROW_FORMATS
from .origins import Origin
from .overriding import Runner, float_dtype, override
from .schemas import Schema

Outputs = dict[str, torch.Tensor]


class Effect(NamedTuple):
    name: str  # An operator or a module, as `override` takes it
    calls: int
    error: float  # As a share of the norm, in the output that changed most. NaN if that is no longer finite
    output: str


class Ranking(list[Effect]):
    """The effects, worst first. It prints as a table."""

    def __init__(self, effects: list[Effect], everything: Effect, heading: str) -> None:
        super().__init__(sorted(effects, key=_severity, reverse=True))
        self.everything = everything  # The effect of all at once
        self._heading = heading

    def table(self, rows: int | None = 20) -> str:
        cells = [(self._heading, "calls", "error", "in")]
        for name, calls, error, output in (*self[:rows], self.everything):
            figure = "NaN" if math.isnan(error) else f"{error:.2e}" if error else "0"
            cells.append((name or "(top level)", str(calls), figure, output if error else ""))
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        if rows is not None and len(self) > rows:
            lines.insert(-1, f"... and {len(self) - rows} more")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()


def _severity(effect: Effect) -> tuple[bool, float]:
    return (True, 0) if math.isnan(effect.error) else (False, effect.error)


class _Trial(override):
    """Lowers the calls of some groups, and counts those of all."""

    def __init__(
        self,
        model: Any,
        lowering: Lowering,
        group_of: Callable[[Schema, Origin], str | None],
        chosen: set[str],
    ) -> None:
        super().__init__(dtype=lowering.dtype, model=model)
        self.groups: Counter[str] = Counter()
        self._lowering, self._concerns = lowering, lowering.concerns
        self._group_of, self._chosen = group_of, chosen

    def _problems(self) -> list[str]:
        return super()._problems() if self._failures else []

    def _runner(
        self, schema: Schema, origin: Origin, arguments: dict[str, Any], inputs: list[torch.Tensor]
    ) -> Runner | None:
        group = self._group_of(schema, origin)
        if group is None or not self._can_move(schema, inputs) or not self._concerns(schema):
            return None
        self.groups[group] += 1
        return self._run_lowered if group in self._chosen else None


def sensitivity(
    model: torch.nn.Module,
    inputs: Any,
    dtype: torch.dtype | str,
    *,
    by: str | None = None,
    modules: Words = None,
    output: Callable[[Any], Any] | None = None,
) -> Ranking:
    """Runs the model once for each operator kind or module. docs/precision.md describes the arguments."""
    narrow = NARROW_FORMATS.get(str(dtype).lower()) or float_dtype(dtype)
    if isinstance(narrow, torch.dtype) and narrow.itemsize > 2:
        raise ValueError(f"dtype must be narrower than fp32, such as 'fp16', 'bf16' or 'fp8', not {dtype!r}")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    by = by or ("module" if modules else "operator")
    group_of = _grouping(by, words(modules))
    lowering = Lowering(narrow, scaled=not isinstance(narrow, torch.dtype) or narrow.itemsize == 1)

    def run(chosen: set[str]) -> tuple[Outputs, Counter[str]]:
        given = tree_map(_copied, dict(inputs) if isinstance(inputs, Mapping) else inputs)
        trial = _Trial(model, lowering, group_of, chosen)
        with _state_kept(model), torch.no_grad():
            with trial:
                result = model(**given) if isinstance(given, dict) else model(*_positional(given))
            found = _tensors("output", result if output is None else output(result))
            return {name: tensor.to("cpu", copy=True) for name, tensor in found}, trial.groups

    baseline, groups = run(set())
    if not baseline:
        raise ValueError(
            "the model returns no tensor. Pass output=, a function that picks one from its result"
        )
    if not groups:
        where = f" in {', '.join(words(modules))}" if modules else ""
        raise ValueError(f"the model makes no call{where} that {dtype} could be used for")
    if any(tensor.isnan().any() for tensor in baseline.values()):
        raise ValueError("the output already holds NaN. `opcheck overflow` finds its source in a capture")
    if noise := _difference(baseline, run(set())[0])[0]:
        warnings.warn(
            f"opcheck.sensitivity: two runs differ by {noise:.1e} with nothing lowered", stacklevel=2
        )

    def effect(name: str, chosen: set[str]) -> Effect:
        return Effect(name, sum(groups[each] for each in chosen), *_difference(baseline, run(chosen)[0]))

    return Ranking([effect(name, {name}) for name in groups], effect("(all at once)", set(groups)), by)


def _grouping(by: str, patterns: list[str]) -> Callable[[Schema, Origin], str | None]:
    if by not in ("operator", "module"):
        raise ValueError(f"by must be 'operator' or 'module', not {by!r}")

    def group_of(schema: Schema, origin: Origin) -> str | None:
        module: str | None = origin.module
        if patterns:
            parts = origin.module.split(".")
            outermost_first = (".".join(parts[: end + 1]) for end in range(len(parts)))
            module = next((p for p in outermost_first if any(fnmatchcase(p, m) for m in patterns)), None)
        if by == "module" or module is None:
            return module
        return f"{schema.namespace}::{schema.name.removesuffix('_')}"

    return group_of


def _positional(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)


def _copied(value: Any) -> Any:
    """A model may write to its inputs, as to a cache of keys and values."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError):
        return value


@contextlib.contextmanager
def _state_kept(model: torch.nn.Module) -> Iterator[None]:
    """Puts back the buffers and every generator, so that each run starts alike, dropout included."""
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = {weight.device for weight in model.parameters() if weight.device.type != "cpu"}
    with contextlib.ExitStack() as generators:
        generators.enter_context(torch.random.fork_rng([]))
        for device in devices:
            generators.enter_context(torch.random.fork_rng([device], device_type=device.type))
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            for module, name, buffer, saved in buffers:
                setattr(module, name, buffer)
                if not torch.equal(buffer, saved):
                    buffer.detach().copy_(saved)


def _tensors(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (list, tuple, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}.{key}", item)
    elif dataclasses.is_dataclass(value):
        yield from _tensors(
            name, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        )


def _difference(baseline: Outputs, changed: Outputs) -> tuple[float, str]:
    """The worst output's error, and its name."""
    effects = [Effect("", 0, _error(good, changed.get(name)), name) for name, good in baseline.items()]
    worst = max(effects, key=_severity)
    return worst.error, worst.output


def _error(good: torch.Tensor, got: torch.Tensor | None) -> float:
    """For integers, the share that changed. Infinite if the shape did."""
    if got is None or got.shape != good.shape:
        return math.inf
    if not good.is_floating_point():
        return (good != got).sum().item() / max(good.numel(), 1)
    # Masked logits would otherwise be all of the norm.
    counted = good.isfinite() & (good.double() > HUGE_MASK)
    good, got = good[counted].double(), got[counted].double()
    if not got.isfinite().all():
        return math.nan
    error, size = (got - good).norm().item(), good.norm().item()
    return float(error / size if size else math.inf if error else 0)
