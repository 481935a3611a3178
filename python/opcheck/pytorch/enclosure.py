"""What encloses the running call, where that changes how the call is recorded."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any, Protocol

import torch
import torch.utils.checkpoint

from .schemas import Schema


class Observer(Protocol):
    """Follows the calls of a custom function's forward, or of a compiled graph."""

    def before(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], source: Any) -> None: ...

    def after(self, result: Any) -> None: ...

    def missed(self) -> None:
        """Hears that work or memory has left the dispatcher."""


class Enclosure(threading.local):
    """Each thread has its own."""

    def __init__(self) -> None:
        self.observers: tuple[Observer, ...] = ()
        self.is_in_kernel = False  # In a call that is recorded as one
        self.nodes: set[tuple[int, int]] = set()  # The running autograd nodes of such a call
        self.held_records: list[dict[str, Any]] | None = None  # They wait for their compiled graph to end
        self.compiled_graphs: list[Any] | None = None  # Those that ran for the graph that Dynamo made

    @contextlib.contextmanager
    def setting(self, **members: Any) -> Iterator[None]:
        previous = {name: getattr(self, name) for name in members}
        vars(self).update(members)
        try:
            yield
        finally:
            vars(self).update(previous)

    @property
    def is_covered(self) -> bool:
        """Whether the record of an enclosing call stands for what runs now."""
        return self.is_in_kernel or (bool(self.nodes) and running_node() in self.nodes and not _recomputes())


def running_node() -> tuple[int, int] | None:
    """The numbers of the backward pass and of its node. No later pass has the same, even after an error."""
    node = torch._C._current_autograd_node()
    return None if node is None else (torch._C._current_graph_task_id(), node._sequence_nr())


def _recomputes() -> bool:
    """A checkpoint runs its whole forward again when a node first asks for a saved tensor."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_name == "recompute_fn" and code.co_filename == torch.utils.checkpoint.__file__:
            return True
        frame = frame.f_back
    return False
