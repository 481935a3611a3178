"""Notes calls as they run, and turns them into a graph in which nothing is changed in place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from .graph import Graph, Step, Value, mapped, returned_tensors
from .schemas import Schema, schema_of

Source = Callable[[], "dict[str, Any] | None"]


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With the same order of axes in memory, and no history."""
    return tensor.detach().clone(memory_format=torch.preserve_format)


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Tape:
    """Calls in the order in which they ran. A tensor that no call made and that is no input is a constant."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.constants: dict[Value, torch.Tensor] = {}
        self.steps: list[Step] = []
        self.variable: set[Value] = set()  # What depends on the inputs
        self.written: set[int] = set()  # Storages
        # Those that got such a value in place. They are kept, since a new storage could take the same key.
        self._variable_storages: dict[int, torch.UntypedStorage] = {}
        self._values = WeakIdKeyDictionary()  # type: ignore[no-untyped-call,unused-ignore]

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        self.inputs[name] = self._values[tensor] = Value(tensor)
        self.variable.add(self.inputs[name])

    def add_constant(self, tensor: torch.Tensor) -> Value:
        value = self._values[tensor] = Value(tensor)
        self.constants[value] = copy_of(tensor)
        return value

    def value(self, tensor: torch.Tensor) -> Value:
        return self._values.get(tensor) or self.add_constant(tensor)

    def is_variable(self, tensor: torch.Tensor) -> bool:
        return self._values.get(tensor) in self.variable or storage_key(tensor) in self._variable_storages

    def begin(
        self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], source: dict[str, Any] | None
    ) -> Step:
        """Call this before the call runs, and `end` after it."""
        operands: list[Value] = []

        def operand(tensor: torch.Tensor) -> Value:
            operands.append(self.value(tensor))
            if self._variable_storages and self.is_variable(tensor):
                self.variable.add(operands[-1])
            return operands[-1]

        noted_args, noted_kwargs = mapped((args, kwargs), torch.Tensor, operand)
        if schema.written:
            changed = schema.changed(schema.bind(args, kwargs))
            # An optional argument that a schema does not mark, as in batch_norm, is no result of the graph.
            if schema.operator._schema.is_mutable:
                self.written.update(map(storage_key, changed))
            if not self.variable.isdisjoint(operands):
                self._variable_storages.update({storage_key(t): t.untyped_storage() for t in changed})
        return Step(schema, noted_args, noted_kwargs, operands, [], source)

    def end(self, step: Step, result: Any) -> None:
        is_variable = not self.variable.isdisjoint(step.operands) and not step.schema.takes_shape
        for tensor in returned_tensors(result):
            if tensor is None:
                step.results.append(None)
                continue
            value = self._values[tensor] = Value(tensor)
            step.results.append(value)
            if is_variable:
                self.variable.add(value)
        self.steps.append(step)

    def graph(self, name: str, outputs: list[Value], inputs: Sequence[torch.Tensor]) -> Graph:
        """If a call wrote in place, the calls run again on `inputs`, which must be as they were at first."""
        if not self.written:
            return Graph(name, self.inputs, self.constants, self.steps, outputs)
        pure, running = Tape(), self.steps[0]
        given = [copy_of(tensor) for tensor in inputs]
        for key, tensor in zip(self.inputs, given):
            pure.add_input(key, tensor)
        for tensor in self.constants.values():
            pure.add_constant(tensor)

        def run(*starts: torch.Tensor) -> list[torch.Tensor]:
            nonlocal running
            tensors = dict(zip([*self.inputs.values(), *self.constants], starts))
            for running in self.steps:
                running.run(tensors)
            return [tensors[value] for value in outputs]

        # PyTorch's functionalization ends by copying each changed input back, which is left out.
        with torch.no_grad(), without_autocast(), Taping(pure, lambda: running.source, drops_writes=True):
            results = torch.func.functionalize(run)(*given, *self.constants.values())
        return Graph(name, pure.inputs, pure.constants, pure.steps, [pure.value(each) for each in results])


class Taping(TorchDispatchMode):
    def __init__(self, tape: Tape, source: Source, drops_writes: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self.tape, self.source, self._drops_writes = tape, source, drops_writes

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(schema_of(operator), args, kwargs or {})

    def handle(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._drops_writes and schema.name == "copy_":
            return args[0]
        step = self.tape.begin(schema, args, kwargs, self.source())
        result = schema.operator(*args, **kwargs)
        self.tape.end(step, result)
        return result


def without_autocast() -> contextlib.AbstractContextManager[Any]:
    return torch._C._DisableAutocast()  # type: ignore[no-any-return,unused-ignore]


@contextlib.contextmanager
def apart_from_the_run() -> Iterator[None]:
    """Hides calls from the running modes, checkpoints and autocast's cache of weights."""
    was_cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad(), hooks:  # type: ignore[no-untyped-call,unused-ignore]
            yield
    finally:
        torch.set_autocast_cache_enabled(was_cached)
