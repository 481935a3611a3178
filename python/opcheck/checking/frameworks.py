"""Reads the arrays of PyTorch, NumPy, JAX and DLPack, and what a capture would record of their device."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import DTYPES, Array
from .engine import engine

# NumPy and ml_dtypes name every dtype as PyTorch does.
DTYPE_OF_NAME = {dtype.torch: name for name, dtype in DTYPES.items()}

# DLDataTypeCode and DLDeviceType, in dlpack.h.
DLPACK_TYPES = {
    **{0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"},
    **{7: "float8_e3m4", 8: "float8_e4m3", 9: "float8_e4m3b11fnuz", 10: "float8_e4m3fn"},
    **{11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz", 14: "float8_e8m0fnu"},
}
DLPACK_CPU = 1
DLPACK_DEVICES = {2: "cuda", 8: "mps", 10: "rocm", 13: "cuda", 14: "xpu"}

JAX_FULL_PRECISION = ("highest", "float32", "F32_F32_F32")


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or _is_jax(value)


def _dtype(name: str) -> str:
    if name not in DTYPE_OF_NAME:
        raise TypeError(f"its dtype, {name}, is not one of {', '.join(DTYPE_OF_NAME)}")
    return DTYPE_OF_NAME[name]


def _from_numpy(data: Any) -> Array:
    dtype = _dtype(data.dtype.name)
    if not data.dtype.isnative or any(stride < 0 or stride % data.itemsize for stride in data.strides):
        data = data.astype(data.dtype.newbyteorder("="), order="C")
    return Array(dtype, data.view(DTYPES[dtype].storage))


def _from_tensor(tensor: Any) -> Array:
    from ..pytorch.store import obstacle
    from ..pytorch.tensors import DTYPE_NAMES, to_array

    if tensor.dtype not in DTYPE_NAMES:
        raise TypeError(f"its dtype, {tensor.dtype}, is not supported")
    if reason := obstacle(tensor):
        raise TypeError(f"{reason}. Pass a plain tensor")
    is_wrapper = type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__
    if is_wrapper or tensor.is_meta or (tensor.numel() and not tensor.untyped_storage().nbytes()):
        raise TypeError(f"this {type(tensor).__name__} holds no values of its own. Pass a plain tensor")
    return to_array(tensor)


def _from_dlpack(value: Any) -> Array:
    is_on_cpu = value.__dlpack_device__()[0] == DLPACK_CPU
    source = value if is_on_cpu else value.__dlpack__(max_version=(1, 0), dl_device=(DLPACK_CPU, 0))
    code, bits = engine().bits_of(source)
    dtype = _dtype(DLPACK_TYPES.get(code, f"DLPack's type {code}").format(8 * bits.itemsize))
    return Array(dtype, bits.view(DTYPES[dtype].storage))


def host_array(value: Any, label: str) -> Array:
    """It shares the memory of a PyTorch or NumPy array that is on the CPU. Errors start with `label`."""
    try:
        if is_tensor(value):
            return _from_tensor(value)
        if isinstance(value, np.ndarray) or _is_jax(value):
            return _from_numpy(np.asarray(value))
        if is_array(value):
            return _from_dlpack(value)
        raise TypeError(f"it is a {type(value).__name__}, not an array of PyTorch, NumPy, JAX or DLPack")
    except TypeError as error:
        raise TypeError(f"{label}: {error}") from None


@functools.cache
def _lasting_environment(device: Any) -> dict[str, Any]:
    from ..pytorch import environment

    return environment.describe(device, world_size=1)


def _environment_of(value: Any) -> dict[str, Any]:
    if is_tensor(value):
        from ..pytorch import environment

        return {**_lasting_environment(value.device), **environment.changeable()}
    if _is_jax(value):
        jax, device = sys.modules["jax"], next(iter(value.devices()))
        # Unless it is told otherwise, JAX lets a GPU multiply fp32 in TF32. The profiles use PyTorch's names.
        in_tf32 = (
            device.platform == "gpu" and jax.config.jax_default_matmul_precision not in JAX_FULL_PRECISION
        )
        return {
            "framework": "jax",
            "device": str(device).partition(":")[0] if device.platform == "gpu" else device.platform,
            "device_name": device.device_kind,
            "switches": dict.fromkeys(("cuda.matmul.allow_tf32", "cudnn.allow_tf32"), in_tf32),
        }
    kind = DLPACK_DEVICES.get(value.__dlpack_device__()[0])
    return {"device": kind} if kind else {}


def environment_of(values: Iterable[Any]) -> dict[str, Any]:
    """That of the first array on an accelerator, or else of the first whose framework says anything."""
    on_cpu: dict[str, Any] = {}
    for value in filter(is_array, values):
        if on_cpu and is_tensor(value) and value.device.type == "cpu":
            continue
        found = _environment_of(value)
        if found.get("device", "cpu") != "cpu":
            return found
        on_cpu = on_cpu or found
    return on_cpu
