"""Finds the gradients that enter and leave a call's autograd nodes, without changing the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from .enclosure import running_node
from .tape import copy_of

Slot = tuple[int, int]  # A node's sequence number, and the number of one of its forward results
Tensors = Sequence["torch.Tensor | None"]


class Gradients(NamedTuple):
    upstream: dict[int, torch.Tensor]  # By the number of the output. Those that get none are left out
    results: dict[str, torch.Tensor | None]  # By input. None is zero; those that nobody wants are left out
    is_whole: bool  # False if a tensor from inside the call also got a gradient from elsewhere


class Listener(Protocol):
    def begins(self) -> bool:
        """Whether this backward pass is to be followed."""

    def enters(self, node: tuple[int, int], given: Tensors) -> None: ...

    def leaves(self, node: tuple[int, int], results: Tensors) -> None: ...

    def ends(self, gradients: Gradients) -> None: ...

    def guarded(self, function: Callable[[], None]) -> None:
        """Runs the function unseen by the capture."""


def _slot(tensor: torch.Tensor) -> Slot | None:
    return None if tensor.grad_fn is None else (tensor.grad_fn._sequence_nr(), tensor.output_nr)


def _is_wanted(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # PyTorch refuses to answer for just the leaves that autograd.grad was given
        return True


class _Pass:
    def __init__(self) -> None:
        self.inner: dict[Slot, torch.Tensor] = {}  # What the call's own nodes have sent to each other
        self.upstream: dict[int, torch.Tensor] = {}
        self.results: dict[str, torch.Tensor | None] = {}
        self.is_whole = True
        self.finished_nodes = 0


class GradientWatch:
    """Make it before the call. It holds no node, since Python cannot collect a cycle through one."""

    def __init__(self, inputs: Mapping[str, torch.Tensor]) -> None:
        self._first_number = torch._C._autograd._get_sequence_nr()
        self._inputs: dict[Any, str] = {}  # By slot or, for a leaf, by identity
        for name, tensor in inputs.items():
            self._inputs.setdefault(_slot(tensor) or id(tensor), name)
        self._outputs: dict[Slot, int] = {}
        self._node_count = 0
        self._passes: dict[int, _Pass | None] = {}

    def follow(self, outputs: Sequence[torch.Tensor], listener: Listener) -> None:
        self._listener = listener
        numbers = range(self._first_number, torch._C._autograd._get_sequence_nr())
        for number, tensor in enumerate(outputs):
            if (slot := _slot(tensor)) and slot[0] in numbers:
                self._outputs.setdefault(slot, number)
        waiting: list[Any] = [tensor.grad_fn for tensor in outputs]
        seen = set()
        while waiting:
            node = waiting.pop()
            if node is None or node._sequence_nr() not in numbers or node._sequence_nr() in seen:
                continue
            seen.add(node._sequence_nr())
            edges = [self._destination(*edge) for edge in node.next_functions]
            node.register_prehook(self._before)
            node.register_hook(functools.partial(self._after, edges))
            waiting += [
                target for (target, _), edge in zip(node.next_functions, edges) if isinstance(edge, tuple)
            ]
        self._node_count = len(seen)

    def _destination(self, node: Any, number: int) -> str | Slot | None:
        """An input's name, or a slot within the call."""
        if node is None:
            return None
        if node.name() == "torch::autograd::AccumulateGrad":
            return self._inputs.get(id(node.variable))
        slot = node._sequence_nr(), number
        return self._inputs.get(slot, slot if slot[0] >= self._first_number else None)

    def _before(self, given: Tensors) -> None:
        task, number = node = running_node() or (-1, -1)
        if task not in self._passes:
            self._passes[task] = _Pass() if self._listener.begins() else None
            # Nodes that no gradient reaches never run.
            torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self._end, task))
        if (state := self._passes[task]) is not None:
            self._listener.guarded(functools.partial(self._receive, state, number, given))
            self._listener.enters(node, given)

    def _receive(self, state: _Pass, node: int, given: Tensors) -> None:
        for place, total in enumerate(given):
            inner = state.inner.pop((node, place), None)
            if total is None or (inner is not None and torch.equal(total.nan_to_num(), inner.nan_to_num())):
                continue
            if (node, place) in self._outputs:
                outer = copy_of(total) if inner is None else total.detach() - inner
                state.upstream[self._outputs[node, place]] = outer
            elif inner is not None or total.any():
                state.is_whole = False

    def _after(self, edges: list[str | Slot | None], results: Tensors, _: Tensors) -> None:
        node = running_node() or (-1, -1)
        if (state := self._passes.get(node[0])) is None:
            return
        self._listener.leaves(node, results)
        self._listener.guarded(functools.partial(self._send, state, edges, results))
        state.finished_nodes += 1
        if state.finished_nodes == self._node_count:
            self._end(node[0])

    def _send(self, state: _Pass, edges: list[str | Slot | None], results: Tensors) -> None:
        targets = torch._C._current_autograd_node().next_functions
        for edge, (target, _), result in zip(edges, targets, results):
            if edge is None or (isinstance(edge, str) and not _is_wanted(target)):
                continue
            sums: dict[Any, Any] = state.results if isinstance(edge, str) else state.inner
            earlier = sums.setdefault(edge, None)
            if result is not None:
                dense = result.detach() if result.layout == torch.strided else result.detach().to_dense()
                sums[edge] = copy_of(dense) if earlier is None else earlier + dense

    def _end(self, task: int) -> None:
        if (state := self._passes.pop(task, None)) is not None:
            self._listener.ends(Gradients(state.upstream, state.results, state.is_whole))
