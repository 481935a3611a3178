"""Checks a call whose operator is a PyTorch function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map

from ..pytorch.graph import Graph
from ..pytorch.schemas import leaves
from ..pytorch.spelling_out import spelled_out
from ..pytorch.tensors import from_array
from ..pytorch.tracing import TraceError, name_of, trace
from .frameworks import host_array, is_array, is_tensor
from .index import Index
from .results import Result


def as_tensor(value: Any, label: str) -> torch.Tensor:
    return value if is_tensor(value) else from_array(host_array(value, label))


def _as_parts(value: Any) -> Any:
    """As a dump holds a complex tensor."""
    is_complex = is_tensor(value) and value.is_complex()
    return torch.view_as_real(value.detach().resolve_conj()) if is_complex else value


def check_graph(
    graph: Graph,
    inputs: Mapping[str, Any],
    outputs: Sequence[Any],
    options: Mapping[str, Any] | None,
    direction: str = "forward",
) -> Result:
    index = Index()
    record = spelled_out(graph).record(lambda constant: index.tensor(constant, "a constant of the reference"))
    index.add({"record": "graph", **record})
    described = {name: index.tensor(_as_parts(inputs[name]), name) for name in graph.inputs}
    call = {"id": graph.name, "op": graph.name, "graph": record["id"], "direction": direction}
    return index.check({**call, "inputs": described}, [_as_parts(each) for each in outputs], options)


def check_function(
    reference: Callable[..., Any],
    inputs: list[Any],
    keywords: Mapping[str, Any],
    outputs: list[Any],
    options: Mapping[str, Any] | None,
) -> Result:
    arguments = (inputs, dict(keywords))
    arrays = list(filter(is_array, tree_flatten(arguments)[0]))
    args, kwargs = tree_map(lambda x: as_tensor(x, "an input") if is_array(x) else x, arguments)
    try:
        traced = trace(reference, args, kwargs)
    except (TypeError, AttributeError) as error:
        if all(map(is_tensor, arrays)):
            raise
        raise TraceError(
            f"the reference {name_of(reference)} raised {type(error).__name__}. It gets PyTorch's tensors in "
            "place of the arrays, so write it with PyTorch's operators"
        ) from error
    outputs = [each for _, each in leaves("", outputs)]
    if len(outputs) > len(traced.graph.outputs):  # The reference returns None in the same places
        outputs = [each for each in outputs if each is not None]
    traced.require_outputs([x if x is None else as_tensor(x, f"output {n}") for n, x in enumerate(outputs)])
    # The arrays as they were given, which know their device.
    given = dict(zip(traced.inputs, arrays))
    return check_graph(traced.graph, given, outputs, options)
