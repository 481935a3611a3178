"""Weak references to storages. In PyTorch 2.1, a storage has no lasting Python object to refer to."""

from __future__ import annotations

from typing import Generic, TypeVar

import torch
from torch.multiprocessing.reductions import StorageWeakRef

Value = TypeVar("Value")


def storage_id(tensor: torch.Tensor) -> int:
    """No other storage gets this number while the storage, or a weak reference to it, lives."""
    return int(tensor.untyped_storage()._cdata)


class WeakStorage:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._reference = StorageWeakRef(tensor.untyped_storage())

    def __call__(self) -> torch.UntypedStorage | None:
        return torch.UntypedStorage._new_with_weak_ptr(self._reference.cdata)

    def is_alive(self) -> bool:
        return not self._reference.expired()

    def holds(self, tensor: torch.Tensor) -> bool:
        return bool(self._reference.cdata == storage_id(tensor))


class ByStorage(Generic[Value]):
    """A dictionary in which a tensor stands for its storage. It keeps no storage alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[WeakStorage, Value]] = {}
        self._live = 0  # When the dead entries were last removed

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return storage_id(tensor) in self._entries

    def __setitem__(self, tensor: torch.Tensor, value: Value) -> None:
        if len(self._entries) > 2 * self._live:
            self._remove_dead()
        self._entries[storage_id(tensor)] = WeakStorage(tensor), value

    def get(self, tensor: torch.Tensor) -> Value | None:
        entry = self._entries.get(storage_id(tensor))
        return None if entry is None else entry[1]

    def values(self) -> list[Value]:
        self._remove_dead()
        return [value for _, value in self._entries.values()]

    def _remove_dead(self) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if entry[0].is_alive()}
        self._live = len(self._entries)
