"""What Dynamo's graphs tell of the user's program, and Inductor's own graphs have lost."""

from __future__ import annotations

from typing import Any

import torch

from ..graph import Graph
from ..origins import shareable
from .abstract import users_line

Source = dict[str, Any]


class Program:
    def __init__(self) -> None:
        self._lines: dict[str, list[Source]] = {}  # By their text
        self._constants: dict[tuple[Any, ...], torch.Tensor | None] = {}

    def learn(self, graph: Graph) -> None:
        for step in graph.steps:
            if step.source and step.source not in (lines := self._lines.setdefault(step.source["code"], [])):
                lines.append(step.source)
            for tensor in [graph.constants[value] for value in step.operands if value in graph.constants]:
                for key in _keys(step.source, tensor):
                    other = self._constants.setdefault(key, tensor)
                    if other is not None and not torch.equal(other, tensor):
                        self._constants[key] = None

    def line(self, file: str, line: int, function: str, code: str) -> Source | None:
        """A graph from Inductor's cache has the lines of the script that it was first compiled for."""
        if not self._lines:
            source = users_line(file, line, function)
            return source if source and source["code"] == code else None
        lines = self._lines.get(code, ())
        return min(
            lines, key=lambda each: (each["file"] != shareable(file), abs(each["line"] - line)), default=None
        )

    def constant(self, source: Source | None, like: torch.Tensor) -> torch.Tensor | None:
        """Inductor writes a small constant into its kernels. None unless its line or its form tells which."""
        return next((self._constants[key] for key in _keys(source, like) if key in self._constants), None)


def _keys(source: Source | None, tensor: torch.Tensor) -> list[tuple[Any, ...]]:
    form = tensor.dtype, tuple(tensor.shape)
    return [form] if source is None else [(source["code"], *form), form]
