"""Writes the tensor files that the C++ tests read: make_fixtures.py FOLDER. Needs PyTorch and safetensors.

Unless its name says otherwise, each holds the 2 x 3 matrix [[0, 1, 2], [3, 4, 5]].
"""

import enum
import os
import sys
import types
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file

DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
]


class RunsCode:
    def __reduce__(self) -> tuple[Any, ...]:
        return os.mkdir, ("pickle-was-executed",)


class Reduces:
    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self.reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction


def write_as_from_devices(folder: Path, matrix: torch.Tensor) -> None:
    """A device changes only the pickle, so these need none: a module with torch_npu's names stands in."""

    def save(value: Any, device: str, name: str) -> None:
        with mock.patch("torch.serialization.location_tag", return_value=device):
            torch.save(value, folder / name)

    def rebuild() -> None:
        """Only its name is saved."""

    save(matrix.half(), "cuda:0", "cuda.pt")
    through_cpu = torch._utils._rebuild_device_tensor_from_cpu_tensor
    save(Reduces(through_cpu, (matrix, matrix.dtype, "npu:0", False)), "cpu", "npu-through-cpu.pt")

    storage = types.ModuleType("torch_npu.utils.storage")
    layouts: Any = enum.IntEnum("Format", {"ND": 2}, module=storage.__name__)  # type: ignore[misc]
    rebuild.__module__, rebuild.__qualname__ = storage.__name__, "_rebuild_npu_tensor"
    vars(storage).update(_rebuild_npu_tensor=rebuild, Format=layouts)
    arguments: Any = matrix.bfloat16().__reduce_ex__(2)[1]
    with mock.patch.dict(sys.modules, {"torch_npu": storage, storage.__name__: storage}):
        for name, layout in {"flag": True, "number": 2, "format": layouts.ND}.items():
            save(Reduces(rebuild, (*arguments, layout)), "npu:0", f"npu-{name}.pt")


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    matrix = torch.arange(6.0).reshape(2, 3)
    by_dtype = {str(dtype).removeprefix("torch."): matrix.to(dtype) for dtype in DTYPES}
    torch.save(by_dtype, folder / "every-dtype.pt")
    save_file(by_dtype, folder / "every-dtype.safetensors")

    spread = torch.full((7, 5), -1.0)
    spread[1::2, 2:4] = matrix.T
    torch.save(spread[1::2, 2:4].T, folder / "strided.pt")
    torch.save(torch.nn.Parameter(matrix), folder / "parameter.pt")
    torch.save(matrix, folder / "protocol-4.pt", pickle_protocol=4)
    with (
        zipfile.ZipFile(folder / "strided.pt") as stored,
        zipfile.ZipFile(folder / "deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))

    write_as_from_devices(folder, matrix)

    np.save(folder / "fortran.npy", np.asfortranarray(matrix.numpy().astype(np.float16)))
    np.save(folder / "big-endian.npy", matrix.numpy().astype(">f8"))

    torch.save(RunsCode(), folder / "refused-code.pt")
    torch.save(matrix, folder / "refused-legacy.pt", _use_new_zipfile_serialization=False)
    np.save(folder / "refused-objects.npy", np.array([{}], dtype=object))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
