"""The records of one call, as a dump's index would hold them, with the tensors left in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..arrays import Array
from ..writing import json_line
from .engine import engine, engine_options
from .frameworks import environment_of, host_array
from .results import Result


class Index:
    def __init__(self) -> None:
        self._arrays: list[tuple[str, str, Any]] = []
        self._values: list[Any] = []
        self._records: list[dict[str, Any]] = []

    def tensor(self, value: Any, label: str) -> dict[str, Any]:
        """What a record says of an array of any framework. Messages call it `label`."""
        array = value if isinstance(value, Array) else host_array(value, label)
        self._values.append(value)
        self._arrays.append((label, array.dtype, array.data))
        return {"array": len(self._arrays) - 1, "dtype": array.dtype, "shape": array.data.shape}

    def add(self, record: dict[str, Any]) -> None:
        self._records.append(record)

    def check(self, call: dict[str, Any], outputs: list[Any], options: Mapping[str, Any] | None) -> Result:
        """`call` has all of its members but the outputs and the device."""
        if all(output is None for output in outputs):
            raise ValueError(f"{call['id']}: there is no output to check. Pass what the kernel returned")
        described = [
            None if each is None else self.tensor(each, f"output {n}") for n, each in enumerate(outputs)
        ]
        environment = environment_of([*outputs, *self._values])
        call = {"record": "call", **call, "outputs": described, "device": environment.get("device")}
        lines = [{"environment": environment}, *self._records, call, {"record": "end"}]
        text = b"".join(map(json_line, lines)).decode()
        # A call over lists of tensors, such as aten::_foreach_add, has a result for each item.
        results = [Result(*each) for each in engine().check(text, self._arrays, engine_options(options))]
        return max(results, key=lambda result: result.severity)
