"""A call as a model of one ONNX node.

Layout is changed beforehand, by NumPy, so that the runtime computes nothing but the kernel under test.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ..arrays import DTYPES, Array
from .adapter import Call, Declined
from .frameworks import attributes_of, with_lists

Values = NDArray[Any]

ELEMENT_TYPES = {
    name: getattr(onnx.TensorProto, dtype.onnx)
    for name, dtype in DTYPES.items()
    if hasattr(onnx.TensorProto, dtype.onnx) and not dtype.is_sub_byte
}
NUMPY_DTYPES = {name: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for name, code in ELEMENT_TYPES.items()}
DTYPE_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}


def is_float(dtype: np.dtype[Any]) -> bool:
    return DTYPE_NAMES[dtype].startswith(("fp", "bf"))


def require(condition: Any, what: str) -> None:
    if not condition:
        raise Declined(f"ONNX has no single operator for {what}")


@dataclass(frozen=True)
class Constant:
    """An input that a model would hold, such as a shape. Any other is fed when the node runs."""

    values: Values


def integers(values: Any) -> Constant:
    return Constant(np.asarray(values, np.int64))


@dataclass
class Node:
    kind: str
    inputs: Sequence[Values | Constant | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 18  # The oldest that will do, for which most providers have kernels
    domain: str = ""
    finish: Callable[[list[Values]], list[Values]] | None = None  # Restores the call's layout

    def feeds(self) -> dict[str, Values]:
        fed = ((i, x) for i, x in enumerate(self.inputs) if x is not None and not isinstance(x, Constant))
        return {f"x{i}": np.array(x, order="C") for i, x in fed}

    def model(self, opset: int) -> Any:
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        while not names[-1]:
            names.pop()
        results = [f"y{i}" for i in range(self.outputs)]
        inputs, constants = [], []
        for name, x in zip(names, self.inputs):
            if isinstance(x, Constant):
                constants.append(numpy_helper.from_array(x.values, name))
            elif x is not None:
                code = ELEMENT_TYPES[DTYPE_NAMES[x.dtype]]
                inputs.append(helper.make_tensor_value_info(name, code, x.shape))
        node = helper.make_node(self.kind, names, results, domain=self.domain, **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(self.domain, 1)] * bool(self.domain)
        graph = helper.make_graph([node], self.kind, inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def results(self, outputs: list[Values], call: Call) -> list[Array]:
        first, *others = self.finish(outputs) if self.finish else outputs
        if not is_float(first.dtype):  # Indices and truth values have the width that the dump gave them
            first = first.astype(NUMPY_DTYPES[call.dtype])
        names = [DTYPE_NAMES[y.dtype] for y in (first, *others)]
        return [Array(name, y.view(DTYPES[name].storage)) for name, y in zip(names, (first, *others))]


class Operands:
    """A call's arguments. One that is absent is None."""

    def __init__(self, call: Call) -> None:
        self.op = call.op
        self.shape = call.shape
        call.require_dtypes(NUMPY_DTYPES)
        self.dtype = NUMPY_DTYPES[call.dtype]
        tensors = {name: array.data.view(NUMPY_DTYPES[array.dtype]) for name, array in call.inputs.items()}
        self._arguments = {**attributes_of(call), **with_lists(tensors)}

    def __getitem__(self, name: str) -> Any:
        return self._arguments.get(name)

    def converted(self, x: Values, rounding: bool = False) -> Values:
        """ONNX operators take one dtype. `rounding`: frameworks round this operand too, as under autocast."""
        lossless = x.dtype == self.dtype or x.dtype.itemsize < self.dtype.itemsize or not is_float(x.dtype)
        if not lossless and not (rounding and is_float(self.dtype)):
            raise Declined(
                f"no kernel for {DTYPE_NAMES[self.dtype]} with an operand in {DTYPE_NAMES[x.dtype]}"
            )
        with np.errstate(over="ignore"):
            return x.astype(self.dtype, copy=False)

    def tensor(self, name: str = "input", rounding: bool = False) -> Values:
        return self.converted(self[name], rounding)

    def optional(self, name: str, rounding: bool = False) -> Values | None:
        return None if self[name] is None else self.tensor(name, rounding)

    def operand(self, name: str) -> Values | Constant | None:
        """A tensor or a number."""
        if self[name] is None or isinstance(self[name], np.ndarray):
            return self.optional(name, rounding=True)
        return Constant(self.converted(np.asarray(self[name]), rounding=True))

    def real(self, value: float) -> float:
        """For an attribute, which ONNX holds in fp32."""
        require(self.dtype != np.float64 or float(np.float32(value)) == value, "an attribute in fp64")
        return float(value)

    def reshaped(self, outputs: list[Values]) -> list[Values]:
        """A `Node.finish` for where only axes were added or merged."""
        return [y.reshape(self.shape) for y in outputs]


Builder = Callable[[Operands], Node]
