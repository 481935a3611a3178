"""Times small calls of opcheck.check, by an operator's name and with a function: python_calls.py

It needs the extension module, so install the wheel or set PYTHONPATH=build/python.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import opcheck


def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    h = (x + residual).float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(x @ gate) * (x @ up)


def milliseconds(op: str | Callable[..., Any], inputs: list[Any], output: Any, **attributes: Any) -> float:
    """The median, in processor time."""
    times = []
    for _ in range(31):
        start = time.process_time()
        opcheck.check(op, inputs, [output], options={"threads": 1}, **attributes)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    x, r = torch.randn(2, 8, 64, dtype=torch.bfloat16)
    a, b = torch.randn(2, 64, 64, dtype=torch.bfloat16)
    calls: list[tuple[Any, list[Any], Any, dict[str, Any]]] = [
        ("gelu", [x], F.gelu(x), {}),
        ("aten::_softmax", [x], x.softmax(-1), {"dim": -1, "half_to_float": False}),
        ("layer_norm", [x, a[0], b[0]], F.layer_norm(x, [64], a[0], b[0]), {}),
        ("matmul", [x, a], x @ a, {}),
        (add_rms_norm, [x, r, a[0]], add_rms_norm(x, r, a[0]), {}),
        (swiglu, [x, a, b], swiglu(x, a, b), {}),
    ]
    print(f"{'bf16 [8, 64]':<16}{'pass':>10}{'fail':>10}")
    for op, inputs, output, attributes in calls:
        opcheck.assert_sound(op, inputs, [output], **attributes)
        passing, failing = (milliseconds(op, inputs, each, **attributes) for each in (output, 1.1 * output))
        print(f"{getattr(op, '__name__', op):<16}{passing:>7.2f} ms{failing:>7.2f} ms")


if __name__ == "__main__":
    main()
