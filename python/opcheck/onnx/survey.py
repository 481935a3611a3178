"""What one run of a model shows of each of its values, in little memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from ..arrays import Array
from ..dump import checksum
from .execution import LONGEST_SHAPE, execute
from .model import Model, domain_of, names_read
from .runtime import Runtime
from .values import CODE_OF_DTYPE, Value, widened

SAMPLED = 256


class Outline(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    sample: NDArray[np.float64]  # From the same places in any tensor of this size
    small: Array | None  # The tensor itself, if it is no larger than a shape
    digest: str | None  # Only if it follows from shapes and constants alone. Widening fp16 does not change it

    def distance(self, other: Outline) -> float:
        """Relative to the largest of this one's sample."""
        if self.shape != other.shape:
            return np.inf
        both = np.isfinite(self.sample) & np.isfinite(other.sample)
        mine, theirs = self.sample[both], other.sample[both]
        return float(np.abs(mine - theirs).max(initial=0) / (np.abs(mine).max(initial=0) or 1))


def _outline(array: Array, is_fixed: bool) -> Outline:
    numbers = array.data.view(helper.tensor_dtype_to_np_dtype(CODE_OF_DTYPE[array.dtype]))
    places = np.random.default_rng(0).integers(max(numbers.size, 1), size=SAMPLED)
    sample = numbers.reshape(-1)[places if numbers.size > SAMPLED else slice(None)].astype(np.float64)
    digest = None
    if is_fixed:
        digest = checksum(Array("fp32", numbers.astype(np.float32)) if array.dtype == "fp16" else array)
    return Outline(
        array.dtype, numbers.shape, sample, array if numbers.size <= LONGEST_SHAPE else None, digest
    )


class Survey:
    """A value that could not be computed, or that is no tensor, has no outline."""

    def __init__(self, model: Model, runtime: Runtime, inputs: Mapping[str, Value]) -> None:
        self.model = model
        self.makers = {name: n for n, node in enumerate(model.nodes) for name in node.output if name}
        self.outlines: dict[str, Outline] = {}
        self.shapes: set[str] = set()  # The values that are a few integers from shapes and constants
        fixed = set(model.initializers) - set(inputs)
        self._add(inputs, fixed)
        for done in execute(model, runtime, inputs):
            if done.is_shape:
                self.shapes.update(done.node.output)
            if done.is_shape or (fixed.issuperset(names_read(done.node)) and not is_random(done.node)):
                fixed.update(done.node.output)
            self._add(done.values, fixed)

    def _add(self, values: Mapping[str, Value], fixed: set[str]) -> None:
        for name, value in values.items():
            if name not in self.outlines and isinstance(array := widened(value), Array):
                self.outlines[name] = _outline(array, name in fixed)


def is_random(node: Any) -> bool:
    is_drawn = node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")
    return domain_of(node) == "onnx" and is_drawn
