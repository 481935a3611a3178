"""Tensors in opcheck's dtypes, held by NumPy, which lacks bf16 and the quantized formats."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray


class DType(NamedTuple):
    storage: str  # NumPy's dtype; unsigned integers hold the bits of the floats that it lacks
    torch: str  # Also ml_dtypes' name
    onnx: str
    safetensors: str
    is_sub_byte: bool = False  # Each element lies in the low bits of a byte of its own


DTYPES = {
    "fp64": DType("float64", "float64", "DOUBLE", "F64"),
    "fp32": DType("float32", "float32", "FLOAT", "F32"),
    "fp16": DType("float16", "float16", "FLOAT16", "F16"),
    "bf16": DType("uint16", "bfloat16", "BFLOAT16", "BF16"),
    "fp8_e4m3": DType("uint8", "float8_e4m3fn", "FLOAT8E4M3FN", "F8_E4M3"),
    "fp8_e5m2": DType("uint8", "float8_e5m2", "FLOAT8E5M2", "F8_E5M2"),
    "fp8_e4m3fnuz": DType("uint8", "float8_e4m3fnuz", "FLOAT8E4M3FNUZ", "F8_E4M3FNUZ"),
    "fp8_e5m2fnuz": DType("uint8", "float8_e5m2fnuz", "FLOAT8E5M2FNUZ", "F8_E5M2FNUZ"),
    "fp8_e8m0": DType("uint8", "float8_e8m0fnu", "FLOAT8E8M0", "F8_E8M0"),
    "fp6_e2m3": DType("uint8", "float6_e2m3fn", "FLOAT6E2M3", "U8", True),
    "fp6_e3m2": DType("uint8", "float6_e3m2fn", "FLOAT6E3M2", "U8", True),
    "fp4_e2m1": DType("uint8", "float4_e2m1fn", "FLOAT4E2M1", "U8", True),
    "int64": DType("int64", "int64", "INT64", "I64"),
    "int32": DType("int32", "int32", "INT32", "I32"),
    "int16": DType("int16", "int16", "INT16", "I16"),
    "int8": DType("int8", "int8", "INT8", "I8"),
    "int4": DType("uint8", "int4", "INT4", "U8", True),
    "uint64": DType("uint64", "uint64", "UINT64", "U64"),
    "uint32": DType("uint32", "uint32", "UINT32", "U32"),
    "uint16": DType("uint16", "uint16", "UINT16", "U16"),
    "uint8": DType("uint8", "uint8", "UINT8", "U8"),
    "uint4": DType("uint8", "uint4", "UINT4", "U8", True),
    "bool": DType("bool", "bool", "BOOL", "BOOL"),
}


class Array(NamedTuple):
    """A tensor of any strides. `data` has the storage dtype of `dtype`."""

    dtype: str
    data: NDArray[Any]
