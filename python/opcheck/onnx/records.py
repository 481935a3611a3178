"""Writes nodes as records, in ONNX's own spelling."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from ..arrays import Array
from ..dump import DumpWriter, checksum, encoded
from .model import Model, domain_of, subgraphs
from .values import CODE_OF_DTYPE, Opaque, Value, from_proto, widened

# From this position on, an operator's inputs say what it does. Statistics alone would not do for them.
FIRST_PARAMETER = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "Squeeze", "Unsqueeze", "Split", "Pad"), 1),
    **dict.fromkeys(("Resize", "Upsample", "TopK", "CumSum", "Trilu", "Clip", "OneHot", "Dropout"), 1),
}
PLAIN_ATTRIBUTES = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


def first_parameter(node: Any) -> float:
    return 1 if node.op_type.startswith("Reduce") else FIRST_PARAMETER.get(node.op_type, math.inf)


def arguments_of(node: Any, model: Model) -> tuple[dict[str, Any], dict[str, Value], str | None]:
    """A node's attributes as a record holds them, those that are tensors, and why it cannot be recorded."""
    attributes: dict[str, Any] = {}
    tensors: dict[str, Value] = {}
    reasons = []
    if subgraphs(node):
        reasons.append("the nodes of a subgraph are not captured")
    if (node.domain, node.op_type) in model.functions:
        reasons.append("a function of another opset than the model's is not captured")
    for attribute in node.attribute:
        if attribute.type in PLAIN_ATTRIBUTES:
            attributes[attribute.name] = encoded(helper.get_attribute_value(attribute))
        elif attribute.type == AttributeProto.STRING:
            attributes[attribute.name] = attribute.s.decode(errors="replace")
        elif attribute.type == AttributeProto.STRINGS:
            attributes[attribute.name] = b",".join(attribute.strings).decode(errors="replace")
        elif attribute.type == AttributeProto.TENSOR:
            tensors[attribute.name] = from_proto(attribute.t)
        else:
            reasons.append(f"a dump cannot hold its attribute '{attribute.name}'")
    return attributes, tensors, next(iter(reasons), None)


def _statistics(array: Array) -> dict[str, Any]:
    """Figures of the finite elements, and counts of the others."""
    flat = array.data.reshape(-1).view(helper.tensor_dtype_to_np_dtype(CODE_OF_DTYPE[array.dtype]))
    counts: Counter[str] = Counter()
    parts = []
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, 1 << 16):  # So that the fp64 copies stay small
            wide = flat[start : start + (1 << 16)].astype(np.float64)
            if not np.isfinite(wide).all():
                tests = {"nan": np.isnan(wide), "posinf": wide == np.inf, "neginf": wide == -np.inf}
                counts += Counter({name: int(found.sum()) for name, found in tests.items()})
                wide = wide[np.isfinite(wide)]
            if wide.size:
                parts.append((wide.min(), wide.max(), (wide / flat.size).sum(), np.square(wide).sum()))
        if not parts:
            return dict(counts)
        low, high, shares, squares = np.array(parts).T
        mean = shares.sum() * (flat.size / (flat.size - sum(counts.values())))
        figures = {"min": low.min(), "max": high.max(), "mean": mean, "norm": np.sqrt(squares.sum())}
    return {**{name: float(x) if math.isfinite(x) else "Infinity" for name, x in figures.items()}, **counts}


class Records:
    """The calls of one run of a model."""

    def __init__(self, writer: DumpWriter, model: Model, step: int, statistics: bool = False) -> None:
        self._writer = writer
        self._model = model
        self._step = step
        self._keeps_data = not statistics
        self._counts: Counter[str] = Counter()
        self._references: dict[str, dict[str, Any]] = {}
        self._producers: dict[str, dict[str, Any]] = {}

    def next_id(self, kind: str) -> str:
        """Asked for every node, so that no filter changes the ids."""
        self._counts[kind] += 1
        return f"step{self._step}/rank0/{kind}.{self._counts[kind] - 1}.forward"

    def pass_through(self, node: Any) -> None:
        """For a node that is left out, and only gives its input another shape."""
        if node.input[0] in self._producers:
            self._producers[node.output[0]] = self._producers[node.input[0]]

    def write(self, call: str, node: Any, values: dict[str, Value], **members: Any) -> None:
        """`values` has its inputs and outputs, as far as they are known."""
        if node.op_type in ("Cast", "DequantizeLinear"):
            values = {name: widened(value) if name in node.input else value for name, value in values.items()}
        attributes, tensors, unrecordable = arguments_of(node, self._model)
        reasons = [members.pop("skip", None), unrecordable]
        for value in [*(values.get(name) for name in [*node.input, *node.output]), *tensors.values()]:
            if isinstance(value, Opaque):
                reasons.append(f"values of the type {value.kind} are not captured")

        inputs = {
            str(position): self._input(name, value, position >= first_parameter(node))
            for position, name in enumerate(node.input)
            if isinstance(value := values.get(name), Array)
        }
        inputs.update(
            {name: self._stored(value) for name, value in tensors.items() if isinstance(value, Array)}
        )
        outputs = [
            self._named(name, value) if isinstance(value := values.get(name), Array) else None
            for name in node.output
        ]
        if reason := next(filter(None, reasons), None):
            members["skip"] = reason
        domain = domain_of(node)
        self._writer.call(
            id=call,
            op=f"{domain}::{node.op_type}",
            opset=self._model.opsets.get(domain),
            module=node.name,
            step=self._step,
            rank=0,
            attributes=attributes,
            inputs=inputs,
            outputs=outputs,
            **members,
        )
        self._producers.update({name: {"id": call, "output": n} for n, name in enumerate(node.output)})

    def write_graph_call(
        self,
        call: str,
        node: Any,
        inputs: dict[str, str],
        outputs: Iterable[str],
        values: Mapping[str, Value],
        **members: Any,
    ) -> None:
        """A call that is named after this node, but whose tensors are the named values."""
        self._writer.call(
            id=call,
            op=f"{domain_of(node)}::{node.op_type}",
            module=node.name,
            step=self._step,
            rank=0,
            inputs={
                k: self._input(n, a, False)
                for k, n in inputs.items()
                if isinstance(a := values.get(n), Array)
            },
            outputs=[self._named(n, a) if isinstance(a := values.get(n), Array) else None for n in outputs],
            **members,
        )

    def _input(self, name: str, array: Array, is_parameter: bool) -> dict[str, Any]:
        reference = dict(self._stored(array, True) if is_parameter else self._named(name, array))
        if name in self._producers:
            reference["producer"] = self._producers[name]
        elif "checksum" not in reference:
            reference["checksum"] = checksum(array)
        if name in self._model.initializers:
            reference["parameter"] = name
        return reference

    def _named(self, name: str, array: Array) -> dict[str, Any]:
        if name not in self._references:
            self._references[name] = self._stored(array)
        return self._references[name]

    def _stored(self, array: Array, always: bool = False) -> dict[str, Any]:
        stored = self._writer.tensor(array) if self._keeps_data or always else {}
        return {"dtype": array.dtype, "shape": list(array.data.shape), **stored, **_statistics(array)}
