"""The nodes that a rewrite replaced, as the record of a graph."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from onnx import helper

from ..arrays import DTYPES, Array
from ..dump import DumpWriter
from ..writing import json_line
from .execution import TRANSFERS, VIEWS
from .model import domain_of
from .records import arguments_of, first_parameter
from .rewrites import Rewrite, changed_attributes
from .survey import Outline, Survey
from .values import CODE_OF_DTYPE, from_proto, widened

MOST_LISTED = 8


class NotRecordable(Exception):
    """A dump cannot hold one of the replaced nodes, or one of their values."""


def _described(name: str, outline: Outline) -> dict[str, Any]:
    return {"name": name, "dtype": outline.dtype, "shape": list(outline.shape)}


def _listed(words: list[str]) -> str:
    if len(words) > MOST_LISTED:
        words = [*words[: MOST_LISTED - 1], f"{len(words) - MOST_LISTED + 1} more nodes"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def main_nodes(nodes: list[Any]) -> list[Any]:
    """Without those that only hand values on, unless there are no others."""
    return [node for node in nodes if node.op_type not in (*VIEWS, *TRANSFERS, "Cast", "Constant")] or nodes


def summary(rewrite: Rewrite, optimized: Survey) -> str:
    """Such as "Transpose, MatMul and Add became Gemm(transA=1)"."""
    became = []
    for node in main_nodes([optimized.model.nodes[number] for number in rewrite.nodes]):
        values = {
            a.name: helper.get_attribute_value(a) for a in changed_attributes(node, [], optimized.model)
        }
        shown = [
            f"{name}={value:g}"
            for name, value in sorted(values.items())
            if value and isinstance(value, (int, float))
        ]
        became.append(f"{node.op_type}({', '.join(shown)})" if shown else node.op_type)
    return f"{_listed([node.op_type for node in main_nodes(rewrite.replaced)])} became {_listed(became)}"


class ReplacedGraph:
    """Its inputs are the values that both models share, and its constants come from the written model."""

    def __init__(self, rewrite: Rewrite, written: Survey, optimized: Survey, writer: DumpWriter) -> None:
        self._rewrite, self._written, self._optimized, self._writer = rewrite, written, optimized, writer
        self.inputs: dict[str, str] = {}  # From the graph's name of each to the optimised model's
        self._constants: dict[str, dict[str, Any]] = {}
        self._steps: list[dict[str, Any]] = []
        self._names: dict[str, str] = {}  # The graph's, by the written model's
        read = (name for number in rewrite.nodes for name in optimized.model.nodes[number].input)
        self._kept = {each.digest: each for name in read if (each := optimized.outlines.get(name))}
        for node in rewrite.replaced:
            if node.op_type != "Constant" or node.output[0] in rewrite.outputs:
                self._add_step(written.model.complete(node))
        outputs = [
            self._converted(self._names[old], self._outline(written, old), self._outline(optimized, name))
            for old, name in rewrite.outputs.items()
        ]
        members = {
            "name": summary(rewrite, optimized),
            "inputs": [_described(key, self._outline(optimized, name)) for key, name in self.inputs.items()],
            "constants": self._constants,
            "steps": self._steps,
            "outputs": outputs,
        }
        self.record = {"id": hashlib.sha256(json_line(members)).hexdigest()[:24], **members}

    @staticmethod
    def _outline(survey: Survey, name: str) -> Outline:
        if name not in survey.outlines:
            raise NotRecordable(f"the value '{name}' could not be computed, or is no tensor")
        return survey.outlines[name]

    def _add_step(self, node: Any) -> None:
        attributes, tensors, reason = arguments_of(node, self._written.model)
        if reason or not all(isinstance(each, Array) for each in tensors.values()):
            raise NotRecordable(f"{node.op_type} '{node.name}': {reason or 'its tensor is not captured'}")
        inputs = {
            str(position): self._operand(name, position >= first_parameter(node))
            for position, name in enumerate(node.input)
            if name
        }
        inputs.update({key: self._constant(each) for key, each in tensors.items() if isinstance(each, Array)})
        self._names.update({name: f"value {name}" for name in node.output})
        outputs = [
            _described(self._names[name], self._outline(self._written, name)) if name else None
            for name in node.output
        ]
        self._step(domain_of(node), node.op_type, inputs, attributes, outputs, module=node.name)

    def _step(self, domain: str, op: str, inputs: Any, attributes: Any, outputs: Any, **more: Any) -> None:
        names = {"op": f"{domain}::{op}", "opset": self._written.model.opsets.get(domain)}
        self._steps.append({**names, "inputs": inputs, "attributes": attributes, "outputs": outputs, **more})

    def _operand(self, name: str, is_parameter: bool) -> str:
        outline = self._outline(self._written, name)
        # A reader needs such values, as a shape or a list of axes, before anything is computed.
        if outline.small and outline.digest and (is_parameter or name in self._written.shapes):
            return self._constant(outline.small)
        if name not in self._names:
            given = self._given(name, outline)
            self._names[name] = self._rounded(given, outline) if self._was_folded(outline) else given
        return self._names[name]

    def _given(self, name: str, outline: Outline) -> str:
        if name in self._rewrite.inputs:
            key = f"input_{len(self.inputs)}"
            self.inputs[key] = self._rewrite.inputs[name]
            return self._converted(key, self._outline(self._optimized, self.inputs[key]), outline)
        if outline.small:
            return self._constant(outline.small)
        model = self._written.model
        if name in model.initializers:
            tensor = model.initializer(name)
        else:
            tensor = model.complete(model.nodes[self._written.makers[name]]).attribute[0].t
        if not isinstance(array := widened(from_proto(tensor)), Array):
            raise NotRecordable(f"the constant '{name}' is not stored as a tensor")
        return self._constant(array)

    def _was_folded(self, outline: Outline) -> bool:
        """Whether this 16-bit weight gave way to a new one, as when a batch norm's scale is multiplied in."""
        if outline.dtype not in ("fp16", "bf16") or outline.digest is None or outline.digest in self._kept:
            return False
        written = {each.digest for each in self._written.outlines.values()}
        return any(digest and digest not in written for digest in self._kept)

    def _rounded(self, name: str, outline: Outline) -> str:
        """The same value, with a budget for the rounding of the new weight."""
        dtype = helper.tensor_dtype_to_np_dtype(CODE_OF_DTYPE[outline.dtype])
        factor = self._constant(
            Array(outline.dtype, np.array(0.75, dtype).view(DTYPES[outline.dtype].storage))
        )
        for op in ("Mul", "Div"):
            result = _described(f"{op} of {name}", outline)
            self._step("onnx", op, {"0": name, "1": factor}, {}, [result])
            name = result["name"]
        return name

    def _constant(self, array: Array) -> str:
        name = f"constant {len(self._constants)}"
        self._constants[name] = self._writer.tensor(array)
        return name

    def _converted(self, name: str, source: Outline, target: Outline) -> str:
        """A provider may hold an fp16 value in fp32. The model still allows it to be rounded."""
        if {source.dtype, target.dtype} != {"fp16", "fp32"}:
            return name
        result = _described(f"{target.dtype} {name}", source._replace(dtype=target.dtype))
        self._step("onnx", "Cast", {"0": name}, {"to": CODE_OF_DTYPE[target.dtype]}, [result])
        return str(result["name"])
