"""Writes the tensor files that the C++ tests read: make_fixtures.py FOLDER. Needs PyTorch and safetensors.

Unless its name says otherwise, each holds the 2 x 3 matrix [[0, 1, 2], [3, 4, 5]].
"""

import os
import sys
import zipfile
from pathlib import Path
from typing import Any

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

    np.save(folder / "fortran.npy", np.asfortranarray(matrix.numpy().astype(np.float16)))
    np.save(folder / "big-endian.npy", matrix.numpy().astype(">f8"))

    torch.save(RunsCode(), folder / "refused-code.pt")
    torch.save(matrix, folder / "refused-legacy.pt", _use_new_zipfile_serialization=False)
    np.save(folder / "refused-objects.npy", np.array([{}], dtype=object))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
