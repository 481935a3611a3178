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

from ..dump import INDEX, CapReached, DumpWriter
from ..options import Words, byte_count, words
from ..writing import require_writable
from .execution import TRANSFERS, VIEWS, execute
from .fusions import Fusions
from .model import Model, domain_of
from .records import Records
from .runtime import Runtime
from .values import Value, read_inputs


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
    """The runs of one model into one dump. `written` is the model before it was optimised, if it was."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        chosen: list[bool],
        shape_nodes: bool,
        written: Model | None = None,
    ) -> None:
        self._written = written
        self._model = model
        self._runtime = runtime
        self._chosen = chosen
        self._shape_nodes = shape_nodes
        self._left_out: Counter[str] = Counter()
        self._elsewhere: Counter[str] = Counter()
        self.captured = Captured()

    def into(
        self, writer: DumpWriter, steps: Iterable[dict[str, Value]], statistics: bool = False
    ) -> Captured:
        with writer:
            try:
                for step, inputs in enumerate(steps):
                    self._run(writer, Records(writer, self._model, step, statistics), inputs)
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

    def _run(self, writer: DumpWriter, records: Records, inputs: dict[str, Value]) -> None:
        fusions = Fusions(self._written, self._model, self._runtime, inputs, self._chosen)
        count = max([len(self._chosen) - self._chosen[::-1].index(True), *(n + 1 for n in fusions.ends)])
        for number, done in enumerate(execute(self._model, self._runtime, inputs, count, fusions.kept_until)):
            node, call = done.node, records.next_id(done.node.op_type)
            if done.failure:
                self.captured.failures.append(f"{call} ({node.name}): {done.failure}")
            standard = node.op_type if domain_of(node) == "onnx" and not done.skip else ""
            if standard in TRANSFERS or (
                not self._shape_nodes and (done.is_shape or standard in (*VIEWS, "Constant"))
            ):
                self._left_out.update([node.op_type] * self._chosen[number])
                if standard in VIEWS + TRANSFERS:
                    records.pass_through(node)
            elif self._chosen[number]:
                members = {
                    "skip": done.skip,
                    "provider": done.provider,
                    "covered": number in fusions.covered,
                }
                records.write(call, node, done.values, **{k: v for k, v in members.items() if v})
                self.captured.calls += 1
                if done.provider not in (None, next(iter(self._runtime.providers))):
                    self._elsewhere[node.op_type] += 1
            self.captured.calls += fusions.write(number, done.live, writer, records)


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
        run = runtime.optimized(loaded, Path(scratch)) if optimize else loaded
        written = loaded if optimize and not statistics else None
        walk = Walk(run, runtime, _selected(run, words(ops), words(nodes)), shape_nodes, written)
        return walk.into(new_dump(Path(folder), environment, max_bytes), steps, statistics)
