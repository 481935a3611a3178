"""Writes the records of calls that a graph describes, and of their gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..dump import DumpWriter
from .enclosure import Enclosure
from .gradients import Gradients, Tensors
from .graph import Graph
from .memory import Site
from .origins import Origin
from .spelling_out import spelled_out
from .store import Store
from .unseen import Unseen

Record = dict[str, Any]


class Recording(NamedTuple):
    """What a capture lends to the code that records such calls."""

    guard: Callable[[], contextlib.AbstractContextManager[None]]
    is_listening: Callable[[], bool]
    site: Callable[[Origin], Site]
    is_chosen: Callable[[str, Site], bool]
    next_id: Callable[[str, Site], str]
    head: Callable[[str, str, Site, torch.device], Record]
    write: Callable[[Record], None]
    expect_gradients: Callable[[str, Sequence[torch.Tensor]], None]  # Of the outputs of the call with this id
    say: Callable[[str], None]
    writer: Callable[[], DumpWriter]
    store: Store
    unseen: Callable[[], Unseen]  # A backward pass may run in a later `with` block than its forward
    enclosure: Enclosure

    def graph_id(self, graph: Graph | Record) -> str:
        """Writes the graph, unless the dump has it."""
        if isinstance(graph, Graph):
            graph = spelled_out(graph).record(lambda tensor: self.store.constant(self.writer(), tensor))
        self.writer().graph(**graph)
        return str(graph["id"])

    def inputs(self, tensors: Mapping[str, torch.Tensor]) -> Record:
        return {name: self.store.input(self.writer(), tensor) for name, tensor in tensors.items()}

    def outputs(self, tensors: Tensors) -> list[Record | None]:
        """Of copies, or of tensors that another record has as its outputs."""
        return [None if tensor is None else self.store.copy(self.writer(), tensor) for tensor in tensors]


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Scalars may lie on the CPU beside the tensors of a device."""
    return next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), torch.device("cpu"))


def failure(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"


class BackwardCall:
    """Records the gradient of a call, each time that a backward pass runs through it."""

    def __init__(
        self,
        recording: Recording,
        op: str,
        origin: Origin,
        members: Record,
        wrt: Mapping[str, torch.Tensor],
        upstream: Mapping[str, torch.Tensor],
        advisory: Callable[[Record, list[torch.Tensor | None]], str | None] | None = None,
    ) -> None:
        """`members` has the graph and the forward inputs. A name in `upstream` ends in an output's number."""
        self._recording, self._op, self._members, self._advisory = recording, op, members, advisory
        self._origin = origin._replace(backward=True, forward=None)
        self._device = device_of(list(wrt.values()))
        self._wrt = {name: (tensor.shape, tensor.dtype) for name, tensor in wrt.items()}
        self._upstream = {name: (tensor.shape, tensor.dtype) for name, tensor in upstream.items()}
        self._covers = not members.get("overlaps")

    def begins(self) -> bool:
        recording = self._recording
        return recording.is_listening() and recording.is_chosen(self._op, recording.site(self._origin))

    def guarded(self, function: Callable[[], None]) -> None:
        with self._recording.guard():
            function()

    def enters(self, node: tuple[int, int], given: Tensors) -> None:
        if self._covers:
            with self._recording.guard():
                self._recording.unseen().enter_kernel(given, self._recording.site(self._origin))
            self._recording.enclosure.nodes.add(node)

    def leaves(self, node: tuple[int, int], results: Tensors) -> None:
        if self._covers:
            self._recording.enclosure.nodes.discard(node)
            with self._recording.guard():
                self._recording.unseen().leave_kernel(None, results, self._recording.site(self._origin))

    def ends(self, gradients: Gradients) -> None:
        if any(name in gradients.results for name in self._wrt):
            self.guarded(lambda: self._record(gradients))

    def _record(self, gradients: Gradients) -> None:
        recording, site = self._recording, self._recording.site(self._origin)
        head = recording.head(recording.next_id(self._op, site), self._op, site, self._device)
        upstream = {
            name: self._or_zeros(gradients.upstream.get(int(name[len("grad_output_") :])), *form)
            for name, form in self._upstream.items()
        }
        results = [
            self._or_zeros(gradients.results[name], *form) if name in gradients.results else None
            for name, form in self._wrt.items()
        ]
        record = {**head, **self._members, "outputs": recording.outputs(results)}
        record["inputs"] = {**record["inputs"], **recording.inputs(upstream)}
        if not gradients.is_whole:
            record["skip"] = (
                "a tensor from inside this call is also used outside it, which adds to its gradient"
            )
        elif self._advisory is not None and (text := self._advisory(upstream, results)):
            record["advisory"] = text
        recording.write(record)

    def _or_zeros(self, tensor: torch.Tensor | None, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros((), dtype=dtype, device=self._device).expand(shape) if tensor is None else tensor


def traced_gradient(
    recording: Recording, gradient: Graph, wrt: list[str], members: Record, outputs: Sequence[torch.Tensor]
) -> tuple[Record, dict[str, torch.Tensor]]:
    """A backward record's members, and the outputs that its upstream gradients are of."""
    attributes = {**members.get("attributes", {}), "gradients": ",".join(wrt)}
    named = {f"grad_output_{number}": tensor for number, tensor in enumerate(outputs)}
    upstream = {name: tensor for name, tensor in named.items() if name in gradient.inputs}
    return {**members, "graph": recording.graph_id(gradient), "attributes": attributes}, upstream
