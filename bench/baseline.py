"""What a careful user would write instead of opcheck: baseline.py DUMP.

Recomputes each forward entry one precision higher with PyTorch, and applies assert_close.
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


def load(value: Any, folder: Path, widen: bool) -> Any:
    if isinstance(value, list):
        return [load(item, folder, widen) for item in value]
    if not value or "data_name" not in value:
        return value and value.get("value")
    tensor = torch.load(folder / "dump_tensor_data" / value["data_name"], mmap=True)
    return tensor.to(WIDER.get(tensor.dtype, tensor.dtype)) if widen else tensor


def check(index: Path) -> None:
    for name, entry in json.loads(index.read_text())["data"].items():
        owner, api, *_ = name.split(".")
        args = load(entry["input_args"], index.parent, True)
        kwargs = {key: load(value, index.parent, True) for key, value in entry["input_kwargs"].items()}
        got = load(entry["output"], index.parent, False)[0]
        want = getattr(OWNERS[owner], api)(*args, **kwargs)
        with contextlib.suppress(AssertionError):  # Only the time matters here
            torch.testing.assert_close(got, want.to(got.dtype))


if __name__ == "__main__":
    start = time.perf_counter()
    for found in Path(sys.argv[1]).rglob("dump.json"):
        check(found)
    print(time.perf_counter() - start)
