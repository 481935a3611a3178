"""Wraps the functions that torch.compile's backends have made, whether before a capture or during it.

Dynamo keeps each as a global of the user's module, and lists those globals so that it can remove them later.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


class CompiledFunctions:
    def __init__(self, wrap: Callable[[Any, torch.fx.GraphModule], Any]) -> None:
        """`wrap` gets such a function, and the graph that Dynamo gave to the backend."""
        from torch._dynamo.utils import CleanupHook, CleanupManager

        self._wrap = wrap
        self._originals: list[tuple[dict[str, Any], str, Any]] = []
        for hooks in list(CleanupManager.instance.values.values()):
            for hook in hooks:
                self._replace(hook.scope, hook.name)
        create = CleanupHook.create

        def create_wrapped(scope: dict[str, Any], name: str, val: Any) -> Any:
            hook = create(scope, name, val)
            self._replace(scope, name)
            return hook

        CleanupHook.create = staticmethod(create_wrapped)  # type: ignore[method-assign]
        self._unhook = functools.partial(setattr, CleanupHook, "create", staticmethod(create))

    def _replace(self, scope: dict[str, Any], name: str) -> None:
        # AOTAutograd gives its result some methods of the graph.
        method = getattr(scope.get(name), "zero_grad", None) if name.startswith("__compiled_fn") else None
        if isinstance(graph := getattr(method, "__self__", None), torch.fx.GraphModule):
            self._originals.append((scope, name, scope[name]))
            scope[name] = self._wrap(scope[name], graph)

    def restore(self) -> None:
        self._unhook()
        for scope, name, original in self._originals:
            if name in scope:
                scope[name] = original
