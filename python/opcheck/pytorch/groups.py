"""Numbers the calls of each process group, so that the ranks' records of one collective can be paired."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from .schemas import Schema


class Groups:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._starts: dict[str, int | None] = {}

    def count(self, schema: Schema, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """The member "group" of a call's record. Every collective must be counted, recorded or not."""
        group = _group_of(arguments) if schema.is_collective else None
        if group is None:
            return None
        name, position, channel = str(group.group_name), group.rank(), ""
        if "tag" in arguments:
            ends = (
                arguments.get("src", position if "dst" in arguments else "any"),
                arguments.get("dst", position),
            )
            channel = "{} to {}, tag {}".format(*ends, arguments["tag"])
        if name not in self._starts:
            self._starts[name] = _calls_so_far(group)
        self._counts[name, channel] += 1
        return {
            "name": name,
            "ranks": torch.distributed.get_process_group_ranks(group),
            "position": position,
            "number": self._counts[name, channel] - 1,
            "channel": channel,
            "start": self._starts[name],
        }


def _group_of(arguments: dict[str, Any]) -> Any:
    """None for a group that torch.distributed does not list, or that an early version does not show."""
    c10d = torch.distributed.distributed_c10d
    group = arguments.get("process_group", arguments.get("group_name"))
    if isinstance(group, torch.ScriptObject) and hasattr(torch.distributed.ProcessGroup, "unbox"):
        group = torch.distributed.ProcessGroup.unbox(group)
    name = group if isinstance(group, str) else getattr(group, "group_name", None)
    return next((each for each, known in c10d._world.pg_names.items() if known == name), None)


def _calls_so_far(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:  # Only some backends count
        return None
