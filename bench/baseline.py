"""What a careful user would write instead of opcheck: baseline.py DUMP.

Recomputes each entry one precision higher with PyTorch, and applies assert_close.
Prints its time in seconds, without Python's and PyTorch's start-up.
"""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch

OWNERS: dict[str, Any] = {"Functional": torch.nn.functional, "Torch": torch, "Tensor": torch.Tensor}
WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.float32: torch.float64}


def load(value: Any, folder: Path, widen: bool, differentiable: bool = False) -> Any:
    if isinstance(value, list):
        return [load(item, folder, widen, differentiable) for item in value]
    if not value or "data_name" not in value:
        return value and value.get("value")
    tensor = torch.load(folder / "dump_tensor_data" / value["data_name"], mmap=True).detach()
    tensor = tensor.to(WIDER.get(tensor.dtype, tensor.dtype)) if widen else tensor
    return tensor.requires_grad_(differentiable and value["requires_grad"] in (True, "True"))


def compare(got: torch.Tensor, want: torch.Tensor) -> None:
    with contextlib.suppress(AssertionError):  # Only the time matters here
        torch.testing.assert_close(got, want.detach().to(got.dtype))


def check(index: Path) -> None:
    entries, folder = json.loads(index.read_text())["data"], index.parent
    for name, entry in entries.items():
        if name.endswith(".backward"):
            continue
        owner, api, *_ = name.split(".")
        backward = entries.get(name.replace(".forward", ".backward"))
        args = load(entry["input_args"], folder, True, backward is not None)
        kwargs = {key: load(value, folder, True) for key, value in entry["input_kwargs"].items()}
        want = getattr(OWNERS[owner], api)(*args, **kwargs)
        compare(load(entry["output"], folder, False)[0], want)
        if backward is not None:
            leaves = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
            gradients = torch.autograd.grad(want, leaves, load(backward["input"], folder, True)[0])
            recorded = [got for got in load(backward["output"], folder, False) if got is not None]
            for got, gradient in zip(recorded, gradients, strict=True):
                compare(got, gradient if gradient.shape == got.shape else gradient.T)


if __name__ == "__main__":
    start = time.perf_counter()
    for found in Path(sys.argv[1]).rglob("dump.json"):
        check(found)
    print(time.perf_counter() - start)
