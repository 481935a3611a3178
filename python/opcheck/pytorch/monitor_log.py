"""Measures tensors on their devices, and appends the figures to the file that docs/monitor.md describes."""

from __future__ import annotations

import math
import threading
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..writing import append_whole, json_line, require_writable
from .tensors import dtype_name

FILE = "monitor.jsonl"
FORMAT = "opcheck-monitor"
VERSION = 1
MEASURED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
MOST_PENDING = 20_000  # A scaler may skip the optimizer, and so the end of a step, for ever


def _number(value: float) -> float | str:
    if math.isfinite(value):
        return float(f"{value:.6g}")
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


class Log:
    def __init__(self, folder: Path, rank: int) -> None:
        require_writable(folder)
        try:
            self._file = (folder / FILE).open("xb", buffering=0)
        except FileExistsError:
            raise FileExistsError(
                f"{folder} already holds a run. Remove it, or choose another folder"
            ) from None
        self._series: dict[tuple[str, str], int] = {}
        self._lines: list[dict[str, Any]] = []
        self._pending: list[tuple[int, int, torch.device]] = []
        self._figures: dict[torch.device, list[torch.Tensor]] = {}
        self._lock = threading.RLock()  # Autograd has a thread for each device
        self._write({"format": FORMAT, "version": VERSION, "writer": f"opcheck {__version__}", "rank": rank})

    def measure(self, step: int, kind: str, name: str, tensor: torch.Tensor) -> None:
        """Starts two reductions on the tensor's device, and waits for neither."""
        tensor = getattr(tensor, "_local_tensor", tensor).detach()  # A DTensor's shard
        if tensor.is_sparse:
            tensor = tensor._values()
        is_plain = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
        if not is_plain or tensor.dtype not in MEASURED or tensor.numel() == 0:
            return
        wide = torch.float32 if tensor.element_size() == 2 else None
        figures = (*torch.aminmax(tensor), torch.linalg.vector_norm(tensor, dtype=wide))
        with self._lock:
            if (kind, name) not in self._series:
                number = self._series[kind, name] = len(self._series)
                series = {"id": number, "kind": kind, "name": name, "dtype": dtype_name(tensor.dtype)}
                self._lines.append({"record": "series", **series})
            self._pending.append((self._series[kind, name], tensor.numel(), tensor.device))
            self._figures.setdefault(tensor.device, []).extend(figures)
            if len(self._pending) >= MOST_PENDING:
                self.flush(step)

    def flush(self, step: int) -> None:
        """Waits for each device once."""
        with self._lock:
            pending, figures, lines = self._pending, self._figures, self._lines
            self._pending, self._figures, self._lines = [], {}, []
            values = {device: map(_number, torch.stack(each).tolist()) for device, each in figures.items()}
            rows = [
                [series, count, *(next(values[device]) for _ in range(3))]
                for series, count, device in pending
            ]
            if rows:
                self._write(*lines, {"record": "step", "step": step, "rows": rows})

    def note(self, text: str) -> None:
        self._write({"record": "note", "text": text})

    def close(self) -> None:
        self._file.close()

    def _write(self, *records: dict[str, Any]) -> None:
        append_whole(self._file, b"".join(map(json_line, records)))
