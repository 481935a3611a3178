"""Finds which values of the lowered graph the buffers of a run hold, and so each kernel's part of the graph.

The graph's inputs and outputs are known by their places, and a library call's operands and results by its
step. A buffer that only passes from one generated kernel to another is known by its content. One that matches
no value, such as a partial sum, joins its kernel to those that read it. The parts always add up to the whole
graph, so a wrong match cannot hide a fault.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..graph import Graph, Step, Value, mapped
from ..schemas import attribute, schema_of
from .abstract import draws_numbers
from .launches import Launch, Read, Write

RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "expand", "alias", "clone", "detach"}
WIDE_TOLERANCE = 1e-4  # How far an fp32 buffer may be from a value that it is taken for
LENIENT_TOLERANCE = 0.25  # The same, once the run is known to hold a fault
NEXT_STEPS = 4  # How many steps are tried for a library call whose operands lead to none


class Held(NamedTuple):
    tensor: torch.Tensor | None  # None for a constant that Inductor did not keep
    write: Write | None


class Part(NamedTuple):
    launch: Launch
    kernels: list[str]  # The generated ones that had a part in it, in the order in which they ran
    graph: Graph
    inputs: dict[str, Held]
    outputs: list[Held]


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    """The mean relative difference of the elements that are not both zero: from 0 to 1."""
    a, b = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (a, b))
    differs = (a != b) & ~(a.isnan() & b.isnan())
    shares = ((a - b).abs() / (a.abs() + b.abs())).nan_to_num(1.0)
    return float((shares * differs).sum() / ((a != 0) | (b != 0)).sum().clamp(min=1))


def _tolerance(dtype: torch.dtype) -> float:
    return max(torch.finfo(dtype).eps, WIDE_TOLERANCE) if dtype.is_floating_point or dtype.is_complex else 0.0


def _wide(dtype: torch.dtype) -> torch.dtype:
    """Inductor computes in fp32, and rounds only what it stores."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _only_moves(step: Step) -> bool:
    return not step.schema.computes or step.schema.name in ("clone", "cat")


class Scope:
    """What can be computed from some values."""

    def __init__(self, matching: Matching, held: Mapping[Value, Held], base: Scope | None) -> None:
        self.held, self._matching, self._base = held, matching, base
        self.derived: dict[Value, bool] = {}  # False if it takes a step that cannot be run again
        self._tensors: dict[Value, torch.Tensor] = {}
        waiting = [n for value in held for n in matching.consumers[value]]
        waiting += [n for n, step in enumerate(matching.steps) if not step.operands] if base is None else []
        fired = set()
        while waiting:
            number = waiting.pop()
            step = matching.steps[number]
            if number in fired or number in matching.library_steps or not all(map(self.has, step.operands)):
                continue
            fired.add(number)
            is_repeatable = step.schema.namespace in ("aten", "prims") and not draws_numbers(step)
            for value in filter(None, step.results):
                self.derived[value] = is_repeatable and all(map(self.can_compute, step.operands))
                waiting += matching.consumers[value]

    def has(self, value: Value) -> bool:
        return (
            value in self.held or value in self.derived or (self._base is not None and self._base.has(value))
        )

    def can_compute(self, value: Value) -> bool:
        if value in self.held:
            return self.held[value].tensor is not None
        return self.derived.get(value) or (self._base is not None and self._base.can_compute(value))

    def distance(self, value: Value, tensor: torch.Tensor) -> float | None:
        """From the value to the tensor. None if the value cannot be computed."""
        if not self.can_compute(value):
            return None
        held = {**(self._base.held if self._base else {}), **self.held}
        steps, leaves = self._matching.steps_to([value], held, self._tensors)
        try:
            for leaf in leaves:
                if (given := held[leaf].tensor) is not None:
                    self._tensors[leaf] = given.to("cpu", _wide(given.dtype))
            for step in steps:
                _for_the_host(step).run(self._tensors)
            return distance(self._tensors[value].to(tensor.dtype), tensor.reshape(value.shape))
        except (RuntimeError, IndexError, KeyError):  # As for a kernel that only a GPU has
            return None


def _for_the_host(step: Step) -> Step:
    args, kwargs = mapped(mapped((step.args, step.kwargs), torch.dtype, _wide), torch.device, lambda _: "cpu")
    is_view = step.schema.op in ("aten::view", "aten::_unsafe_view")  # A copy may have other strides
    schema = schema_of(torch.ops.aten.reshape.default) if is_view else step.schema
    return step._replace(schema=schema, args=args, kwargs=kwargs)


class Matching:
    def __init__(
        self, graph: Graph, given: dict[Value, Held], fixed: Iterable[Value], is_lenient: bool
    ) -> None:
        """`given` has the inputs. Those that are `fixed` may be part of a kernel that does not read them."""
        self.steps, self._graph, self._given, self._is_lenient = graph.steps, graph, dict(given), is_lenient
        self.consumers: defaultdict[Value, list[int]] = defaultdict(list)
        self._producers: dict[Value, int] = {}
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        for number, step in enumerate(self.steps):
            self._producers.update(dict.fromkeys(filter(None, step.results), number))
            self._named[step.schema.name.removesuffix("_")].append(number)
            for value in step.operands:
                self.consumers[value].append(number)
        self.library_steps: set[int] = set()
        self.has_mismatch = False
        self._library_launches: set[Launch] = set()
        self._values: defaultdict[Write, dict[Value, torch.Tensor]] = defaultdict(dict)
        self._checks: defaultdict[Launch, dict[Value, Held]] = defaultdict(dict)
        self._guesses: dict[Write, Value] = {}
        for value, (tensor, write) in given.items():
            if tensor is not None and write is not None:
                self._values[write][value] = tensor
        self._base = Scope(self, {value: given[value] for value in fixed}, None)

    def parts(self, launches: Sequence[Launch], outputs: Sequence[Read | None]) -> list[Part]:
        passed_on = {write for launch in launches if launch.schema is None for write in launch.reads}
        for launch in launches:
            if launch.schema is not None:
                self._match_library_call(launch)
            elif writes := [write for write in launch.writes if write in passed_on and write is not None]:
                scope = Scope(self, self._lineage(launch.reads)[0], self._base)
                for write in writes:
                    self._guess(write, launch, scope)
        for value, read in zip(self._graph.outputs, outputs):
            if read is not None and value not in self._base.held:
                self._anchor(value, read, self._scope_of(read))
        order = {launch: number for number, launch in enumerate(launches)}
        parts = [self._part(launch, checks, order) for launch, checks in self._checks.items() if checks]
        return sorted(parts, key=lambda part: (part.launch.place, order.get(part.launch, len(order))))

    def steps_to(
        self, outputs: Iterable[Value], held: Mapping[Value, Any], done: Mapping[Value, Any]
    ) -> tuple[list[Step], list[Value]]:
        """The steps that compute the outputs, and the held values that they start from."""
        leaves: dict[Value, None] = {}
        numbers, waiting = set(), list(outputs)[::-1]
        while waiting:
            value = waiting.pop()
            if value in done:
                continue
            if value in held or value not in self._producers:
                leaves[value] = None
            elif (number := self._producers[value]) not in numbers:
                numbers.add(number)
                waiting += self.steps[number].operands[::-1]
        return [self.steps[number] for number in sorted(numbers)], list(leaves)

    def _lineage(self, writes: Iterable[Write]) -> tuple[dict[Value, Held], list[Launch]]:
        """The values that the writes hold or were made from, and the launches that came between."""
        between: dict[Launch, None] = {}
        held, waiting = {}, list(writes)
        while waiting:
            write = waiting.pop()
            held.update({value: Held(tensor, write) for value, tensor in self._values[write].items()})
            if not self._values[write] and write.launch is not None and write.launch not in between:
                between[write.launch] = None
                waiting += write.launch.reads
        return held, list(between)

    def _scope_of(self, read: Read) -> Scope:
        """A guess may be wrong, so what its kernel read counts too."""
        behind = [each for w in read.writes if w in self._guesses and w.launch for each in w.launch.reads]
        return Scope(self, self._lineage([*read.writes, *behind])[0], self._base)

    def _match_library_call(self, launch: Launch) -> None:
        """A call that matches no step has its own record all the same."""
        assert launch.schema is not None
        fitting = {
            number: operands
            for number in self._named[launch.schema.name.removesuffix("_")]
            if number not in self.library_steps and (operands := _fitted(self.steps[number], launch))
        }
        if not fitting:
            return
        scopes = {name: self._scope_of(read) for name, read in launch.operands.items()}
        number = _nearest(fitting, launch, scopes, limit=1)
        if number is None:
            # A kernel need not read all that its steps name. One miss must not spread to every later call.
            scopes = dict.fromkeys(launch.operands, Scope(self, self._given, self._base))
            number = _nearest(dict(list(fitting.items())[:NEXT_STEPS]), launch, scopes, LENIENT_TOLERANCE)
        if number is None:
            return
        operands = fitting[number]
        for name, value in operands.items():
            self._anchor(value, launch.operands[name], scopes[name])
        launch.source = self.steps[number].source
        self.library_steps.add(number)
        self._library_launches.add(launch)
        for result, write in zip(self.steps[number].results, launch.writes):
            if result is not None and write is not None and _has_form(write.tensor, result):
                self._values[write][result] = write.tensor
                self._given[result] = Held(write.tensor, write)

    def _guess(self, write: Write, launch: Launch, scope: Scope) -> None:
        # An fp32 statistic may come from values that the same kernel has stored in a narrower dtype.
        dtypes = [each.tensor.dtype for each in launch.writes if each and write.tensor.is_floating_point()]
        narrow = [_tolerance(dtype) / 4 for dtype in dtypes if _wide(dtype) != dtype]
        tolerance = max([_tolerance(write.tensor.dtype), *narrow])
        best, best_gap = None, LENIENT_TOLERANCE if self._is_lenient else tolerance
        # Of equally near values the first is taken, so these are tried from the last.
        for value in [
            *scope.held,
            *self._base.derived,
            *sorted(scope.derived, key=self._producers.__getitem__)[::-1],
        ]:
            if value.dtype != write.tensor.dtype or math.prod(value.shape) != write.tensor.numel():
                continue
            step = None if value in scope.held else self.steps[self._producers[value]]
            for tensor in _readings(write.tensor.reshape(value.shape), step):
                if (gap := scope.distance(value, tensor)) is not None and gap <= best_gap:
                    best, best_gap = (value, tensor), gap
        if best is not None:
            self._guesses[write] = best[0]
            self._checks[launch][best[0]] = Held(best[1], write)
            self._learn(write, *best)

    def _anchor(self, value: Value, read: Read, scope: Scope) -> None:
        """The tensor that was read must be this value. Unless that is known, a kernel is checked for it."""
        held = {v: Held(tensor, write) for write in read.writes for v, tensor in self._values[write].items()}
        steps, leaves = self.steps_to([value], held, {})
        is_view = all(leaf in held for leaf in leaves) and all(map(_only_moves, steps))
        if is_view and Scope(self, held, self._base).distance(value, read.tensor) == 0:
            return
        if not read.writes or not _has_form(read.tensor, value):
            return
        self.has_mismatch |= (scope.distance(value, read.tensor) or 0) > 8 * _tolerance(value.dtype)
        write, launch = read.writes[-1], read.writes[-1].launch
        if (
            launch is None
            or launch in self._library_launches
            or any(w.launch is not launch for w in read.writes)
        ):
            # The generated Python has put it together, as it does for a concatenation.
            place = max((each.launch.place + 1 for each in read.writes if each.launch), default=0)
            self._checks[Launch("", place, read.writes)][value] = Held(read.tensor, None)
            return
        if len(read.writes) == 1:
            if write in self._guesses and read.tensor.numel() == write.tensor.numel():
                self._checks[launch].pop(self._guesses.pop(write), None)
                self._values[write].clear()
            self._learn(write, value, read.tensor)
        self._checks[launch][value] = Held(read.tensor, write)

    def _learn(self, write: Write, value: Value, tensor: torch.Tensor) -> None:
        """Another kernel may read the same buffer as the value that this one is a view of."""
        while value in self._producers and value not in self._given:
            step = self.steps[self._producers[value]]
            operand = step.operands[0] if len(step.operands) == 1 else None
            if operand is None or operand.dtype != value.dtype:
                break
            if step.schema.name == "permute":
                axes = [axis % tensor.dim() for axis in step.arguments()["dims"]]
                tensor = tensor.permute(sorted(range(len(axes)), key=axes.__getitem__))
            elif step.schema.name in RESHAPES and math.prod(operand.shape) == tensor.numel():
                tensor = tensor.reshape(operand.shape)
            else:
                break
            value = operand
        self._values[write][value] = tensor

    def _part(self, launch: Launch, checks: dict[Value, Held], order: dict[Launch, int]) -> Part:
        read, between = self._lineage(launch.reads)
        scope = Scope(self, read, self._base)
        # A kernel may compute a value anew although it also reads a rounded copy of it.
        kept = {v: held for v, held in read.items() if v in self._given or not scope.derived.get(v)}
        held = {**self._given, **kept}
        steps, leaves = self.steps_to(checks, held, {})
        constants = {value: self._graph.constants[value] for value in leaves if value not in held}
        inputs = {f"input_{n}": value for n, value in enumerate(leaf for leaf in leaves if leaf in held)}
        ran = sorted((each for each in [*between, launch] if each in order), key=order.__getitem__)
        return Part(
            launch,
            list(dict.fromkeys(each.name for each in ran if each.schema is None)),
            Graph(self._graph.name, inputs, constants, steps, list(checks)),
            {name: held[value] for name, value in inputs.items()},
            list(checks.values()),
        )


def _nearest(
    steps: Mapping[int, dict[str, Value]], launch: Launch, scopes: Mapping[str, Scope], limit: float
) -> int | None:
    """The step whose operands are nearest to those of the library call. One that is not known is at 1."""
    ranked = []
    for number, operands in steps.items():
        if all(scopes[name].has(value) for name, value in operands.items()):
            found = [scopes[name].distance(x, launch.operands[name].tensor) for name, x in operands.items()]
            gaps = [1.0 if gap is None else gap for gap in found]
            ranked += [(sum(gaps), number, None in found)] if max(gaps) <= limit else []
    ranked.sort()
    is_undecided = len(ranked) > 1 and ranked[0][2] and ranked[0][0] == ranked[1][0]
    return None if not ranked or is_undecided else ranked[0][1]


def _readings(tensor: torch.Tensor, step: Step | None) -> list[torch.Tensor]:
    """What a buffer may say of this step's result. For a mean or a variance, Inductor may store the sum."""
    if step is None or step.schema.name == "expand":
        return [tensor]
    if step.schema.name in ("mean", "var", "var_mean"):
        count = math.prod(step.operands[0].shape) // tensor.numel()
        correction = step.arguments().get("correction", 0)
        return [tensor / (count - (1 if correction is None else correction)), tensor]
    return [] if step.schema.name in RESHAPES else [tensor]


def _has_form(tensor: torch.Tensor, value: Value) -> bool:
    return tensor.dtype == value.dtype and tuple(tensor.shape) == value.shape


def _fitted(step: Step, launch: Launch) -> dict[str, Value]:
    """The step's operands by name, if the library call has the same forms and attributes."""
    operands = {name: value for name, value in step.named_operands().items() if 0 not in value.shape}
    if operands.keys() != launch.operands.keys():
        return {}
    arguments = step.arguments()
    is_same = all(
        attribute(arguments[name]) == x for name, x in launch.attributes.items() if name in arguments
    )
    return (
        operands
        if is_same and all(_has_form(launch.operands[n].tensor, v) for n, v in operands.items())
        else {}
    )
