"""Counts the steps of training, from the optimizers or by hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .origins import Origin, Origins

# Called by `opcheck.step`, beside the running captures.
followers: list[Callable[[], None]] = []


class Steps:
    def __init__(self, origins: Origins, on_change: Callable[[], None] = lambda: None) -> None:
        self.number = 0
        self._origins, self._on_change = origins, on_change
        self._marks = 0
        self._ending = 0  # The step that an optimizer last worked in
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._finished: set[int] = set()  # The optimizers that ended the last step, until a new pass starts

    def follow_optimizers(self) -> None:
        self._hooks = [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    def stop_following(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def mark(self) -> None:
        self._marks += 1
        self._start(self._marks)

    def see(self, origin: Origin) -> None:
        if origin.backward:
            self._finished.clear()

    def _start(self, number: int) -> None:
        self.number = number
        self._origins.forwards = 0
        self._on_change()

    def _before(self, optimizer: Any, *_: Any) -> None:
        if self._marks:
            return
        # Optimizers that follow one backward pass, or wrap one another, share a step.
        if self._finished and id(optimizer) not in self._finished:
            self.number = self._ending
            self._on_change()
        else:
            self._ending = self.number
            self._finished.clear()

    def _after(self, optimizer: Any, *_: Any) -> None:
        if not self._marks:
            self._finished.add(id(optimizer))
            self._start(self._ending + 1)
