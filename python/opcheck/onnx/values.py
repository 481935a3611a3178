"""The values that flow along a graph, and the files that users keep them in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Union

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import helper, numpy_helper

from ..arrays import DTYPES, Array

DTYPE_OF_CODE = {
    getattr(onnx.TensorProto, dtype.onnx): name
    for name, dtype in DTYPES.items()
    if hasattr(onnx.TensorProto, dtype.onnx)
}
CODE_OF_DTYPE = {name: code for code, name in DTYPE_OF_CODE.items()}


class Opaque(NamedTuple):
    """A value that a dump cannot hold. Later nodes can still be run on its `content`, if it has any."""

    kind: str  # As ONNX writes it: "seq(tensor(float))"
    content: Any = None  # A TensorProto or an OrtValue


Value = Union[Array, Opaque]  # noqa: UP007


def from_proto(tensor: Any) -> Value:
    dtype = DTYPE_OF_CODE.get(tensor.data_type)
    if dtype is None:
        return Opaque(f"tensor({onnx.TensorProto.DataType.Name(tensor.data_type).lower()})", tensor)
    return Array(dtype, numpy_helper.to_array(tensor).view(DTYPES[dtype].storage))


def widened(value: Value) -> Value:
    """Integers of 2 bits as int8, and the floats that a dump lacks as fp32. No number changes."""
    if isinstance(value, Array) or not isinstance(value.content, onnx.TensorProto):
        return value
    for part, dtype in (("int", "int8"), ("float", "fp32")):
        if part in value.kind:
            return Array(dtype, numpy_helper.to_array(value.content).astype(DTYPES[dtype].storage))
    return value


def to_proto(array: Array, name: str) -> Any:
    if DTYPES[array.dtype].is_sub_byte:  # ONNX packs these
        typed = array.data.view(helper.tensor_dtype_to_np_dtype(CODE_OF_DTYPE[array.dtype]))
        return numpy_helper.from_array(typed, name)
    return helper.make_tensor(
        name, CODE_OF_DTYPE[array.dtype], array.data.shape, array.data.tobytes(), raw=True
    )


def read_pb(path: Path, declared: Any) -> Value:
    """A value of the type that a ValueInfoProto declares."""
    kind = declared.type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        return Opaque(kind.replace("_type", ""))
    try:
        tensor = onnx.load_tensor(str(path))
        if tensor.data_type == onnx.TensorProto.UNDEFINED or tensor.external_data:
            raise ValueError("it holds no tensor of its own")
        return from_proto(tensor)
    except (DecodeError, ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}. Save it with onnx.save_tensor, or as .npy") from error


def read_numpy(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"{path}: it holds no plain arrays. Save it with numpy.save or numpy.savez"
        ) from error


def _converted(given: Any, declared: Any) -> Value:
    """Python's numbers take the declared dtype. An array keeps its own: a cast would change the test."""
    if isinstance(given, (str, os.PathLike)):
        if Path(given).suffix == ".pb":
            return read_pb(Path(given), declared)
        path, given = given, read_numpy(Path(given))
        if isinstance(given, dict):
            raise ValueError(f"{path}: a .npz file names its own arrays. Give it without an input's name")
    code = declared.type.tensor_type.elem_type
    if not hasattr(given, "dtype") and code:
        given = np.asarray(given, helper.tensor_dtype_to_np_dtype(code))
    given = np.asarray(given)
    # NumPy saves bf16 and fp8 as bare bytes.
    if given.dtype.name.startswith("void") and code in DTYPE_OF_CODE:
        storage = np.dtype(DTYPES[DTYPE_OF_CODE[code]].storage)
        if storage.itemsize == given.itemsize:
            return Array(DTYPE_OF_CODE[code], given.view(storage))
    return from_proto(numpy_helper.from_array(given))


def _require_fit(value: Value, declared: Any) -> None:
    wanted = declared.type.tensor_type
    if isinstance(value, Opaque) or not wanted.elem_type:
        return
    extents = [axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in wanted.shape.dim]
    shape = list(value.data.shape)
    fits = len(shape) == len(extents) and all(isinstance(e, str) or e == s for e, s in zip(extents, shape))
    if CODE_OF_DTYPE[value.dtype] != wanted.elem_type or (wanted.HasField("shape") and not fits):
        dtype = DTYPE_OF_CODE.get(wanted.elem_type, onnx.TensorProto.DataType.Name(wanted.elem_type))
        raise ValueError(
            f"the input '{declared.name}' is {value.dtype} {shape}, but the model takes {dtype} {extents}. "
            "Convert it first"
        )


def read_inputs(given: Any, graph: Any) -> dict[str, Value]:
    """One set of inputs, from a mapping, a .npz file, a test_data_set folder, or the only input itself."""
    declared = {entry.name: entry for entry in graph.input}
    defaults = {tensor.name for tensor in graph.initializer}
    required = [name for name in declared if name not in defaults]
    if isinstance(given, (str, os.PathLike)) and Path(given).is_dir():
        given = {name: Path(given) / f"input_{number}.pb" for number, name in enumerate(required)}
    elif isinstance(given, (str, os.PathLike)) and Path(given).suffix == ".npz":
        given = read_numpy(Path(given))
    if not isinstance(given, Mapping):
        if len(required) != 1:
            raise ValueError(f"the model's inputs are {', '.join(required) or 'none'}. Give each by its name")
        given = {required[0]: given}
    if unknown := [name for name in given if name not in declared]:
        raise ValueError(
            f"the model has no input '{unknown[0]}'. Its inputs are {', '.join(required) or 'none'}"
        )
    if missing := [name for name in required if name not in given]:
        raise ValueError(f"the model also needs {', '.join(missing)}. Give every input")
    values = {name: _converted(value, declared[name]) for name, value in given.items()}
    for name, value in values.items():
        _require_fit(value, declared[name])
    return values
