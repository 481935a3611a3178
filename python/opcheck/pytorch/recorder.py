"""Records the calls that reach PyTorch's dispatcher."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..dump import DumpWriter
from .schemas import schema_of, split
from .tensors import to_array


class Capture(TorchDispatchMode):
    def __init__(self, folder: Any, model: Any = None) -> None:
        super().__init__()
        self._writer = DumpWriter(folder, {"torch": torch.__version__})
        self._counts: Counter[tuple[str, str]] = Counter()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self._writer.close()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = schema_of(operator)
        if not schema.computes:
            return operator(*args, **(kwargs or {}))
        arguments = schema.bind(args, kwargs or {})
        tensors, attributes = split(arguments)
        inputs = {name: self._writer.tensor(to_array(tensor)) for name, tensor in tensors.items()}
        result = operator(*args, **(kwargs or {}))
        outputs = schema.outputs(arguments, result)
        direction = "forward" if torch._C._current_graph_task_id() < 0 else "backward"
        self._writer.call(
            id=f"step0/rank0/{schema.name}.{self._counts[schema.name, direction]}.{direction}",
            op=schema.op,
            direction=direction,
            inputs=inputs,
            attributes=attributes,
            outputs=[None if tensor is None else self._writer.tensor(to_array(tensor)) for tensor in outputs],
        )
        self._counts[schema.name, direction] += 1
        return result
