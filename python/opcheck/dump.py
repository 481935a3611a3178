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
from .writing import append_whole, json_line

INDEX = "opcheck.jsonl"
BLOCK = 4096  # What a file system gives the smallest file


class CapReached(OSError):
    """The next tensor or call would take the dump beyond its limit on disk use."""


def encoded(attribute: Any) -> Any:
    """An attribute as strict JSON holds it."""
    if isinstance(attribute, (list, tuple)):
        return [encoded(item) for item in attribute]
    if isinstance(attribute, float) and not math.isfinite(attribute):
        return {"float": json.dumps(attribute)}
    return attribute


def _file_parts(array: Array) -> tuple[bytes, memoryview, str]:
    """The head and the body of a tensor's safetensors file, and their digest."""
    content = np.ascontiguousarray(array.data).reshape(-1).view(np.uint8)
    shape = list(array.data.shape)
    entry = {"dtype": DTYPES[array.dtype].safetensors, "shape": shape, "data_offsets": [0, content.size]}
    header = json.dumps({"tensor": entry}).encode()
    header += b" " * (-(len(header) + 8) % 64)  # Mapped elements are then aligned for any vector
    digest = hashlib.sha256(header)
    digest.update(content.data)
    return len(header).to_bytes(8, "little") + header, content.data, digest.hexdigest()


def checksum(array: Array) -> str:
    """What `DumpWriter.tensor` gives as a tensor's checksum."""
    return _file_parts(array)[2][:16]


class DumpWriter:
    """One process's dump, in a folder that holds none yet."""

    def __init__(
        self, folder: str | os.PathLike[str], environment: dict[str, Any], max_bytes: int | None = None
    ) -> None:
        self.folder = Path(folder).absolute()
        (self.folder / "tensors").mkdir(parents=True, exist_ok=True)
        # Unbuffered, so that a killed job loses nothing and a forked child has nothing to flush.
        self._index = (self.folder / INDEX).open("xb", buffering=0)
        self._stored: set[str] = set()
        self._graphs: set[str] = set()
        # The two folders and the closing notes need room too.
        self._room = math.inf if max_bytes is None else max_bytes - 4 * BLOCK
        writer = f"opcheck {__version__} (Python)"
        self._write({"format": "opcheck-dump", "version": 1, "writer": writer, "environment": environment})

    def tensor(self, array: Array) -> dict[str, Any]:
        """Stores a tensor, unless an equal one is stored, and returns what a record says of it."""
        head, body, digest = _file_parts(array)
        name = f"tensors/{digest[:32]}.safetensors"
        if name not in self._stored:
            # The file's entry in its folder takes about a hundred bytes.
            self._spend(math.ceil((len(head) + len(body)) / BLOCK) * BLOCK + 128)
            try:
                with (self.folder / name).open("wb") as file:
                    file.write(head)
                    file.write(body)
            except BaseException:
                (self.folder / name).unlink(missing_ok=True)  # On a full disk, this makes room for a note
                raise
            self._stored.add(name)
        shape = list(array.data.shape)
        return {"file": name, "key": "tensor", "dtype": array.dtype, "shape": shape, "checksum": digest[:16]}

    def call(self, **members: Any) -> None:
        self._write({"record": "call", **members}, capped=True)

    def graph(self, **members: Any) -> None:
        """Writes a graph, unless one with its id is written."""
        if members["id"] not in self._graphs:
            self._write({"record": "graph", **members}, capped=True)
            self._graphs.add(members["id"])

    def gradient(self, call: str, output: int, tensor: dict[str, Any]) -> None:
        """Gives the gradient of the loss with respect to an output of an earlier call."""
        self._write({"record": "gradient", "id": call, "output": output, "tensor": tensor}, capped=True)

    def environment(self, **members: Any) -> None:
        """Says that parts of the header's environment have changed."""
        self._write({"record": "environment", **members}, capped=True)

    def note(self, text: str) -> None:
        self._write({"record": "note", "text": text})

    def close(self, is_whole: bool = True) -> None:
        """Without the mark of a whole dump, a check reports that calls are missing."""
        with self._index:
            if is_whole:
                self._write({"record": "end"})

    def __enter__(self) -> DumpWriter:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.close(is_whole=kind is None)

    def reopen(self) -> None:
        """Goes on after `close`."""
        self._index = (self.folder / INDEX).open("ab", buffering=0)

    def _spend(self, size: int) -> None:
        if size > self._room:
            raise CapReached("the cap on disk use was reached")
        self._room -= size

    def _write(self, record: dict[str, Any], capped: bool = False) -> None:
        line = json_line(record)
        if capped:
            self._spend(len(line))
        else:
            self._room -= len(line)
        append_whole(self._index, line)
