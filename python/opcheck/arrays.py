"""Tensors in opcheck's dtypes, held by NumPy, which lacks bf16 and fp8."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray


class DType(NamedTuple):
    storage: str  # NumPy's dtype; unsigned integers hold the bits of the floats that it lacks
    torch: str
    onnx: str
    safetensors: str


DTYPES = {
    "fp64": DType("float64", "float64", "DOUBLE", "F64"),
    "fp32": DType("float32", "float32", "FLOAT", "F32"),
    "fp16": DType("float16", "float16", "FLOAT16", "F16"),
    "bf16": DType("uint16", "bfloat16", "BFLOAT16", "BF16"),
    "fp8_e4m3": DType("uint8", "float8_e4m3fn", "FLOAT8E4M3FN", "F8_E4M3"),
    "fp8_e5m2": DType("uint8", "float8_e5m2", "FLOAT8E5M2", "F8_E5M2"),
    "int64": DType("int64", "int64", "INT64", "I64"),
    "int32": DType("int32", "int32", "INT32", "I32"),
    "int16": DType("int16", "int16", "INT16", "I16"),
    "int8": DType("int8", "int8", "INT8", "I8"),
    "uint64": DType("uint64", "uint64", "UINT64", "U64"),
    "uint32": DType("uint32", "uint32", "UINT32", "U32"),
    "uint16": DType("uint16", "uint16", "UINT16", "U16"),
    "uint8": DType("uint8", "uint8", "UINT8", "U8"),
    "bool": DType("bool", "bool", "BOOL", "BOOL"),
}


class Array(NamedTuple):
    """A tensor of any strides. `data` has the storage dtype of `dtype`."""

    dtype: str
    data: NDArray[Any]
