"""Wraps the functions that torch.compile's backends have made, whether before a capture or during it.

Dynamo keeps each as a global of the user's module, and lists those globals so that it can remove them later.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch

PREFIX = "__compiled_fn"

# A backend may change Dynamo's graph in place, as Inductor's first passes do.
_as_given: WeakKeyDictionary[torch.fx.GraphModule, torch.fx.GraphModule] = WeakKeyDictionary()


def _graph_of(function: Any) -> torch.fx.GraphModule | None:
    """AOTAutograd gives its result some methods of the graph."""
    graph = getattr(getattr(function, "zero_grad", None), "__self__", None)
    return graph if isinstance(graph, torch.fx.GraphModule) else None


class CompiledFunctions:
    def __init__(self, wrap: Callable[[Any, torch.fx.GraphModule], Any]) -> None:
        """`wrap` gets such a function, and the graph that Dynamo gave to the backend."""
        from torch._dynamo.output_graph import OutputGraph
        from torch._dynamo.utils import CleanupHook, CleanupManager

        self._wrap = wrap
        self._originals: list[tuple[dict[str, Any], str, Any]] = []
        for hooks in list(CleanupManager.instance.values.values()):
            for hook in hooks:
                self._replace(hook.scope, hook.name)
        create, call_backend = CleanupHook.create, OutputGraph.call_user_compiler
        given: list[torch.fx.GraphModule] = []  # What the last backend got. Dynamo installs its result next

        def call_backend_with_copy(output: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
            copied = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
            result = call_backend(output, graph, *args, **kwargs)
            given[:] = [copied]
            return result

        def create_wrapped(scope: dict[str, Any], name: str, val: Any) -> Any:
            hook = create(scope, name, val)
            if given and name.startswith(PREFIX):
                copied = given.pop()
                if (graph := _graph_of(val)) is not None:
                    _as_given[graph] = copied
            self._replace(scope, name)
            return hook

        CleanupHook.create = staticmethod(create_wrapped)  # type: ignore[method-assign]
        OutputGraph.call_user_compiler = call_backend_with_copy  # type: ignore[method-assign,assignment]
        self._patched = [
            (CleanupHook, "create", staticmethod(create)),
            (OutputGraph, "call_user_compiler", call_backend),
        ]

    def _replace(self, scope: dict[str, Any], name: str) -> None:
        if not name.startswith(PREFIX):
            return
        # DDP splits a graph into modules, each of which holds one compiled part.
        modules = scope[name].modules() if isinstance(scope.get(name), torch.nn.Module) else ()
        for holder, key in [(scope, name), *((vars(module), "submod") for module in modules)]:
            if (graph := _graph_of(holder.get(key))) is not None:
                self._originals.append((holder, key, holder[key]))
                holder[key] = self._wrap(holder[key], _as_given.get(graph, graph))

    def restore(self) -> None:
        for patched in self._patched:
            setattr(*patched)
        for scope, name, original in self._originals:
            if name in scope:
                scope[name] = original
