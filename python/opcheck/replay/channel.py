"""The worker's end of the protocol in src/backends/worker/protocol.hpp, on the standard library alone."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Iterator
from typing import Any

PROTOCOL = 1
CHANNEL_DESCRIPTOR = 3
MEMORY_DESCRIPTOR = 4
FILE_LIST_DESCRIPTOR = 5
LONGEST_MESSAGE = 2000


class Channel:
    def __init__(self) -> None:
        for descriptor in (CHANNEL_DESCRIPTOR, MEMORY_DESCRIPTOR, FILE_LIST_DESCRIPTOR):
            os.set_inheritable(descriptor, False)
        self._mapped: mmap.mmap | None = None

    def requests(self) -> Iterator[dict[str, Any]]:
        with open(CHANNEL_DESCRIPTOR, "rb", closefd=False) as lines:
            yield from map(json.loads, lines)

    def send(self, status: str, message: str = "", **fields: Any) -> None:
        # A lone surrogate, as from a file name, would not be valid JSON.
        message = " ".join(message.split())[:LONGEST_MESSAGE].encode(errors="replace").decode()
        with open(CHANNEL_DESCRIPTOR, "w", encoding="ascii", closefd=False) as line:
            line.write(json.dumps({"status": status, "message": message, **fields}) + "\n")

    def greet(self, version: str, operators: list[str], strided: bool) -> None:
        self.send("ready", protocol=PROTOCOL, version=version, operators=operators, strided=strided)

    def refuse(self, reason: str) -> None:
        self.send("unavailable", reason)

    def memory(self, size: int) -> mmap.mmap:
        """At least `size` bytes. An older mapping lasts for as long as an array uses it."""
        if self._mapped is None or len(self._mapped) < size:
            self._mapped = mmap.mmap(MEMORY_DESCRIPTOR, size)
        return self._mapped
