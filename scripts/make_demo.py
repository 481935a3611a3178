"""Writes the dump that `make demo` checks: make_demo.py FOLDER. Needs PyTorch.

It holds a small two-layer network whose GELU kernel computes x * sigmoid(1.702 x), not the erf form.
"""

import inspect
import sys
from pathlib import Path
from typing import Any

import torch
from msprobe_dump import Dump, function_of


def faulty_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.702 * x)


class Device:
    """Runs calls as the faulty device would, and records them."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump

    def __call__(self, module: str, api: str, *args: Any) -> Any:
        output = (faulty_gelu if api == "Functional.gelu" else function_of(api))(*args)
        caller = inspect.stack()[1]
        code = (caller.code_context or [""])[0].strip()
        frame = f"File scripts/make_demo.py, line {caller.lineno}, in {caller.function}, \n {code}"
        self.dump.place(self.dump.add(api, args, {}, output), f"Module.{module}.Block.forward.0", frame)
        return output


def forward(run: Device, x: torch.Tensor) -> None:
    width = x.shape[-1]
    h = run("block.norm", "Functional.layer_norm", x, [width], torch.rand(width) + 0.5, None, 1e-5)
    h = run("block.mlp", "Functional.linear", h, torch.randn(2 * width, width) / 4, torch.randn(2 * width))
    h = run("block.mlp", "Functional.gelu", h)
    h = run("block.mlp", "Functional.linear", h, torch.randn(width, 2 * width) / 4)
    h = run("block", "Tensor.__add__", x, h)
    run("head", "Torch.softmax", h, -1)


if __name__ == "__main__":
    torch.manual_seed(0)
    demo = Dump(Path(sys.argv[1]))
    forward(Device(demo), torch.randn(8, 16))
    demo.save()
