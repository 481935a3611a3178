"""Runs a model node by node, and records what each reads and writes."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..arrays import Array
from ..dump import INDEX, CapReached, DumpWriter
from ..options import Words, byte_count, words
from ..writing import require_writable
from .model import Model, domain_of, names_read
from .records import Records
from .runtime import NodeError, Runtime
from .values import Value, from_proto, read_inputs

VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
TRANSFERS = ("MemcpyFromHost", "MemcpyToHost")  # What ONNX Runtime puts between providers
LONGEST_SHAPE = 32


@dataclass
class Captured:
    """What a capture did. Its notes are in the dump too."""

    calls: int = 0
    failures: list[str] = field(default_factory=list)  # Of nodes that ONNX Runtime could not run
    notes: list[str] = field(default_factory=list)


def new_dump(folder: Path, environment: dict[str, Any], max_bytes: int | None = None) -> DumpWriter:
    if (folder / INDEX).exists():
        raise FileExistsError(f"{folder} already holds a dump. Remove it, or choose another folder")
    require_writable(folder)
    return DumpWriter(folder, environment, max_bytes)


def _selected(model: Model, ops: list[str], nodes: list[str]) -> list[bool]:
    def has_op(node: Any, pattern: str) -> bool:
        spellings = (node.op_type, f"{domain_of(node)}::{node.op_type}")
        return any(fnmatchcase(spelling.lower(), pattern.lower()) for spelling in spellings)

    def has_name(node: Any, pattern: str) -> bool:
        return fnmatchcase(node.name, pattern) or fnmatchcase(node.name, pattern.rstrip("/") + "/*")

    chosen = [
        (not ops or any(has_op(node, op) for op in ops))
        and (not nodes or any(has_name(node, n) for n in nodes))
        for node in model.nodes
    ]
    for pattern in ops:
        if not any(has_op(node, pattern) for node in model.nodes):
            present = ", ".join(sorted({node.op_type for node in model.nodes}))
            raise ValueError(f"{model.name} has no operator '{pattern}'. It has {present}")
    if not any(chosen) or not all(any(has_name(node, n) for node in model.nodes) for n in nodes):
        raise ValueError(
            f"{model.name}: not every one of {', '.join(nodes)} names a node that is wanted. Its nodes have "
            f"names such as '{model.nodes[len(model.nodes) // 2].name}', and * is a wildcard"
        )
    return chosen


class Walk:
    """The runs of one model into one dump."""

    def __init__(self, model: Model, runtime: Runtime, chosen: list[bool], shape_nodes: bool) -> None:
        self._model = model
        self._runtime = runtime
        self._chosen = chosen
        self._shape_nodes = shape_nodes
        self._nodes = model.nodes[: len(chosen) - chosen[::-1].index(True)]
        self._last_reader = {name: n for n, node in enumerate(self._nodes) for name in names_read(node)}
        self._left_out: Counter[str] = Counter()
        self._elsewhere: Counter[str] = Counter()
        self.captured = Captured()

    def into(
        self, writer: DumpWriter, steps: Iterable[dict[str, Value]], statistics: bool = False
    ) -> Captured:
        with writer:
            try:
                for step, inputs in enumerate(steps):
                    self._run(Records(writer, self._model, step, statistics), dict(inputs))
            except CapReached:
                self.captured.notes.append(
                    f"the cap on disk use stopped the capture after {self.captured.calls} calls"
                )
            first = next(iter(self._runtime.providers))
            for counts, what in (
                (
                    self._left_out,
                    "only handle shapes and constants, and were left out (--shape-nodes keeps them)",
                ),
                (self._elsewhere, f"ran on a later provider, since {first} did not take them"),
            ):
                if counts:
                    listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
                    self.captured.notes.append(f"{sum(counts.values())} nodes {what}: {listed}")
            for note in self.captured.notes:
                writer.note(note)
        return self.captured

    def _run(self, records: Records, live: dict[str, Value]) -> None:
        constants = set(self._model.initializers) - set(live)
        shapes: set[str] = set()  # What follows from shapes and constants alone
        for number, listed in enumerate(self._nodes):
            node, reads = self._model.complete(listed), names_read(listed)
            call = records.next_id(node)
            live.update(
                {n: from_proto(self._model.initializer(n)) for n in reads if n in constants and n not in live}
            )
            values = {name: live[name] for name in reads if name in live}
            members = self._compute(call, node, values, constants)
            live.update({name: values[name] for name in node.output if name in values})
            standard = node.op_type if domain_of(node) == "onnx" and "skip" not in members else ""
            if standard == "Constant":
                constants.update(node.output)
            from_shapes = standard in ("Shape", "Size") or all(n in shapes or n in constants for n in reads)
            is_shape = (
                bool(standard) and from_shapes and all(_could_be_shape(values.get(n)) for n in node.output)
            )
            shapes.update(node.output if is_shape else ())
            if standard in TRANSFERS or (
                not self._shape_nodes and (is_shape or standard in (*VIEWS, "Constant"))
            ):
                self._left_out.update([node.op_type] * self._chosen[number])
                if standard in VIEWS + TRANSFERS:
                    records.pass_through(node)
            elif self._chosen[number]:
                records.write(call, node, values, **members)
                self.captured.calls += 1
                if members.get("provider") not in (None, next(iter(self._runtime.providers))):
                    self._elsewhere[node.op_type] += 1
            for name in [*reads, *node.output]:
                if self._last_reader.get(name, 0) <= number:
                    live.pop(name, None)

    def _compute(self, call: str, node: Any, values: dict[str, Value], constants: set[str]) -> dict[str, str]:
        """Adds its outputs to `values`, and returns what its record says of the run."""
        if missing := [name for name in names_read(node) if name not in values]:
            return {"skip": f"its input '{missing[0]}' was not computed"}
        if node.op_type in TRANSFERS:
            values[node.output[0]] = values[node.input[0]]
            return {}
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            values[node.output[0]] = from_proto(node.attribute[0].t)
            return {}
        try:
            outputs, provider = self._runtime.run(self._model, node, values, constants)
        except NodeError as error:
            self.captured.failures.append(f"{call} ({node.name}): {error}")
            return {"skip": f"ONNX Runtime could not run it: {error}"}
        values.update(zip(filter(None, node.output), outputs))
        return {"provider": provider}


def _could_be_shape(value: Value | None) -> bool:
    return (
        isinstance(value, Array)
        and value.dtype in ("int64", "int32", "bool")
        and value.data.size <= LONGEST_SHAPE
    )


def capture_onnx(
    folder: str | os.PathLike[str],
    model: Any,
    inputs: Any,
    *,
    providers: Any = None,
    optimize: bool = False,
    ops: Words = None,
    nodes: Words = None,
    shape_nodes: bool = False,
    statistics: bool = False,
    max_disk: int | str | None = None,
) -> Captured:
    """Records the nodes of a model, given as a path or a ModelProto. docs/onnx.md explains the arguments.

    `inputs` maps names to arrays or files, or is a .npz file, a test_data_set folder, or the only input's
    array. A list of mappings, files or folders gives a step for each.
    """
    max_bytes = None if max_disk is None else byte_count(max_disk)
    runtime, loaded = Runtime(providers), Model(model)
    several = (
        isinstance(inputs, list)
        and inputs
        and all(isinstance(i, (Mapping, str, os.PathLike)) for i in inputs)
    )
    steps = [read_inputs(each, loaded.graph) for each in (inputs if several else [inputs])]
    environment = {**runtime.environment(), "switches": {"optimized": optimize}}
    with tempfile.TemporaryDirectory(prefix="opcheck-") as scratch:
        if optimize:
            loaded = runtime.optimized(loaded, Path(scratch))
        walk = Walk(loaded, runtime, _selected(loaded, words(ops), words(nodes)), shape_nodes)
        return walk.into(new_dump(Path(folder), environment, max_bytes), steps, statistics)
