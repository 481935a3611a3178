"""Writes synthetic ATB dumps in msit's layout."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

DTYPE_CODES = {
    torch.float32: 0,
    torch.float16: 1,
    torch.int8: 2,
    torch.int32: 3,
    torch.int64: 9,
    torch.bool: 12,
    torch.bfloat16: 27,
}


@dataclass
class Nz:
    """Matrices in FRACTAL_NZ. The header gives their own shape if `logical`, and else the storage's."""

    matrices: torch.Tensor
    logical: bool = False

    def storage(self) -> torch.Tensor:
        strip = 32 if self.matrices.dtype == torch.int8 else 16
        rows, columns = self.matrices.shape[-2:]
        flat = self.matrices.reshape(-1, rows, columns)
        padded = torch.nn.functional.pad(flat, (0, -columns % strip, 0, -rows % 16))
        return torch.stack(padded.split(strip, dim=2), dim=1)


def write_tensor(path: Path, value: torch.Tensor | Nz) -> None:
    tensor = value.storage() if isinstance(value, Nz) else value
    shape = value.matrices.shape if isinstance(value, Nz) and value.logical else tensor.shape
    payload = (
        tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
    )
    header = (
        f"$Version=1.0\n$Object.Count=1\n$Object.Length={len(payload)}\n"
        f"format={29 if isinstance(value, Nz) else 2}\ndtype={DTYPE_CODES[tensor.dtype]}\n"
        f"dims={','.join(map(str, shape))}\n$Object.data=0,{len(payload)}\n$End=1\n"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + payload)


def write_operation(
    folder: Path,
    parameters: Mapping[str, object] | None,
    inputs: Sequence[torch.Tensor | Nz | None],
    results: Mapping[str, torch.Tensor | Nz],
) -> None:
    """An input of None leaves a gap. `results` are the files of after/, by stem."""
    for number, value in enumerate(inputs):
        if value is not None:
            write_tensor(folder / "before" / f"intensor{number}.bin", value)
    for stem, value in results.items():
        write_tensor(folder / "after" / f"{stem}.bin", value)
    if parameters is not None:
        (folder / "op_param.json").write_text(json.dumps(parameters, sort_keys=True) + "\n")
