"""Kernels in NumPy: opcheck --input cases/demo --backend python:examples/python/numpy_kernels.py"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def softmax(input: Floats, dim: int, out: Floats) -> None:
    if input.dtype != np.float32:
        raise NotImplementedError("fp32 only")
    np.exp(input - input.max(dim, keepdims=True), out=out)
    out /= out.sum(dim, keepdims=True)


def linear(input: Floats, weight: Floats, bias: "Floats | None") -> Floats:
    product = input @ weight.T
    return product if bias is None else product + bias
