"""Checks a call whose operator is a PyTorch function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map

from ..pytorch.graph import Graph
from ..pytorch.tensors import from_array
from ..pytorch.tracing import trace
from .frameworks import host_array, is_array, is_tensor
from .index import Index
from .results import Result


def as_tensor(value: Any, label: str) -> torch.Tensor:
    return value if is_tensor(value) else from_array(host_array(value, label))


def check_graph(
    graph: Graph,
    inputs: Mapping[str, Any],
    outputs: Sequence[Any],
    options: Mapping[str, Any] | None,
    direction: str = "forward",
) -> Result:
    index = Index()
    record = graph.record(lambda constant: index.tensor(constant, "a constant of the reference"))
    index.add({"record": "graph", **record})
    described = {name: index.tensor(inputs[name], name) for name in graph.inputs}
    call = {"id": graph.name, "op": graph.name, "graph": record["id"], "direction": direction}
    return index.check({**call, "inputs": described}, list(outputs), options)


def check_function(
    reference: Callable[..., Any],
    inputs: list[Any],
    keywords: Mapping[str, Any],
    outputs: list[Any],
    options: Mapping[str, Any] | None,
) -> Result:
    arguments = (inputs, dict(keywords))
    traced = trace(reference, *tree_map(lambda x: as_tensor(x, "an input") if is_array(x) else x, arguments))
    traced.require_outputs([x if x is None else as_tensor(x, f"output {n}") for n, x in enumerate(outputs)])
    # The arrays as they were given, which know their device.
    given = dict(zip(traced.inputs, filter(is_array, tree_flatten(arguments)[0])))
    return check_graph(traced.graph, given, outputs, options)
