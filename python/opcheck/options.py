"""Reads the lists and sizes that every kind of capture takes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Union

Words = Union[str, Iterable[str], None]  # noqa: UP007


def words(value: Words) -> list[str]:
    items = [] if value is None else [value] if isinstance(value, str) else list(value)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"expected names such as 'gelu' or 'encoder.layers.0', not {value!r}")
    return [word.strip() for item in items for word in item.split(",") if word.strip()]


def byte_count(size: int | float | str) -> int:
    """A size such as 500MB or 2GiB."""
    if not isinstance(size, str):
        size = f"{size:.0f}"
    parts = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", size.strip().lower())
    if parts is None:
        raise ValueError(f"max_disk: '{size}' must be a size such as 500MB or 2GiB")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " "))
