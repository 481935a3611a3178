"""Plants a mistake in a call, and asks opcheck for its cause."""

from __future__ import annotations

import json
import subprocess
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opcheck.dump import DumpWriter
from opcheck.pytorch.tensors import dtype_name, to_array

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Planted:
    """`inputs` has a shape for normal values, or a function that makes the tensor. `kernel` takes them in
    that order, with floats as fp32. `causes` are the right answers; None among them accepts no cause."""

    name: str
    op: str
    inputs: dict[str, Any]
    kernel: Callable[..., Tensor]
    causes: tuple[str | None, ...] = ("formula", "layout")
    attributes: dict[str, Any] = field(default_factory=dict)
    says: str = ""
    dtypes: tuple[torch.dtype, ...] = FLOATS


def described(writer: DumpWriter, tensor: Tensor) -> dict[str, Any]:
    """Only a transposed matrix keeps its strides."""
    if tensor.is_contiguous() or tensor.dim() != 2:
        return writer.tensor(to_array(tensor.contiguous()))
    stored = writer.tensor(to_array(tensor.T.flatten()))
    return {**stored, "shape": list(tensor.shape), "strides": list(tensor.stride())}


def write(folder: Path, cases: Iterable[Planted]) -> dict[str, Planted]:
    """Returns the cases by the ids of their calls."""
    by_id = {}
    with DumpWriter(folder, {}) as writer:
        for case in cases:
            for dtype in case.dtypes:
                torch.manual_seed(zlib.crc32(case.name.encode()))
                drawn = [made() if callable(made) else torch.randn(made) for made in case.inputs.values()]
                inputs = [x.to(dtype) if x.dtype == torch.float32 else x for x in drawn]
                output = case.kernel(*(x.float() if x.dtype == dtype else x for x in inputs))
                call = f"{case.name}.{dtype_name(dtype)}"
                writer.call(
                    id=call,
                    op=case.op.removesuffix("_backward"),
                    direction="backward" if case.op.endswith("_backward") else "forward",
                    attributes=case.attributes,
                    inputs={name: described(writer, x) for name, x in zip(case.inputs, inputs)},
                    outputs=[
                        described(
                            writer, (output.to(dtype) if output.is_floating_point() else output).contiguous()
                        )
                    ],
                )
                by_id[call] = case
    return by_id


def results_of(program: str | Path, folder: Path) -> dict[str, dict[str, Any]]:
    done = subprocess.run([program, "--input", folder, "--json", "-"], capture_output=True, text=True)
    return {result["id"]: result for result in json.loads(done.stdout)["results"]}
