"""The tensors that a user's function gets and gives: NumPy's, or PyTorch's on a device."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from ..arrays import DTYPES, Array
from .adapter import Call, Declined


class Operands(Protocol):
    version: str

    def of(self, call: Call) -> AbstractContextManager[Callable[[Array], Any]]:
        """Gives a function that wraps the call's inputs and buffers, with their guards around them."""
        ...

    def unwrap(self, result: Any) -> Array: ...

    def is_same(self, result: Any, buffer: Any) -> bool: ...

    def is_healthy(self) -> bool: ...


class NumpyOperands:
    version = f"NumPy {np.__version__}"

    @contextmanager
    def of(self, call: Call) -> Iterator[Callable[[Array], Any]]:
        yield self._wrap

    def _wrap(self, array: Array) -> Any:
        dtype = DTYPES[array.dtype]
        if dtype.storage == dtype.torch:
            return array.data
        try:
            return array.data.view(getattr(importlib.import_module("ml_dtypes"), dtype.torch))
        except ImportError as error:
            raise Declined(f'NumPy has no {array.dtype}. Install ml_dtypes, or set DEVICE = "cpu"') from error

    def unwrap(self, result: Any) -> Array:
        data = np.asarray(result)
        for name, dtype in DTYPES.items():
            if data.dtype.name == dtype.torch:
                return Array(name, data.view(dtype.storage))
        raise TypeError(f"the result is a {type(result).__name__} of {data.dtype}, not an array of numbers")

    def is_same(self, result: Any, buffer: Any) -> bool:
        return bool(getattr(result, "__array_interface__", None) == buffer.__array_interface__)

    def is_healthy(self) -> bool:
        """The file may drive any device, so there is no telling."""
        return False


class TorchOperands:
    def __init__(self, device: str) -> None:
        import torch

        from .torch_device import describe, open_device

        self._torch = torch
        self._device = open_device(device)
        self.version = f"PyTorch {describe(self._device)}"

    @contextmanager
    def of(self, call: Call) -> Iterator[Callable[[Array], Any]]:
        """The memory goes to the device and back in one piece, so the guards work there too."""
        from ..pytorch.tensors import TORCH_DTYPES, span

        call.require_dtypes(TORCH_DTYPES)
        assert call.memory is not None
        start = call.memory.ctypes.data
        on_host = self._torch.from_numpy(call.memory)
        on_device = on_host.to(self._device)

        def wrap(array: Array) -> Any:
            data = array.data
            strides = tuple(stride // data.itemsize for stride in data.strides)
            flat = on_device[data.ctypes.data - start :][: span(data.shape, strides) * data.itemsize]
            return flat.view(TORCH_DTYPES[array.dtype]).as_strided(data.shape, strides)

        yield wrap
        if on_device is not on_host:
            on_host.copy_(on_device)

    def unwrap(self, result: Any) -> Array:
        from ..pytorch.tensors import to_array

        return to_array(self._torch.as_tensor(result))

    def is_same(self, result: Any, buffer: Any) -> bool:
        def identity(tensor: Any) -> tuple[Any, ...]:
            return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.is_contiguous()

        return isinstance(result, self._torch.Tensor) and identity(result) == identity(buffer)

    def is_healthy(self) -> bool:
        """After an illegal access, CUDA fails every later operation."""
        return bool((self._torch.ones(1, device=self._device) + 1).item() == 2)
