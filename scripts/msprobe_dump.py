"""Writes dumps in msProbe's layout, for the demo, the fixtures and the tests."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

NAMESPACES: dict[str, Any] = {"Functional": torch.nn.functional, "Torch": torch, "Tensor": torch.Tensor}


def function_of(api: str) -> Callable[..., Any]:
    """The PyTorch function behind a name such as "Functional.gelu"."""
    prefix, name = api.split(".")
    function: Callable[..., Any] = getattr(NAMESPACES[prefix], name)
    return function


class Dump:
    """The entries of one step and rank. Equal tensors share a file."""

    def __init__(self, root: Path, step: int = 0, rank: int = 0) -> None:
        self.folder = root / f"step{step}" / f"rank{rank}"
        (self.folder / "dump_tensor_data").mkdir(parents=True)
        self.entries: dict[str, Any] = {}
        self.parents: dict[str, str | None] = {}
        self.stacks: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self._files: dict[tuple[Any, ...], str] = {}

    def add(self, api: str, args: Sequence[Any], kwargs: dict[str, Any], output: Any) -> str:
        """Records a forward call, and returns its entry's name."""
        name = f"{api}.{self._counts[api]}.forward"
        self._counts[api] += 1
        self.entries[name] = self._forward(args, kwargs, output)
        return name

    def add_backward(self, forward: str, incoming: Sequence[Any], gradients: Sequence[Any]) -> None:
        entry = {"input": self.describe(list(incoming)), "output": self.describe(list(gradients))}
        self.entries[forward.replace("forward", "backward")] = entry

    def add_module(self, path: str, module: torch.nn.Module, args: Sequence[Any], output: Any) -> str:
        name = f"Module.{path}.{type(module).__name__}.forward.0"
        parameters = {key: self.describe(value) for key, value in module.named_parameters(recurse=False)}
        self.entries[name] = self._forward(args, {}, output) | {"parameters": parameters}
        return name

    def place(self, name: str, parent: str | None, frame: str) -> None:
        """Says which module an entry lies in, and which source line made it."""
        self.parents[name] = parent
        self.stacks[str(len(self.stacks))] = [[name], [frame]]

    def save(self) -> None:
        index = {"task": "tensor", "level": "mix", "framework": "pytorch", "data": self.entries}
        for file, content in {"dump": index, "construct": self.parents, "stack": self.stacks}.items():
            (self.folder / f"{file}.json").write_text(json.dumps(content, indent=1) + "\n")

    def describe(self, value: Any, keyword: bool = False) -> Any:
        if value is None:
            return None
        if isinstance(value, torch.Tensor):
            return self._describe_tensor(value)
        if isinstance(value, torch.dtype):
            return {"type": "torch.dtype", "value": str(value)} if keyword else {}
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        return {"type": type(value).__name__, "value": value}

    def _forward(self, args: Sequence[Any], kwargs: dict[str, Any], output: Any) -> dict[str, Any]:
        return {
            "input_args": self.describe(list(args)),
            "input_kwargs": {key: self.describe(value, keyword=True) for key, value in kwargs.items()},
            "output": self.describe(list(output) if isinstance(output, tuple | list) else [output]),
        }

    def _describe_tensor(self, tensor: torch.Tensor) -> dict[str, Any]:
        description = {
            "type": "torch.Tensor",
            "dtype": str(tensor.dtype),
            "shape": list(tensor.shape),
            "requires_grad": tensor.requires_grad,
        }
        if tensor.numel() == 0:
            return description
        copy = tensor.detach().clone()  # Unlike msProbe, this keeps the order of the strides
        content = copy.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
        key = (copy.dtype, copy.shape, copy.stride(), content.numpy().tobytes())
        if key not in self._files:
            self._files[key] = f"{len(self._files)}.pt"
            torch.save(copy, self.folder / "dump_tensor_data" / self._files[key])
        return description | {"data_name": self._files[key]}
