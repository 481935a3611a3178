"""What the worker needs of a framework.

The backend NAME:ARGUMENT is `open_adapter(argument)` of the module `opcheck.replay.NAME_backend`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from ..arrays import Array


class Unavailable(Exception):
    """The package or the device is missing. The message says which, and the remedy."""


class Declined(Exception):
    """The framework has no kernel for this call, which becomes a `skip`."""


@dataclass(frozen=True)
class Call:
    """A call in the names that `opcheck ops` lists."""

    op: str
    inputs: dict[str, Array]  # A list's items are "tensors.0", "tensors.1" and so on
    attributes: dict[str, Any]  # Every other argument, defaults included. A gradient's "wrt" is always there
    dtype: str  # Of the first result
    shape: tuple[int, ...]  # Of the first result
    parameters: Sequence[str] = ()  # The operator's, in order
    defaults: Collection[str] = ()  # The attributes that have their default values
    buffers: Sequence[Array] = ()  # Guarded room for each result. An adapter may fill these, and return them
    memory: NDArray[Any] | None = None  # The bytes that hold the inputs, the buffers and their guards

    def require_dtypes(self, known: Collection[str]) -> None:
        for dtype in [self.dtype, *(array.dtype for array in self.inputs.values())]:
            if dtype not in known:
                raise Declined(f"it has no tensors of {dtype}")


class Adapter(Protocol):
    """After `run` raises anything but Declined, the worker is restarted, since the device may be poisoned.

    An adapter that can tell saves that time with a method `is_healthy() -> bool`.
    """

    version: str
    operators: Collection[str]

    def run(self, call: Call) -> tuple[Sequence[Array], str]:
        """The results, and the name of the kernel that gave them."""
        ...
