"""Adds to a folder of the operators' seeds each operator's edge cases: edges.py FOLDER.

Mutation reaches any one of them only by luck, as there are hundreds of operators.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]

EXTREMES = (0, -1, 2**63 - 1, -(2**63))
RESHAPES: tuple[Callable[[list[int]], list[int]], ...] = (
    lambda _: [],
    lambda _: [0],
    lambda shape: shape[1:],
    lambda shape: shape[-1:],
    lambda shape: [2, *shape],
    lambda shape: [0, *shape[1:]],
    lambda shape: [*shape[:-1], 0],
    lambda shape: [*shape[:-1], 1],
)


def edges(record: Record) -> Iterator[Record]:
    inputs, attributes = record.get("inputs") or {}, record.get("attributes") or {}
    for names in [*([name] for name in inputs), list(inputs)]:
        for reshape in RESHAPES:
            changed = {
                name: inputs[name] | {"shape": reshape(inputs[name]["shape"]), "strides": None}
                for name in names
            }
            yield record | {"inputs": inputs | changed}
    for name, value in attributes.items():
        others: list[Any] = [[], *EXTREMES] if type(value) is int else []
        if isinstance(value, list):
            others = [[], value[1:], [*value, 1], *([extreme] * len(value) for extreme in EXTREMES)]
        for other in others:
            yield record | {"attributes": attributes | {name: other}}


def main(folder: Path) -> None:
    records = [json.loads(file.read_text()) for file in sorted(folder.iterdir())]
    records.sort(key=lambda record: len(record.get("inputs") or ()) + len(record.get("attributes") or ()))
    fullest = {record["op"]: record for record in records}
    for op, record in fullest.items():
        for backend in ("reference", "onednn", "eigen"):
            for number, edge in enumerate(edges(record | {"judge": "exact", "backend": backend})):
                (folder / f"edge-{op}-{backend}-{number}").write_text(json.dumps(edge))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
