"""Records an uncompiled call of `flex_attention`, or of its gradient, as a call of a graph."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from .flex_reference import REFERENCES
from .graph_calls import Recording, device_of, failure
from .hooks import Run
from .inductor.abstract import trace_abstractly
from .memory import Site
from .tracing import Trace, TraceError, tensors_in


def _traced(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], site: Site) -> Trace:
    reference = functools.partial(REFERENCES[name], is_compiled=False)
    items, structure = tree_flatten((args, kwargs))

    def call(*tensors: torch.Tensor) -> Any:
        stand_ins = iter(tensors)
        given = [next(stand_ins) if isinstance(item, torch.Tensor) else item for item in items]
        positional, named = tree_unflatten(given, structure)
        return reference(*positional, **named)

    return trace_abstractly(call, tensors_in(items), name, lambda: site.origin.source, gradients=False)


def run_flex(
    recording: Recording, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run, site: Site
) -> Any:
    op, tensors = f"higher_order::{name}", tensors_in((args, kwargs))
    call = recording.next_id(op, site)
    if not recording.is_chosen(op, site):
        return run()
    traced, reason, inputs = None, "", None
    try:
        traced = _traced(name, args, kwargs, site)
    except Exception as error:
        reason = str(error) if isinstance(error, TraceError) else f"it could not be traced ({failure(error)})"
    with recording.guard():
        operands = recording.unseen().enter_kernel(tensors, site)
        inputs = recording.inputs({f"input_{number}": x for number, x in enumerate(tensors)})
    with recording.enclosure.setting(is_in_kernel=True):
        result = run()
    if inputs is None:
        return result
    with recording.guard():
        outputs = tensors_in(result)
        recording.unseen().leave_kernel(operands, outputs, site)
        record = {**recording.head(call, op, site, device_of(tensors)), "inputs": inputs}
        record["outputs"] = [
            recording.store.output(recording.writer(), y, call, n) for n, y in enumerate(outputs)
        ]
        recording.write(
            {**record, **({"graph": recording.graph_id(traced.graph)} if traced else {"skip": reason})}
        )
        if record["direction"] == "forward":
            recording.expect_gradients(call, outputs)
    return result
