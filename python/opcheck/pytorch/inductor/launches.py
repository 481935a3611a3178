"""Follows one run of a compiled graph: what each generated kernel and each library call reads and writes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..graph_calls import Record, Recording
from ..memory import has_memory
from ..schemas import Schema, split
from ..storages import ByStorage
from ..store import region
from .generated import Role


@dataclass(eq=False)
class Write:
    """A tensor as it was written. Inductor reuses its buffers, so this is a copy, in the host's memory."""

    tensor: torch.Tensor
    region: tuple[int, int]
    launch: Launch | None  # None for an input of the graph
    provenance: Record  # What a record says of where it comes from


class Read(NamedTuple):
    tensor: torch.Tensor  # A copy too
    writes: list[Write]  # Those that it holds the results of, oldest first


@dataclass(eq=False)
class Launch:
    name: str
    place: int  # How many records of library calls come before it
    reads: list[Write]
    writes: list[Write | None] = field(default_factory=list)
    schema: Schema | None = None  # That of a library call, which has the next two as well
    operands: dict[str, Read] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] | None = None  # The user's line, once its step is known


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


class _Kernel:
    """Stands in for a generated kernel. One of C++ is called, and one of Triton is run."""

    def __init__(self, kernel: Any, watch: Callable[..., Any]) -> None:
        self._kernel, self._watch = kernel, watch

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._watch(self._kernel, args, kwargs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self._watch(self._kernel.run, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)


class Launches:
    def __init__(self, recording: Recording) -> None:
        self.launches: list[Launch] = []
        self.records: list[Record] = []  # Those of the library calls
        self._recording = recording
        self._writes: ByStorage[list[Write]] = ByStorage()
        self._thread = threading.get_ident()
        self._running: tuple[Launch, dict[str, Any]] | None = None

    def written(self, tensor: torch.Tensor, launch: Launch | None) -> Write:
        write = Write(_copy(tensor), region(tensor), launch, self._recording.store.provenance(tensor))
        (start, end), is_dense = write.region, write.region[1] - write.region[0] == tensor.nbytes
        earlier = self._writes.get(tensor) or []
        if launch is not None and is_dense:  # The parts of a concatenation interleave, and inputs may overlap
            earlier = [each for each in earlier if each.region[0] < start or each.region[1] > end]
        self._writes[tensor] = [*earlier, write]
        return write

    def read(self, tensor: torch.Tensor) -> Read:
        return Read(_copy(tensor), self._sources(tensor))

    def _sources(self, tensor: torch.Tensor) -> list[Write]:
        start, end = region(tensor)
        return [
            each for each in self._writes.get(tensor) or () if each.region[0] < end and start < each.region[1]
        ]

    @contextlib.contextmanager
    def watching(self, members: dict[str, Any], kernels: dict[str, list[Role]]) -> Iterator[None]:
        """`members` are the globals of the generated Python."""
        originals, enclosure = {name: members[name] for name in kernels}, self._recording.enclosure
        members.update({name: _Kernel(originals[name], self._watch(name, kernels[name])) for name in kernels})
        try:
            with enclosure.setting(observers=(*enclosure.observers, self), held_records=self.records):
                yield
        finally:
            members.update(originals)

    def _watch(self, name: str, roles: list[Role]) -> Callable[..., Any]:
        def watch(run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if threading.get_ident() != self._thread:
                return run(*args, **kwargs)
            tensors = [(tensor, role) for tensor, role in zip(args, roles) if has_memory(tensor)]
            reads = [write for tensor, role in tensors if role.is_read for write in self._sources(tensor)]
            launch = Launch(name, len(self.records), reads)
            # The first run of a Triton kernel tunes it, with calls that are no part of the model.
            with self._recording.enclosure.setting(observers=(), is_in_kernel=True):
                result = run(*args, **kwargs)
            with self._recording.guard():
                for tensor in [tensor for tensor, role in tensors if role.is_written]:
                    # The kernel's record will fill this in.
                    self._recording.store.written(tensor, {"id": None})
                    launch.writes.append(self.written(tensor, launch))
                self.launches.append(launch)
            return result

        return watch

    def before(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], source: Any) -> None:
        self._running = None
        if schema.computes:
            arguments = schema.bind(args, kwargs)
            tensors, attributes = split(arguments)
            operands = {
                name: self.read(tensor)
                for name, tensor in tensors.items()
                if has_memory(tensor) and name.partition(".")[0] not in schema.overwritten
            }
            reads = [write for operand in operands.values() for write in operand.writes]
            launch = Launch(schema.op, len(self.records), reads, [], schema, operands, attributes)
            self._running = launch, arguments

    def after(self, result: Any) -> None:
        if self._running is not None and (schema := self._running[0].schema) is not None:
            (launch, arguments), self._running = self._running, None
            outputs = schema.outputs(arguments, result)
            launch.writes += [
                self.written(x, launch) if x is not None and has_memory(x) else None for x in outputs
            ]
            self.launches.append(launch)

    def missed(self) -> None:
        """What it writes is not known, so its steps are checked with those of the next kernel."""
