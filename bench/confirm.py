"""Asks PyTorch about each failure in a report on a captured dump: confirm.py REPORT.

For the worst element it prints the recorded value, and PyTorch's in float64 and in float32, rounded once.
A failure is confirmed if float64 gives opcheck's exact value, and float32 is within what was allowed.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file


def load(reference: dict[str, Any], folder: Path) -> torch.Tensor:
    stored = load_file(folder / reference["file"])[reference["key"]]
    shape, strides = reference["shape"], reference.get("strides")
    if strides is None:
        return stored.reshape(shape)
    # It is stored in memory order, without gaps or repeats.
    dense, step = [0] * len(shape), 1
    for axis in reversed(sorted(range(len(shape)), key=lambda axis: -strides[axis])):
        if strides[axis]:
            dense[axis], step = step, step * shape[axis]
    return stored.as_strided(shape, dense)


def recompute(record: dict[str, Any], folder: Path, dtype: torch.dtype) -> list[torch.Tensor]:
    """The outputs that were asked for. Operators that take lists of tensors are not handled."""
    arguments = dict(record["attributes"])
    for name, reference in record["inputs"].items():
        tensor = load(reference, folder)
        arguments[name] = tensor.to(dtype) if tensor.is_floating_point() else tensor
    name, _, overload = record["op"].removeprefix("aten::").partition(".")
    operator = getattr(getattr(torch.ops.aten, name), overload or "default")
    result = operator(
        *(arguments[a.name] for a in operator._schema.arguments if not a.kwarg_only),
        **{a.name: arguments[a.name] for a in operator._schema.arguments if a.kwarg_only},
    )
    results = [result] if torch.is_tensor(result) else result
    wanted = arguments.get("output_mask", [True] * len(results))
    return [y for y, is_wanted in zip(results, wanted, strict=True) if is_wanted and y is not None]


def confirm(record: dict[str, Any], folder: Path, result: dict[str, Any]) -> bool:
    worst = result["worst"]
    double, single = (
        recompute(record, folder, dtype)[worst["output"]][tuple(worst["index"])]
        for dtype in (torch.float64, torch.float32)
    )
    narrow = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[result["dtype"]]
    exact, rounded, allowed = double.item(), single.to(narrow).item(), worst["allowed"]
    confirmed = bool(abs(exact - worst["exact"]) < allowed / 1000 and abs(rounded - exact) < allowed)
    print(
        f"{record['id']}: recorded {worst['got']:.6g}, float64 {exact:.6g}, through float32 {rounded:.6g}"
        + ("" if confirmed else ": NOT confirmed")
    )
    return confirmed


if __name__ == "__main__":
    report = json.loads(Path(sys.argv[1]).read_text())
    root = Path(report["input"])
    calls = {
        (index.parent.relative_to(root) / record["id"]).as_posix(): (record, index.parent)
        for index in root.rglob("opcheck.jsonl")
        for record in map(json.loads, index.read_text().splitlines())
        if record.get("record") == "call"
    }
    failures = [r for r in report["results"] if r["verdict"] == "fail"]
    count = sum(confirm(*calls[failure["id"]], failure) for failure in failures)
    print(f"{count} of {len(failures)} failures confirmed")
    sys.exit(count < len(failures))
