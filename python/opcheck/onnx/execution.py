"""Runs a model node by node, and keeps each value only as long as it is needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..arrays import Array
from .model import Model, domain_of, names_read
from .runtime import NodeError, Runtime
from .values import Value, from_proto

VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
TRANSFERS = ("MemcpyFromHost", "MemcpyToHost")  # What ONNX Runtime puts between providers
LONGEST_SHAPE = 32


class Executed(NamedTuple):
    node: Any
    values: dict[str, Value]  # Its inputs and outputs, as far as they are known
    live: Mapping[str, Value]  # Those, and the earlier values that are still needed
    provider: str | None
    skip: str | None  # Why it has no outputs
    failure: str | None  # ONNX Runtime's message, if that is why
    is_shape: bool  # Its outputs are a few integers that follow from shapes and constants alone


def execute(
    model: Model,
    runtime: Runtime,
    inputs: Mapping[str, Value],
    count: int | None = None,
    kept_until: Mapping[str, int] | None = None,
) -> Iterator[Executed]:
    """The first `count` nodes. `kept_until` maps a value to the number of a later node that needs it."""
    nodes = model.nodes[:count]
    last_use = {name: number for number, node in enumerate(nodes) for name in names_read(node)}
    last_use.update({name: max(number, last_use.get(name, 0)) for name, number in (kept_until or {}).items()})
    live = dict(inputs)
    constants = set(model.initializers) - set(live)
    shapes: set[str] = set()
    for number, listed in enumerate(nodes):
        node, reads = model.complete(listed), names_read(listed)
        live.update({n: from_proto(model.initializer(n)) for n in reads if n in constants and n not in live})
        values = {name: live[name] for name in reads if name in live}
        provider = skip = failure = None
        if missing := [name for name in reads if name not in values]:
            skip = f"its input '{missing[0]}' was not computed"
        elif node.op_type in TRANSFERS:
            values[node.output[0]] = values[node.input[0]]
        elif node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            values[node.output[0]] = from_proto(node.attribute[0].t)
        else:
            try:
                outputs, provider = runtime.run(model, node, values, constants)
                values.update(zip(filter(None, node.output), outputs))
            except NodeError as error:
                failure, skip = str(error), f"ONNX Runtime could not run it: {error}"
        live.update({name: values[name] for name in node.output if name in values})
        standard = node.op_type if domain_of(node) == "onnx" and not skip else ""
        if standard == "Constant":
            constants.update(node.output)
        from_shapes = standard in ("Shape", "Size") or all(n in shapes or n in constants for n in reads)
        is_shape = bool(standard) and from_shapes and all(could_be_shape(values.get(n)) for n in node.output)
        shapes.update(node.output if is_shape else ())
        yield Executed(node, values, live, provider, skip, failure, is_shape)
        live = {name: value for name, value in live.items() if last_use.get(name, 0) > number}


def could_be_shape(value: Value | None) -> bool:
    return (
        isinstance(value, Array)
        and value.dtype in ("int64", "int32", "bool")
        and value.data.size <= LONGEST_SHAPE
    )
