"""A graph of ATen calls as data: how it is cut, run again, and written to a dump."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .schemas import Schema, attribute, leaves
from .tensors import dtype_name

MAX_STEPS = 20_000  # What the checker reads


class Value:
    """A tensor of a graph. Two are equal only if they are the same object."""

    __slots__ = ("dtype", "shape", "strides")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype, self.shape, self.strides = tensor.dtype, tuple(tensor.shape), tensor.stride()

    def outline(self) -> dict[str, Any]:
        return {"dtype": dtype_name(self.dtype), "shape": list(self.shape)}


def mapped(item: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Applies the function to whatever is of this kind, in nested lists and dicts too."""
    if isinstance(item, kind):
        return function(item)
    if type(item) in (list, tuple) or isinstance(item, torch.fx.immutable_collections.immutable_list):
        return (tuple if isinstance(item, tuple) else list)(mapped(each, kind, function) for each in item)
    if type(item) is dict:
        return {key: mapped(each, kind, function) for key, each in item.items()}
    return item


class Step(NamedTuple):
    """A call, with a `Value` in the place of each tensor."""

    schema: Schema
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Value]
    results: list[Value | None]
    source: dict[str, Any] | None
    skip: str | None = None  # Why it cannot be checked

    def arguments(self) -> dict[str, Any]:
        return self.schema.bind(self.args, self.kwargs)

    def named_operands(self) -> dict[str, Value]:
        named = (pair for name, value in self.arguments().items() for pair in leaves(name, value))
        return {name: item for name, item in named if isinstance(item, Value)}

    def run(self, tensors: MutableMapping[Value, torch.Tensor]) -> None:
        """Adds this step's results to the tensors, which must hold its operands."""
        args, kwargs = mapped((self.args, self.kwargs), Value, tensors.__getitem__)
        results = returned_tensors(self.schema.operator(*args, **kwargs))
        for value, tensor in zip(self.results, results):
            if value is not None and tensor is not None:
                tensors[value] = tensor

    def describe(self) -> str:
        place = self.source and f" at {self.source['file']}:{self.source['line']}: `{self.source['code']}`"
        return self.schema.op + (place or "")


def returned_tensors(result: Any) -> list[torch.Tensor | None]:
    """An undefined one is None."""
    if isinstance(result, torch.Tensor):
        return [result]
    items = () if result is None else leaves("", result)
    return [item for _, item in items if item is None or isinstance(item, torch.Tensor)]


def needed_steps(steps: Sequence[Step], outputs: Iterable[Value], given: Iterable[Value] = ()) -> list[Step]:
    """The steps that compute the outputs from the given values, in their order."""
    known = set(given)
    wanted, needed = set(outputs) - known, []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.results):
            needed.append(step)
            wanted.update(value for value in step.operands if value not in known)
    return needed[::-1]


@dataclass
class Graph:
    """No step changes an earlier value."""

    name: str
    inputs: dict[str, Value]
    constants: dict[Value, torch.Tensor]
    steps: list[Step]
    outputs: list[Value]

    def part(self, inputs: dict[str, Value], outputs: list[Value]) -> Graph:
        """What computes these outputs from these inputs."""
        steps = needed_steps(self.steps, outputs, inputs.values())
        used = dict.fromkeys([*(value for step in steps for value in step.operands), *outputs])
        constants = {value: self.constants[value] for value in used if value in self.constants}
        return Graph(self.name, inputs, constants, steps, outputs)

    def last_source(self) -> dict[str, Any] | None:
        return next((s.source for s in reversed(self.steps) if s.source and s.schema.computes), None)

    def run(self, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """As in a check, an allocation holds zeros."""
        tensors = {**self.constants, **{value: inputs[name] for name, value in self.inputs.items()}}
        last_readers = {value: step for step in self.steps for value in step.operands}
        for step in self.steps:
            step.run(tensors)
            if step.schema.allocates and step.results[0] is not None:
                tensors[step.results[0]].zero_()
            for value in set(step.operands).difference(self.outputs):
                if last_readers[value] is step:
                    del tensors[value]
        return [tensors[value] for value in self.outputs]

    def read_inputs(self) -> list[str]:
        """Those whose elements the outputs depend on, and not just their shapes."""
        read = set(self.outputs)
        for step in reversed(self.steps):
            if not read.isdisjoint(step.results):
                unread = step.schema.unread(step.arguments())
                read.update(value for name, value in step.named_operands().items() if name not in unread)
        return [name for name, value in self.inputs.items() if value in read]

    def record(self, describe_constant: Callable[[torch.Tensor], dict[str, Any]]) -> dict[str, Any]:
        """The members of a dump's record `graph`. Its `id` is a digest of the others."""
        names = {value: name for name, value in self.inputs.items()}
        names.update({value: f"constant {number}" for number, value in enumerate(self.constants)})
        restrided = {step.operands[0] for step in self.steps if step.schema.name.startswith("as_strided")}

        def entry(name: str, value: Value) -> dict[str, Any]:
            return {
                "name": name,
                **value.outline(),
                **({"strides": list(value.strides)} if value in restrided else {}),
            }

        members = {
            "name": self.name,
            "inputs": [entry(name, value) for name, value in self.inputs.items()],
            "constants": {names[value]: describe_constant(each) for value, each in self.constants.items()},
            "steps": list(self._step_records(names, entry)),
            "outputs": [names[value] for value in self.outputs],
        }
        return with_id(members)

    def _step_records(
        self, names: dict[Value, str], entry: Callable[[str, Value], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        for number, step in enumerate(self.steps):
            # Autograd detaches whatever it saves, which would double the steps of a gradient.
            if step.schema.name == "detach" and step.results[0] is not None:
                names[step.results[0]] = names[step.operands[0]]
                continue
            inputs, attributes = {}, {}
            for name, argument in step.arguments().items():
                if named := {key: names[v] for key, v in leaves(name, argument) if isinstance(v, Value)}:
                    inputs.update(named)
                else:
                    attributes[name] = attribute(argument)
            outputs: list[dict[str, Any] | None] = []
            for place, value in enumerate(step.results):
                if value is None:
                    outputs.append(None)
                    continue
                name = f"%{number}.{place}"
                names.setdefault(value, name)  # An input may stand for one of a step's several results
                outputs.append(entry(name, value))
            record = {"op": step.schema.op, "inputs": inputs, "attributes": attributes, "outputs": outputs}
            optional = {"source": step.source, "skip": step.skip}
            yield {**record, **{key: value for key, value in optional.items() if value}}


def with_id(members: dict[str, Any]) -> dict[str, Any]:
    return {"id": hashlib.sha256(json.dumps(members).encode()).hexdigest()[:24], **members}
