"""Finds the gradient of the loss with respect to each recorded result."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence

import torch
from torch.utils.weak import TensorWeakRef

# Takes a call's id, the number of one of its outputs, and that output's gradient.
Receiver = Callable[[str, int, torch.Tensor], None]


class LossGradients:
    """A call reaches the dispatcher's modes before autograd gives its results their node. So the node is
    looked up when the next call arrives, and is then asked for the gradients that it receives."""

    def __init__(self, receive: Receiver) -> None:
        self._receive = weakref.WeakMethod(receive)  # A graph that outlives the capture must not keep it
        self._latest = threading.local()

    def expect(self, call: str, outputs: Sequence[torch.Tensor | None]) -> None:
        self._latest.results = [
            (call, number, TensorWeakRef(tensor))
            for number, tensor in enumerate(outputs)
            if tensor is not None and tensor.is_floating_point()
        ]

    def follow(self) -> None:
        """Must come before each later call on this thread, which may change the results."""
        results, self._latest.results = getattr(self._latest, "results", []), []
        for call, number, reference in results:
            tensor = reference()
            # The node of a view that was written in place is made anew whenever it is asked for.
            if tensor is not None and not tensor._is_view() and (node := tensor.grad_fn) is not None:
                node.register_prehook(self._hook(call, number, tensor.output_nr))

    def _hook(self, call: str, number: int, slot: int) -> Callable[[Sequence[torch.Tensor | None]], None]:
        reference = self._receive

        def hook(gradients: Sequence[torch.Tensor | None]) -> None:
            if (receive := reference()) is not None and (gradient := gradients[slot]) is not None:
                receive(call, number, gradient)

        return hook
