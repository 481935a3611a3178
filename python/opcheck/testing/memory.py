"""Places tensors so that a read or a write outside them shows, and does no harm."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..pytorch.schemas import ALLOCATORS
from ..pytorch.tensors import span

NAN_BYTE = 0xFF  # Bytes of this value are a NaN in every floating-point dtype
MARK_BYTE = 0x5A  # After an output. Nothing that a kernel computes from a NaN gives this
TILE_ROWS, TILE_ELEMENTS, MOST_SPARE = 128, 1 << 14, 1 << 20  # How far a tile that lacks a mask may reach

Strides = tuple[int, ...]


def dense_strides(shape: Sequence[int], order: Sequence[int], step: int = 1, gap: int = 0) -> Strides:
    """`order` starts with the axis that is adjacent in memory. `gap` elements follow each run along it."""
    strides, stride = [0] * len(shape), step
    for axis in order:
        strides[axis] = stride
        stride = stride * max(shape[axis], 1) + (gap if axis == order[0] else 0)
    return tuple(strides)


REPEATED = "repeats one row, with a stride of 0"

# From a shape and the usual order of its axes to strides and an offset, and the least rank that each needs.
LAYOUTS: dict[str, tuple[int, Callable[[Sequence[int], Sequence[int]], tuple[Strides, int]]]] = {
    "has gaps between its rows": (2, lambda shape, order: (dense_strides(shape, order, gap=16), 0)),
    "is transposed": (2, lambda shape, order: (dense_strides(shape, [order[1], order[0], *order[2:]]), 0)),
    "has its outer axes swapped": (
        3,
        lambda shape, order: (dense_strides(shape, [order[0], order[2], order[1], *order[3:]]), 0),
    ),
    "is every second element": (1, lambda shape, order: (dense_strides(shape, order, step=2), 0)),
    REPEATED: (1, lambda shape, order: (dense_strides(shape, order[:-1]), 0)),
    "is not aligned": (1, lambda shape, order: (dense_strides(shape, order), 1)),
}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)


class Padded:
    """A tensor whose gaps hold NaN, or 0 for integers, and after which there is memory to spare."""

    def __init__(self, like: torch.Tensor, strides: Strides, offset: int = 0) -> None:
        shape, size = tuple(like.shape), like.element_size()
        self._end = (offset + span(shape, strides)) * size
        reach = math.prod(shape) + TILE_ELEMENTS + min(TILE_ROWS * max(strides, default=1), MOST_SPARE)
        filler = NAN_BYTE if like.is_floating_point() else 0
        self._bytes = torch.full((self._end + reach * size,), filler, dtype=torch.uint8, device=like.device)
        self.tensor = like.new_empty(0).set_(self._bytes.untyped_storage(), offset, shape, strides)
        self._before = self._bytes

    @classmethod
    def holding(cls, values: torch.Tensor, strides: Strides, offset: int = 0) -> Padded:
        """Along an axis of stride 0 it repeats the first of the values."""
        padded = cls(values, strides, offset)
        first = tuple(slice(None if stride else 1) for stride in strides)
        padded.tensor[first] = values[first]
        padded._before = padded._bytes.clone()
        return padded

    @classmethod
    def unwritten(cls, like: torch.Tensor) -> Padded:
        padded = cls(like, like.stride())
        padded._bytes[padded._end :] = MARK_BYTE
        padded._before = padded._bytes[padded._end :].clone()
        return padded

    def was_overrun(self) -> bool:
        spare = self._bytes[self._end :]
        return not torch.equal(spare, self._before[-len(spare) :])

    def was_changed(self) -> bool:
        """Only for one that holds values."""
        return not torch.equal(self._bytes, self._before)


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class PaddedAllocations(TorchDispatchMode):
    """Pads what `torch.empty` and its like return. Fresh memory often still holds the last, right, result."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self.allocated: dict[int, Padded] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def where_possible(self) -> contextlib.AbstractContextManager[Any]:
        """In a PyTorch without that method, any mode makes a compiled function run uncompiled."""
        return self if hasattr(TorchDispatchMode, "ignore_compile_internals") else contextlib.nullcontext()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.__name__.partition(".")[0]
        if name in ("resize_", "resize_as_"):
            self.allocated.pop(storage_of(args[0]), None)
        result = operator(*args, **(kwargs or {}))
        if name not in ALLOCATORS or type(result) is not torch.Tensor or (kwargs or {}).get("pin_memory"):
            return result
        if result.layout != torch.strided or result.is_meta or result.numel() == 0:
            return result
        padded = Padded.unwritten(result)
        self.allocated[storage_of(padded.tensor)] = padded
        return padded.tensor
