"""Replaces the steps of a graph that the checker has no formula for with several that it has.

The replacements are traced on tensors of the device `meta`, so nothing is computed. A complex input or output
gets a last axis for its two parts, as it has in a dump.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from .complex_parts import REAL_DTYPES, Parts, on_parts
from .graph import Graph, Step, Value, mapped, returned_tensors
from .schemas import Schema
from .tape import Tape, Taping, apart_from_the_run, without_autocast

# PyTorch's own decompositions of these call only operators that the checker has.
DECOMPOSED = {
    *("special_xlog1py", "special_entr", "heaviside", "linalg_cross", "trace", "diag_embed", "block_diag"),
    *("rot90", "take", "soft_margin_loss", "soft_margin_loss_backward", "renorm", "deg2rad", "rad2deg"),
    *("unfold_backward", "_euclidean_dist"),
}


def _formula_of(schema: Schema) -> Callable[..., Any] | None:
    if schema.op == "aten::_neg_view":  # As the imaginary part of a conjugate is
        return torch.neg
    return decomposition_table.get(schema.operator) if schema.name in DECOMPOSED else None


def _has_complex(step: Step) -> bool:
    return any(value is not None and value.dtype.is_complex for value in [*step.operands, *step.results])


def _is_lacking(step: Step) -> bool:
    return _has_complex(step) or _formula_of(step.schema) is not None


class _Speller(Taping):
    def __init__(self) -> None:
        super().__init__(Tape(), lambda: self._source)
        self._source: dict[str, Any] | None = None
        self._held: dict[Value, Any] = {}  # For each value of the old graph, a tensor of the tape or `Parts`

    def handle(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Within a mode, nothing else takes apart the operators that PyTorch composes of others.
        if (formula := schema.operator.decompose if schema.is_composite else _formula_of(schema)) is None:
            return super().handle(schema, args, kwargs)
        with self:
            return formula(*args, **kwargs)

    def graph(self, old: Graph) -> Graph:
        for name, value in old.inputs.items():
            tensor = self._take(value)
            self.tape.inputs[name] = self.tape.value(tensor)
        for value, constant in old.constants.items():
            parts = torch.view_as_real(constant.resolve_conj()) if constant.is_complex() else constant
            self.tape.constants[self.tape.value(self._take(value))] = parts
        # A replacement's result may have other strides.
        restrided = {step.operands[0] for step in old.steps if step.schema.name.startswith("as_strided")}
        for step in old.steps:
            self._source = step.source
            if not (_is_lacking(step) and restrided.isdisjoint(step.results) and self._replace(step)):
                self._keep(step)
        with self:
            outputs = mapped([self._held[value] for value in old.outputs], Parts, Parts.stacked)
        new = Graph(old.name, self.tape.inputs, self.tape.constants, self.tape.steps, [])
        return new.part(new.inputs, [self.tape.value(each) for each in outputs])

    def _take(self, value: Value) -> torch.Tensor:
        """The tensor that stands for a value which no replacement computes."""
        if not value.dtype.is_complex:
            tensor = torch.empty(value.shape, dtype=value.dtype, device="meta")
            self.tape.stand_for(value, tensor)
            self._held[value] = tensor
            return tensor
        tensor = torch.empty(*value.shape, 2, dtype=REAL_DTYPES[value.dtype], device="meta")
        self.tape.stand_for(Value(tensor), tensor)
        with self:
            self._held[value] = Parts(*tensor.unbind(-1))
        return tensor

    def _keep(self, step: Step) -> None:
        place = len(self.tape.steps)  # Before the steps that take its results apart
        if _has_complex(step):
            step = Step(
                step.schema, (), {}, [], step.results, step.source, "complex numbers are not supported in it"
            )
        args, kwargs, operands = mapped(
            (step.args, step.kwargs, step.operands), Value, lambda value: self.tape.value(self._held[value])
        )
        results = [value and self.tape.value(self._take(value)) for value in step.results]
        self.tape.steps.insert(
            place, step._replace(args=args, kwargs=kwargs, operands=operands, results=results)
        )

    def _replace(self, step: Step) -> bool:
        """The steps of a failed attempt stay on the tape, where no output needs them."""
        arguments = mapped((step.args, step.kwargs), Value, self._held.__getitem__)
        args, kwargs = mapped(arguments, torch.device, lambda _: torch.device("meta"))
        constants = len(self.tape.constants)
        try:
            with self:
                if _has_complex(step):
                    results = on_parts(step.schema, args, kwargs)
                else:
                    results = returned_tensors(step.schema.operator(*args, **kwargs))
                if results is None:
                    return False
                # An input may stand for one of the results.
                pairs = [
                    (value, x) for value, x in zip(step.results, results) if value and value not in self._held
                ]
                fitted = {value: _fitted(x, value) for value, x in pairs}
        except Exception:  # A form of the call that the replacement does not take
            return False
        if any(each.is_meta for each in list(self.tape.constants.values())[constants:]):
            return False
        self._held.update(fitted)
        return True


def _fitted(result: Any, value: Value) -> Any:
    if isinstance(result, Parts):
        return Parts(*(_fitted(part, value) for part in result))
    dtype = REAL_DTYPES.get(value.dtype, value.dtype)
    if not isinstance(result, torch.Tensor):  # As for the conjugate of a Python number
        return torch.full(value.shape, result, dtype=dtype, device="meta")
    result = result.to(dtype)
    return result if result.shape == value.shape else result.expand(value.shape)


def spelled_out(graph: Graph) -> Graph:
    is_complex = any(value.dtype.is_complex for value in [*graph.inputs.values(), *graph.constants])
    if not is_complex and not any(map(_is_lacking, graph.steps)):
        return graph
    # A capture turns all modes off while it writes a record.
    allow, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with (
        apart_from_the_run(),
        without_autocast(),
        allow(keys.Python, False),
        allow(keys.PythonTLSSnapshot, False),
    ):
        return _Speller().graph(graph)
