"""Records a compiled graph as one call of Dynamo's graph, since a wrong rewrite leaves each kernel right."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..flex_reference import REFERENCES as FLEX_OPERATORS
from ..gradients import GradientWatch
from ..graph import Value
from ..graph_calls import BackwardCall, Record, Recording, device_of, failure, traced_gradient
from ..hooks import Run
from ..memory import Site, has_memory
from ..references import references
from ..tracing import Trace, TraceError, tensors_in
from .abstract import draws_numbers, form_of, trace_abstractly, users_line
from .kernels import CompiledRun
from .program import Program

OP = "compiled::graph"
FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')

_traces: WeakKeyDictionary[torch.fx.GraphModule, tuple[Any, Trace]] = WeakKeyDictionary()


class _Interpreter(torch.fx.Interpreter):
    source: dict[str, Any] | None = None
    has_references = False

    def run_node(self, n: torch.fx.Node) -> Any:
        frames = FRAME.findall(n.meta.get("stack_trace") or "")
        lines = (users_line(file, int(line), function) for file, line, function in reversed(frames))
        self.source = next(filter(None, lines), None)
        return super().run_node(n)

    def run_with(self, held: Sequence[torch.fx.Node], *args: Any) -> Any:
        count = len(args) - len(held)
        return self.run(*args[:count], initial_env=dict(zip(held, args[count:])))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(target, torch._ops.HigherOrderOperator):
            target = FLEX_OPERATORS.get(target.name(), target)
        reference = references.function_of(target)
        self.has_references |= reference is not None
        return super().call_function(reference or target, args, kwargs)


def _held_tensors(module: torch.fx.GraphModule) -> dict[torch.fx.Node, torch.Tensor]:
    """Those that are no arguments, such as an optimizer's state. They are inputs all the same."""
    found = {n: attrgetter(n.target)(module) for n in module.graph.nodes if n.op == "get_attr"}
    return {node: value for node, value in found.items() if isinstance(value, torch.Tensor)}


def _traced(module: torch.fx.GraphModule, held: Sequence[torch.fx.Node], args: Sequence[Any]) -> Trace:
    """Dynamo's guards see to it that the graph runs under the same autocast each time."""
    key = form_of(args), torch.is_grad_enabled()
    if module not in _traces or _traces[module][0] != key:
        if not all(has_memory(x) or x.numel() == 0 for x in tensors_in(args)):
            raise TraceError("not all of its inputs are plain tensors")
        interpreter = _Interpreter(module)
        interpreter.extra_traceback = False
        name = "the graph before Inductor's rewrites"
        traced = trace_abstractly(
            functools.partial(interpreter.run_with, held), args, name, lambda: interpreter.source, key[1]
        )
        if interpreter.has_references:  # What they close over may change
            return traced
        _traces[module] = key, traced
    return _traces[module][1]


def skip(recording: Recording, site: Site, reason: str) -> None:
    head = recording.head(recording.next_id(OP, site), OP, site, torch.device("cpu"))
    recording.write(
        {**head, "overlaps": True, "skip": f"Inductor's rewrites of this graph are unchecked: {reason}"}
    )


def run_whole(
    recording: Recording, module: Any, args: Sequence[Any], run: Run, site: Site, program: Program
) -> Any:
    held = _held_tensors(module)
    args = [*args, *held.values()]
    inputs = {f"input_{place}": x for place, x in enumerate(args) if isinstance(x, torch.Tensor)}
    traced, reason, members = None, "", None
    try:
        traced = _traced(module, list(held), args)
    except Exception as error:
        reason = str(error) if isinstance(error, TraceError) else f"it could not be traced ({failure(error)})"
    else:
        with recording.guard():
            program.learn(traced.graph)
            members = {"inputs": recording.inputs(inputs), "overlaps": True}
    watch = GradientWatch(inputs)
    runs: list[CompiledRun] = []
    with recording.enclosure.setting(compiled_graphs=runs):
        result = run()
    if not runs:  # Another backend than Inductor, whose calls are recorded as they are
        return result
    with recording.guard():
        try:
            if traced is None or members is None:
                raise TraceError(reason)
            outputs = [*tensors_in(result), *(inputs[name] for name in traced.changed)]
            traced.require_outputs(outputs)
            traced, masks = _with_masks(traced, [mask for each in runs for mask in each.masks])
        except TraceError as error:
            skip(recording, site, str(error))
            return result
        members["source"] = traced.graph.last_source() or site.origin.source
        members["inputs"] = {**members["inputs"], **recording.inputs(masks)}  # type: ignore[dict-item]
        _record(recording, site, traced, members, outputs)
        if traced.gradient is not None:
            backward, upstream = traced_gradient(recording, traced.gradient, traced.wrt, members, outputs)
            wrt = {name: inputs[name] for name in traced.wrt}
            watch.follow(outputs, BackwardCall(recording, OP, site.origin, backward, wrt, upstream))
    return result


def _record(
    recording: Recording, site: Site, traced: Trace, members: Record, outputs: list[torch.Tensor]
) -> None:
    graph = recording.graph_id(traced.graph)
    head = recording.head(recording.next_id(OP, site), OP, site, device_of(outputs))
    recording.write({**head, **members, "graph": graph, "outputs": recording.outputs(outputs)})


def _with_masks(traced: Trace, masks: list[torch.Tensor]) -> tuple[Trace, dict[str, torch.Tensor]]:
    """Makes inputs of dropout's masks, which the compiled graph has saved for its backward pass."""
    draws = [step for step in traced.graph.steps if draws_numbers(step)]
    values: list[Value] = [
        step.results[0] for step in draws if step.schema.name == "bernoulli" and step.results[0]
    ]
    if len(draws) != len(masks) or [value.shape for value in values] != [tuple(mask.shape) for mask in masks]:
        raise TraceError(
            f"it draws random numbers that it does not keep, with {draws[0].describe()}"
            if draws
            else "it draws random numbers"
        )
    named = {f"mask_{number}": value for number, value in enumerate(values)}
    forward, gradient = (
        g and g.part({**g.inputs, **named}, g.outputs) for g in (traced.graph, traced.gradient)
    )
    tensors = {name: mask.to(value.dtype) for (name, value), mask in zip(named.items(), masks)}
    return traced._replace(graph=forward or traced.graph, gradient=gradient), tensors
