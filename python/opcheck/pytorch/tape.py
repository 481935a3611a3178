"""Notes calls as they run, and turns them into a graph in which nothing is changed in place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from .graph import Graph, Step, Value, mapped, returned_tensors
from .schemas import Schema, schema_of
from .storages import ByStorage, storage_id

Source = Callable[[], "dict[str, Any] | None"]


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With the same order of axes in memory, and no history."""
    return tensor.detach().clone(memory_format=torch.preserve_format)


class Tape:
    """Calls in the order in which they ran. A tensor that no call made and that is no input is a constant."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.constants: dict[Value, torch.Tensor] = {}
        self.steps: list[Step] = []
        self.variable: set[Value] = set()  # What depends on the inputs
        self.written: set[int] = set()  # Storages
        self._variable_storages: ByStorage[bool] = ByStorage()  # Those that got such a value in place
        self._values = WeakIdKeyDictionary()  # type: ignore[no-untyped-call,unused-ignore]

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        self.inputs[name] = self._values[tensor] = Value(tensor)
        self.variable.add(self.inputs[name])

    def stand_for(self, value: Value, tensor: torch.Tensor) -> None:
        self._values[tensor] = value

    def add_constant(self, tensor: torch.Tensor) -> Value:
        value = self._values[tensor] = Value(tensor)
        with torch._C._DisableTorchDispatch():  # Under fake tensors, the copy must still be real
            self.constants[value] = tensor if isinstance(tensor, FakeTensor) else copy_of(tensor)
        return value

    def value(self, tensor: torch.Tensor) -> Value:
        return self._values.get(tensor) or self.add_constant(tensor)

    def is_variable(self, tensor: torch.Tensor) -> bool:
        return self._values.get(tensor) in self.variable or tensor in self._variable_storages

    def begin(
        self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], source: dict[str, Any] | None
    ) -> Step:
        """Call this before the call runs, and `end` after it."""
        operands: list[Value] = []

        def operand(tensor: torch.Tensor) -> Value:
            operands.append(self.value(tensor))
            if self.written and self.is_variable(tensor):
                self.variable.add(operands[-1])
            return operands[-1]

        noted_args, noted_kwargs = mapped((args, kwargs), torch.Tensor, operand)
        if schema.written:
            changed = schema.changed(schema.bind(args, kwargs))
            # An optional argument that a schema does not mark, as in batch_norm, is no result of the graph.
            if schema.operator._schema.is_mutable:
                self.written.update(map(storage_id, changed))
            if not self.variable.isdisjoint(operands):
                for tensor in changed:
                    self._variable_storages[tensor] = True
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

        starts = zip([*self.inputs.values(), *self.constants], [*given, *self.constants.values()])
        with torch.no_grad(), without_autocast(), Taping(pure, lambda: running.source):
            tensors = {value: torch._to_functional_tensor(tensor) for value, tensor in starts}
            torch._enable_functionalization(reapply_views=True)
            try:
                for running in self.steps:
                    running.run(tensors)
            finally:
                torch._disable_functionalization()
            for value in outputs:
                torch._sync(tensors[value])  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
            results = [torch._from_functional_tensor(tensors[value]) for value in outputs]
        return Graph(name, pure.inputs, pure.constants, pure.steps, [pure.value(each) for each in results])


class Taping(TorchDispatchMode):
    def __init__(self, tape: Tape, source: Source) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self.tape, self.source = tape, source

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(schema_of(operator), args, kwargs or {})

    def handle(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (schema.returns_tensors or schema.written):
            return schema.operator(*args, **kwargs)
        step = self.tape.begin(schema, args, kwargs, self.source())
        result = schema.operator(*args, **kwargs)
        self.tape.end(step, result)
        return result


def without_autocast() -> contextlib.AbstractContextManager[Any]:
    return torch._C._DisableAutocast()  # type: ignore[no-any-return,unused-ignore]


@contextlib.contextmanager
def apart_from_the_run(gradients: bool = True) -> Iterator[None]:
    """Hides calls from the running modes, checkpoints and autocast's cache of weights."""
    was_cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        hooks: Any = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
        running_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
        if not gradients and running_hooks is not None and running_hooks(True) is None:
            hooks = contextlib.nullcontext()  # torch.func.grad refuses to run under any
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad(), hooks:  # type: ignore[no-untyped-call,unused-ignore]
            yield
    finally:
        torch.set_autocast_cache_enabled(was_cached)
