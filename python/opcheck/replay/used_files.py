"""Tells the checker which files this process loads or reads, since its results depend on them."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from .channel import FILE_LIST_DESCRIPTOR


class UsedFiles:
    """Lists the modules and libraries that are loaded so far, and watches the process from then on."""

    def __init__(self) -> None:
        self._listed: set[bytes] = set()
        self._library_size = b""
        for module in list(sys.modules.values()):
            self._list(getattr(module, "__file__", None))
        self.list_new_libraries()
        sys.addaudithook(self._on_event)
        sys.meta_path.append(self)

    def list_new_libraries(self) -> None:
        """The memory map is long, so it is read only when the total size of the loaded code has changed."""
        with open("/proc/self/status", "rb") as status:
            size = b"".join(re.findall(rb"VmLib:.*", status.read()))
        if size and size == self._library_size:
            return
        self._library_size = size
        with open("/proc/self/maps", "rb") as maps:
            for path in re.findall(rb"(?m)^\S+ ..x. [^/\n]*(/.*?)(?: \(deleted\))?$", maps.read()):
                self._list(path)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """The last finder is asked only for a missing module, which a later run may find in these places."""
        for folder in sys.path if path is None else path:
            stem = os.path.join(str(folder), name.rpartition(".")[2])
            for ending in ("/__init__.py", ".py", importlib.machinery.EXTENSION_SUFFIXES[0]):
                self._list(stem + ending)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._list(arguments[0])
        elif event == "ctypes.dlopen":
            self._list(arguments[0])
        elif event == "subprocess.Popen":  # Such as a compiler, with the kernel's source
            for word in arguments[1]:
                if isinstance(word, (str, bytes, os.PathLike)) and os.path.isfile(word):
                    self._list(word)

    def _list(self, path: Any) -> None:
        # An exception here would be raised in the user's code. `path` may be None or a descriptor.
        with contextlib.suppress(TypeError, ValueError, OSError):
            name = os.fsdecode(path)
            if os.path.basename(os.path.dirname(name)) == "__pycache__" and name.endswith(".pyc"):
                name = importlib.util.source_from_cache(name)
            whole = os.fsencode(name if os.path.isabs(name) else os.path.join(os.getcwd(), name))
            if whole not in self._listed:
                self._listed.add(whole)
                os.write(FILE_LIST_DESCRIPTOR, whole + b"\0")
