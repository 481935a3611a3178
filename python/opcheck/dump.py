"""Writes opcheck's dump format, which docs/dump-format.md defines."""

from __future__ import annotations

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__
from .arrays import DTYPES, Array

INDEX = "opcheck.jsonl"


def encoded(attribute: Any) -> Any:
    """An attribute as strict JSON holds it."""
    if isinstance(attribute, (list, tuple)):
        return [encoded(item) for item in attribute]
    if isinstance(attribute, float) and not math.isfinite(attribute):
        return {"float": json.dumps(attribute)}
    return attribute


class DumpWriter:
    """One process's dump, in a folder that holds none yet."""

    def __init__(self, folder: str | os.PathLike[str], environment: dict[str, Any]) -> None:
        self.folder = Path(folder)
        (self.folder / "tensors").mkdir(parents=True, exist_ok=True)
        self._index = (self.folder / INDEX).open("x", encoding="utf-8")
        self._stored: set[str] = set()
        writer = f"opcheck {__version__} (Python)"
        self._write({"format": "opcheck-dump", "version": 1, "writer": writer, "environment": environment})

    def tensor(self, array: Array) -> dict[str, Any]:
        """Stores a tensor, unless an equal one is stored, and returns what a record says of it."""
        shape = list(array.data.shape)
        content = np.ascontiguousarray(array.data).reshape(-1).view(np.uint8)
        entry = {"dtype": DTYPES[array.dtype].safetensors, "shape": shape, "data_offsets": [0, content.size]}
        header = json.dumps({"tensor": entry}).encode()
        header += b" " * (-len(header) % 8)
        digest = hashlib.sha256(header)
        digest.update(content.data)
        name = f"tensors/{digest.hexdigest()[:32]}.safetensors"
        if name not in self._stored:
            with (self.folder / name).open("wb") as file:
                file.write(len(header).to_bytes(8, "little") + header)
                file.write(content.data)
            self._stored.add(name)
        return {"file": name, "key": "tensor", "dtype": array.dtype, "shape": shape}

    def call(self, **members: Any) -> None:
        self._write({"record": "call", **members})

    def note(self, text: str) -> None:
        self._write({"record": "note", "text": text})

    def close(self) -> None:
        self._write({"record": "end"})
        self._index.close()

    def _write(self, record: dict[str, Any]) -> None:
        self._index.write(json.dumps(record, allow_nan=False, separators=(",", ":")) + "\n")
        self._index.flush()
