"""Asks PyTorch about each failure in a report on an msProbe dump: confirm.py REPORT.

For the worst element it prints the recorded value, and PyTorch's in float64 and in float32, rounded once.
A failure is confirmed if float64 gives opcheck's exact value, and float32 is well within what was allowed.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from msprobe_dump import function_of


def load(value: Any, folder: Path, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [load(item, folder, dtype) for item in value]
    if not value or "data_name" not in value:
        return value and value.get("value")
    tensor = torch.load(folder / "dump_tensor_data" / value["data_name"])
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def recompute(entries: dict[str, Any], name: str, folder: Path, dtype: torch.dtype) -> list[torch.Tensor]:
    """The entry's outputs. Gradients are taken to come in the order of the arguments."""
    forward = entries[name.replace("backward", "forward")]
    args = load(forward["input_args"], folder, dtype)
    kwargs = {key: load(value, folder, dtype) for key, value in forward["input_kwargs"].items()}
    described = zip(args, forward["input_args"], strict=True)
    leaves = [
        arg.requires_grad_() for arg, about in described if torch.is_tensor(arg) and about["requires_grad"]
    ]
    result = function_of(".".join(name.split(".")[:2]))(*args, **kwargs)
    if name.endswith("forward"):
        return [result]
    return list(torch.autograd.grad(result, leaves, load(entries[name]["input"][0], folder, dtype)))


def as_function(entries: dict[str, Any], name: str, folder: Path, output: int) -> tuple[str, int]:
    """The entry and output of the function that gave a module's."""
    if not name.startswith("Module."):
        return name, output
    path, direction, count = name.rsplit(".", 2)
    parents = json.loads((folder / "construct.json").read_text())
    inside = (child for child, parent in parents.items() if parent == f"{path}.forward.{count}")
    function = next(
        child for child in inside if child.startswith("Functional.") and child.endswith("forward")
    )
    if direction == "parameters_grad":
        is_bias = sorted(entries[name])[output] == "bias"
        output = int(entries[function]["input_args"][0]["requires_grad"]) + is_bias
    return function if direction == "forward" else function.replace("forward", "backward"), output


def confirm(root: Path, result: dict[str, Any]) -> bool:
    folder, name = (root / result["id"]).parent, result["id"].split("/")[-1]
    entries = json.loads((folder / "dump.json").read_text())["data"]
    worst = result["worst"]
    name, output = as_function(entries, name, folder, worst["output"])
    double, single = (
        recompute(entries, name, folder, dtype)[output][tuple(worst["index"])].detach()
        for dtype in (torch.float64, torch.float32)
    )
    narrow = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[result["dtype"]]
    exact, rounded, allowed = double.item(), single.to(narrow).item(), worst["allowed"]
    print(f"{name}: recorded {worst['got']:.6g}, float64 {exact:.6g}, through float32 {rounded:.6g}")
    return bool(abs(exact - worst["exact"]) < allowed / 1000 and abs(rounded - exact) < allowed)


if __name__ == "__main__":
    report = json.loads(Path(sys.argv[1]).read_text())
    failures = [r for r in report["results"] if r["verdict"] == "fail"]
    confirmed = sum(confirm(Path(report["input"]), failure) for failure in failures)
    print(f"{confirmed} of {len(failures)} failures confirmed")
    sys.exit(confirmed < len(failures))
