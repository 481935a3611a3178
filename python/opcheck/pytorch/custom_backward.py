"""Holds the backward of an autograd.Function with no reference against the gradient of its own forward."""

from __future__ import annotations

from typing import Any

import torch

from .gradients import GradientWatch
from .graph import Graph, Step, Value, needed_steps
from .graph_calls import BackwardCall, Record, Recording, traced_gradient
from .hooks import Run
from .memory import Site, has_memory
from .references import Invocation
from .schemas import Schema
from .tape import Tape, apart_from_the_run, copy_of, without_autocast
from .tracing import Trace, is_random, named_tensors, tensors_in, trace

MAX_STEPS = (
    200  # A longer forward is a part of a model, as under a checkpoint, and autograd makes its gradient
)

# Results of these are constant between jumps, so their true gradient is of no use in training.
ROUNDINGS = {
    *("round", "floor", "ceil", "trunc", "sign", "sgn", "heaviside", "floor_divide", "bucketize"),
    *("searchsorted", "argmax", "argmin", "frexp"),
}
KINKS = {
    *("clamp", "clamp_min", "clamp_max", "hardtanh", "relu", "threshold", "maximum", "minimum", "abs"),
    *("where", "masked_fill", "gt", "ge", "lt", "le", "eq", "ne", "topk", "sort", "max", "min"),
}
NEUTRAL = {"mul": 1, "div": 1, "add": 0, "sub": 0}
ON_PURPOSE = "a backward may differ from the gradient of such a forward on purpose"


class _ForwardTape:
    """The forward's calls as they really ran. Running it again could repeat its side effects."""

    def __init__(self, inputs: dict[str, torch.Tensor]) -> None:
        self.tape, self.is_whole = Tape(), True
        self._running: Step | None = None
        for name, tensor in inputs.items():
            self.tape.add_input(name, tensor)

    def before(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], source: Any) -> None:
        self.is_whole &= (
            schema.namespace == "aten"
            and len(self.tape.steps) < MAX_STEPS
            and torch.Tag.data_dependent_output not in schema.operator.tags
            and not is_random(schema, schema.bind(args, kwargs))
            and all(map(has_memory, tensors_in((args, kwargs))))
        )
        self._running = self.tape.begin(schema, args, kwargs, source) if self.is_whole else None

    def after(self, result: Any) -> None:
        if self._running is not None:
            self.tape.end(self._running, result)

    def missed(self) -> None:
        self.is_whole = False


def run_function(recording: Recording, call: Invocation, run: Run, site: Site) -> Any:
    """The calls inside are recorded as usual. So a forward that cannot be differentiated hides no work."""
    named = named_tensors([*zip(call.names, call.args), *call.kwargs.items()])
    inputs = {name: x for name, x in named.items() if name == next(n for n, y in named.items() if y is x)}
    forward, enclosure = _ForwardTape(inputs), recording.enclosure
    copies = members = None
    with recording.guard():
        copies = {name: copy_of(x).requires_grad_(x.requires_grad) for name, x in inputs.items()}
    watch = GradientWatch(inputs)
    with enclosure.setting(observers=(*enclosure.observers, forward)):
        result = run()
    outputs = tensors_in(result)
    if copies is None or not forward.is_whole or not all(map(has_memory, outputs)):
        return result
    try:
        traced = _differentiated(call.op.partition("::")[2], forward.tape, copies, outputs)
    except (RuntimeError, ValueError, IndexError):  # As for an operator that has no derivative
        return result
    if traced is None or traced.gradient is None:
        return result
    with recording.guard():
        members = {"inputs": recording.inputs(copies), "overlaps": True}
        members, upstream = traced_gradient(recording, traced.gradient, traced.wrt, members, outputs)
        wrt = {name: inputs[name] for name in traced.wrt}
        advisory = _Advisory(traced.graph, traced.gradient, copies)
        watch.follow(outputs, BackwardCall(recording, call.op, site.origin, members, wrt, upstream, advisory))
    return result


def _differentiated(
    name: str, tape: Tape, inputs: dict[str, torch.Tensor], outputs: list[torch.Tensor]
) -> Trace | None:
    """None if the forward computes nothing, as in gradient reversal, or if code outside PyTorch took part."""
    with apart_from_the_run(), without_autocast():
        graph = tape.graph(name, [tape.value(output) for output in outputs], list(inputs.values()))
        steps = needed_steps(graph.steps, graph.outputs)
        if not any(step.schema.computes and not _moves(step) for step in steps):
            return None
        blanks = {value for step in steps if step.schema.allocates for value in step.results}
        for step in steps:
            unread = step.schema.unread(step.arguments())
            if any(value in blanks for key, value in step.named_operands().items() if key not in unread):
                return None
        running = steps[0]

        def forward(*tensors: torch.Tensor) -> list[torch.Tensor]:
            nonlocal running
            values = {**graph.constants, **dict(zip(graph.inputs.values(), tensors))}
            for running in steps:
                if running.schema.name == "detach":  # A forward has no history, so it stopped none
                    values[running.results[0]] = values[running.operands[0]]  # type: ignore[index]
                else:
                    running.run(values)
            return [values[value] for value in graph.outputs]

        if not all(
            torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(forward(*inputs.values()), outputs)
        ):
            return None
        given, names = list(inputs.values()), list(inputs)
        return trace(forward, given, name=name, names=names, gradients=True, source=lambda: running.source)


def _moves(step: Step) -> bool:
    """`x * 1` and `x + 0` are common ways to pass a tensor on."""
    if step.schema.name in NEUTRAL and isinstance(other := step.arguments()["other"], (int, float)):
        return other == NEUTRAL[step.schema.name]
    return step.schema.moves or step.schema.name == "copy" or not step.operands


def _is_rounding(step: Step, variable: set[Value]) -> bool:
    if variable.isdisjoint(step.operands):
        return False
    if step.schema.name == "where":  # It picks one of two constants
        return variable.isdisjoint(step.operands[1:])
    if step.schema.name in ("_to_copy", "copy", "view") and (result := step.results[0]) is not None:
        is_coarse = not result.dtype.is_floating_point or result.dtype.itemsize == 1
        return step.operands[-1].dtype.is_floating_point and is_coarse
    return step.schema.name in ROUNDINGS or step.arguments().get("rounding_mode") is not None


class _Advisory:
    """Says why a difference need not be a mistake, if there is a reason."""

    def __init__(self, forward: Graph, gradient: Graph, inputs: dict[str, torch.Tensor]) -> None:
        self._gradient, self._inputs = gradient, inputs
        variable = set(forward.inputs.values())
        self._rounds = False
        for step in forward.steps:
            self._rounds |= _is_rounding(step, variable)
            if not variable.isdisjoint(step.operands) and not step.schema.takes_shape:
                variable.update(filter(None, step.results))
        self._has_kink = any(step.schema.name in KINKS for step in forward.steps)
        self._is_constant = [not self._flows(value) for value in gradient.outputs]

    def _flows(self, value: Value) -> bool:
        """Whether this gradient depends on an upstream one."""
        upstream = {each for name, each in self._gradient.inputs.items() if name not in self._inputs}
        steps = needed_steps(self._gradient.steps, [value])
        used = (operand for step in steps if not step.schema.takes_shape for operand in step.operands)
        return value in upstream or not upstream.isdisjoint(used)

    def __call__(self, upstream: Record, results: list[torch.Tensor | None]) -> str | None:
        given = [(n, result) for n, result in enumerate(results) if result is not None]
        if self._rounds or any(self._is_constant[n] and result.any() for n, result in given):
            return f"its forward rounds or picks values, and {ON_PURPOSE}, as in a straight-through estimator"
        if self._has_kink and any(
            torch.equal(each, result) for each in upstream.values() for _, result in given
        ):
            return f"it passes the gradient straight through a forward that is not smooth, and {ON_PURPOSE}"
        expected = self._gradient.run({**self._inputs, **upstream})
        wrong = [result for n, result in given if not _is_close(result, expected[n])]
        if not wrong:
            return "its formula agrees with the gradient of its forward, and its calls are checked one by one"
        if not any(result.any() for result in wrong):
            return "it gives an input no gradient, which a backward may do on purpose"
        return None


def _is_close(result: torch.Tensor, expected: torch.Tensor) -> bool:
    """Another form of the same formula rounds in other places, for which the forward's budget has no room."""
    tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-5)
    return bool((result.double() - expected.double()).norm() <= tolerance * expected.double().norm())
