"""The tensors that the engine may still ask for. They stay on their device until it does."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..tensors import span

# Slices are copied as integers, which every device can index, and which keep the bits of a NaN.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Held:
    """A tensor's place in its storage. The tensor itself may be reshaped in place, and autograd counts its
    references."""

    __slots__ = ("dtype", "end", "offset", "shape", "storage", "strides")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.storage, self.dtype = tensor.untyped_storage(), tensor.dtype
        self.offset, self.shape, self.strides = int(tensor.storage_offset()), tensor.shape, tensor.stride()
        count = tensor.numel() if tensor.is_contiguous() else span(self.shape, self.strides)
        self.end = self.offset + count

    def require_memory(self) -> None:
        if self.end > self.offset and self.storage.nbytes() < self.end * self.dtype.itemsize:
            raise RuntimeError("the memory of a tensor has been freed, as FSDP does")

    def tensor(self) -> torch.Tensor:
        return self._view(self.dtype, self.shape, self.strides)

    def flat(self) -> torch.Tensor:
        """From its first element to its last, as integers."""
        return self._view(INTEGERS[self.dtype.itemsize], (self.end - self.offset,), (1,))

    def _view(self, dtype: torch.dtype, shape: Any, strides: Any) -> torch.Tensor:
        self.require_memory()  # `set_` would allocate it again
        empty = torch.empty(0, dtype=dtype, device=self.storage.device)
        return empty.set_(self.storage, self.offset, shape, strides)


def is_on_host(storage: torch.UntypedStorage) -> bool:
    return bool(storage.device.type == "cpu")


def copy_to_host(flat: torch.Tensor, address: int) -> None:
    """All elements that leave a device for the engine pass through here."""
    host = flat.contiguous().cpu()
    start = host.untyped_storage().data_ptr() + int(host.storage_offset()) * host.element_size()
    ctypes.memmove(address, start, host.nbytes)


class _Record(NamedTuple):
    number: int
    tensors: range
    storages: dict[int, int]  # The size of each, by its id


class HeldTensors:
    """ModelTensors in src/runner/live/model_tensors.hpp describes the methods that the engine calls."""

    def __init__(self, looks_faulty: Callable[[list[Held]], bool]) -> None:
        self.bytes = 0  # Of the storages that are kept alive
        self._looks_faulty = looks_faulty
        self._tensors: dict[int, Held] = {}
        self._records: deque[_Record] = deque()
        self._last_readers: dict[int, int] = {}  # A record's number, by the id of a storage
        self._first = self._next = 0  # The numbers of the tensors of the record that is being encoded

    def add(self, held: Held) -> int:
        self._tensors[self._next] = held
        self._next += 1
        return self._next - 1

    def end_record(self, number: int) -> None:
        """The tensors that were added since the last time are this record's."""
        tensors, self._first = range(self._first, self._next), self._next
        storages = {(each := self._tensors[n].storage)._cdata: each.nbytes() for n in tensors}
        self._records.append(_Record(number, tensors, storages))
        for storage, size in storages.items():
            self.bytes += 0 if storage in self._last_readers else size
            self._last_readers[storage] = number

    def release_before(self, number: int | None) -> None:
        """None releases all."""
        while self._records and (number is None or self._records[0].number < number):
            record = self._records.popleft()
            for tensor in record.tensors:
                del self._tensors[tensor]
            for storage, size in record.storages.items():
                if self._last_readers[storage] == record.number:
                    del self._last_readers[storage]
                    self.bytes -= size
        if not self._records:
            self.bytes = 0  # A storage may have been resized between two records

    def oldest(self) -> int:
        return self._records[0].number

    def last_reader(self, storage: int) -> int | None:
        return self._last_readers.get(storage)

    def address(self, number: int) -> int:
        held = self._tensors[number]
        held.require_memory()
        return held.storage.data_ptr() + held.offset * held.dtype.itemsize if is_on_host(held.storage) else 0

    def gather(self, number: int, tables: list[bytearray], address: int) -> None:
        flat = self._tensors[number].flat()
        first, *others = (torch.frombuffer(table, dtype=torch.int64).to(flat.device) for table in tables)
        for table in others:
            first = first.unsqueeze(-1) + table
        copy_to_host(flat.index_select(0, first.reshape(-1)), address)

    def fetch(self, number: int, address: int) -> None:
        copy_to_host(self._tensors[number].flat(), address)

    def looks_faulty(self, numbers: list[int]) -> bool:
        return self._looks_faulty([self._tensors[number] for number in numbers])
