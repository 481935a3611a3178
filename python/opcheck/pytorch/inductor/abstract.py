"""Traces PyTorch's own graphs on fake tensors. They have no hidden state, so nothing needs to be computed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode

from ..graph import Step, mapped
from ..origins import LIBRARIES, source_line
from ..schemas import Schema, schema_of
from ..tape import Source, apart_from_the_run
from ..tracing import Trace, Tracer, is_random, trace_with

aten = torch.ops.aten
Call = Callable[..., Any]


def _dropout(call: Call, x: torch.Tensor, p: float, train: bool | None) -> Any:
    """With the mask as a step of its own, which a recorded mask can replace."""
    mask = call(aten.ones_like.default, x, dtype=torch.bool)
    if train is False or p == 0:
        return call(aten.clone.default, x), mask
    mask = call(aten.bernoulli.p, mask, 1 - p)
    return call(aten.mul.Tensor, call(aten.mul.Tensor, x, mask), 1 / (1 - p) if p < 1 else 0.0), mask


def _softmax_statistics(call: Call, x: torch.Tensor, dim: int) -> Any:
    largest = call(aten.amax.default, x, [dim], True)
    powers = call(aten.exp.default, call(aten.sub.Tensor, x, largest))
    return largest, call(aten.sum.dim_IntList, powers, [dim], True)


def _scattered(call: Call, shape: list[int], indices: list[torch.Tensor], values: torch.Tensor) -> Any:
    """The gradient of a tensor that a score function of flex_attention indexes."""
    return call(aten.index_put.default, call(aten.new_zeros.default, values, shape), indices, values, True)


SPELLED_OUT: dict[str, Call] = {
    "flex_lib::zeros_and_scatter": _scattered,
    "aten::native_dropout": _dropout,
    "prims::prepare_softmax_online": _softmax_statistics,
    "prims::inductor_force_stride_order": lambda call, x, _: call(aten.clone.default, x),
}


class _AbstractTracer(Tracer):
    has_values = False

    def __init__(self, name: str, source: Source, mode: FakeTensorMode) -> None:
        super().__init__(name, source)
        self._mode = mode

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        return self._mode

    def require_fixed(self, schema: Schema, arguments: dict[str, Any]) -> None:
        """Fake tensors draw no numbers and send nothing, and they raise if a value is read."""

    def handle(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if schema.name.startswith("_unsafe_masked_index"):
            with self:
                return decomposition_table[schema.operator](*args, **kwargs)
        if schema.op == "aten::_to_copy" and not isinstance(args[0], torch.Tensor):  # vmap converts numbers
            return super().handle(schema_of(aten.scalar_tensor.default), args, {"dtype": kwargs.get("dtype")})
        if schema.op not in SPELLED_OUT:
            return super().handle(schema, args, kwargs)

        def call(operator: Any, *args: Any, **kwargs: Any) -> Any:
            return self.handle(schema_of(operator), args, kwargs)

        return SPELLED_OUT[schema.op](call, *schema.bind(args, kwargs).values())


def form_of(args: Sequence[Any]) -> tuple[Any, ...]:
    """All that an abstract trace depends on."""
    return tuple(
        (x.dtype, x.shape, x.stride(), x.device, x.requires_grad) if isinstance(x, torch.Tensor) else x
        for x in args
    )


def trace_abstractly(
    function: Call, args: Sequence[Any], name: str, source: Source, gradients: bool
) -> Trace:
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def fake(x: torch.Tensor) -> torch.Tensor:
        wanted = gradients and x.requires_grad
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device, requires_grad=wanted)

    with apart_from_the_run(), mode:
        fakes = mapped(list(args), torch.Tensor, fake)
    names = [f"input_{number}" for number in range(len(args))]
    return trace_with(_AbstractTracer(name, source, mode), function, fakes, {}, names, {}, gradients)


def draws_numbers(step: Step) -> bool:
    return step.schema.name.startswith(("inductor_rand", "inductor_seed")) or is_random(
        step.schema, step.arguments()
    )


def users_line(file: str, line: int, function: str) -> dict[str, Any] | None:
    return None if file.startswith(LIBRARIES) else source_line(file, line, function)
