"""Dumps from ONNX's test-data folders: a model.onnx beside test_data_set_N/{input,output}_N.pb."""

from __future__ import annotations

import os
from pathlib import Path

import onnx

from .capture import Captured, Walk, new_dump
from .model import Model
from .records import Records
from .runtime import Runtime
from .values import from_proto, read_inputs, read_pb


def _data_sets(case: Path) -> list[Path]:
    return sorted(
        (path for path in case.glob("test_data_set_*") if path.is_dir()), key=lambda p: (len(p.name), p)
    )


def _models(case: Path) -> list[Path]:
    """macOS keeps the attributes of model.onnx in ._model.onnx, beside it or below __MACOSX."""
    files = (path for path in case.glob("*.onnx") if not path.name.startswith("._"))
    return sorted(files, key=lambda path: (path.name != "model.onnx", path))


def _convert(case: Path, folder: Path) -> Captured:
    """The stored outputs are those of a node only where it is the whole graph."""
    model = Model(_models(case)[0])
    steps = [read_inputs(data, model.graph) for data in _data_sets(case)]
    if len(model.nodes) > 1:
        runtime = Runtime()
        walk = Walk(model, runtime, [True] * len(model.nodes), shape_nodes=False)
        walk.captured.notes.append(f"{case.name} has several nodes, so their outputs are ONNX Runtime's")
        return walk.into(new_dump(folder, runtime.environment()), steps)
    node = model.complete(model.nodes[0])
    weights = {name: from_proto(model.initializer(name)) for name in model.initializers}
    for values, data in zip(steps, _data_sets(case)):
        values.update(
            {out.name: read_pb(data / f"output_{n}.pb", out) for n, out in enumerate(model.graph.output)}
        )
    with new_dump(folder, {"onnx": onnx.__version__}) as writer:
        for step, values in enumerate(steps):
            records = Records(writer, model, step)
            records.write(records.next_id(node.op_type), node, {**weights, **values})
    return Captured(calls=len(steps))


def convert_onnx(folder: str | os.PathLike[str], source: str | os.PathLike[str]) -> Captured:
    """Writes a dump for the test case at `source`, or for each below it, at the same place in `folder`."""
    root = Path(source)
    folders = {model.parent for model in root.rglob("*.onnx")}
    cases = sorted(case for case in folders if _models(case) and _data_sets(case))
    if not cases:
        raise ValueError(f"{root}: no folder there has a model.onnx and a test_data_set_0. Name one that has")
    total = Captured()
    for case in cases:
        target = Path(folder) / case.relative_to(root)
        try:
            captured = _convert(case, target)
        except (ValueError, FileNotFoundError) as error:
            captured = Captured(failures=[str(error)])
            with new_dump(target, {}) as writer:
                writer.call(id="model", op="onnx::Model", skip=f"it could not be converted: {error}")
        total.calls += captured.calls
        total.failures += [f"{case.name}: {failure}" for failure in captured.failures]
    return total
