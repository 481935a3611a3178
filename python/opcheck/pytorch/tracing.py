"""Turns a reference, which is a PyTorch function, into a graph of ATen calls.

The function runs for every trace, since nothing else can tell that a closure or a global has changed. Equal
graphs get equal ids, so what is made from a graph can be cached by its id and never goes stale.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from .graph import MAX_STEPS, Graph, Value
from .origins import user_source
from .schemas import Schema, leaves
from .storages import storage_id
from .store import obstacle
from .tape import Source, Tape, Taping, apart_from_the_run, copy_of, without_autocast
from .tensors import DTYPE_NAMES, dtype_name

RESERVED_NAMES = ("dtype", "wrt", "result", "saved", "grad_output")
EXPORTS = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__"}
REPEATED_ULPS, LEAST_DIFFERENCE = 16, 1e-4  # How far two runs of a graph may differ, as with atomic additions


class TraceError(ValueError):
    """The function cannot serve as a reference. The message says why, and what to do."""


class Trace(NamedTuple):
    graph: Graph  # Its outputs are the tensors that were returned, and then those of `changed`
    inputs: dict[str, torch.Tensor]  # The tensors that were given, by the graph's names
    changed: list[str]  # The inputs that the function changes in place and does not return
    gradient: Graph | None  # Also takes `grad_output_N` for each output N that a gradient flows through
    wrt: list[str]  # The inputs whose gradients are the outputs of `gradient`

    def results_in_place(self, returned: Sequence[Any], written: Collection[str]) -> list[str]:
        """The inputs that hold the rest of a kernel's outputs, given what it returned and what it changed.

        A buffer may get the bytes that it already had, or be left unwritten by mistake. So one that the
        reference does not read counts too, if a result has its form.
        """
        due = [(value.dtype, value.shape) for value in self.graph.outputs[len(returned) :]]
        if not due or self.changed:
            return self.changed if due else []
        read, storages = self.graph.read_inputs(), set(map(storage_id, returned))
        fitting = [
            name
            for name, tensor in self.inputs.items()
            if (tensor.dtype, tuple(tensor.shape)) in due and storage_id(tensor) not in storages
        ]
        for names in (
            [name for name in fitting if name in written and name not in read],
            [name for name in fitting if name in written],
            [name for name in fitting if name in written or name not in read],
        ):
            if len(names) == len(due):
                return names
        return list(written)

    def require_outputs(self, outputs: Sequence[torch.Tensor | None]) -> None:
        """Raises TraceError unless a kernel's outputs have the shapes and dtypes of the reference's."""
        name, expected = self.graph.name, self.graph.outputs
        if len(outputs) != len(expected):
            raise TraceError(
                f"the reference {name} gives {len(expected)} tensors, but the kernel gives {len(outputs)}. "
                "Return the same tensors, in the same order"
            )
        for number, (got, value) in enumerate(zip(outputs, expected)):
            if got is None or (got.dtype == value.dtype and tuple(got.shape) == value.shape):
                continue
            remedy = "Reshape" if got.dtype == value.dtype else "Convert"
            raise TraceError(
                f"output {number} is {_outline(got)}, but the reference {name} gives {_outline(value)}. "
                f"{remedy} the reference's result if the kernel is right"
            )


def _outline(tensor: torch.Tensor | Value) -> str:
    return f"{dtype_name(tensor.dtype)} {list(tensor.shape)}"


def name_of(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def tensors_in(result: Any) -> list[torch.Tensor]:
    return [item for item in tree_flatten(result)[0] if isinstance(item, torch.Tensor)]


def parameter_names(function: Any, count: int) -> list[str]:
    """The names of the first arguments of a function."""
    names = []
    with contextlib.suppress(TypeError, ValueError):  # A function of C has no signature
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
        by_place = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [name for name, each in signature.parameters.items() if each.kind in by_place]
    return [*names[:count], *(f"input_{number}" for number in range(len(names), count))]


def named_tensors(arguments: Sequence[tuple[str, Any]]) -> dict[str, torch.Tensor]:
    """The tensors within arguments, in order, under names that a graph's inputs may have."""
    named: dict[str, torch.Tensor] = {}
    for parameter, argument in arguments:
        for number, tensor in enumerate(tensors_in(argument)):
            name = parameter if tensor is argument else f"{parameter}_{number}"
            name = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
            while name in named or name in RESERVED_NAMES or re.fullmatch(r"grad_output_\d+", name):
                name += "_"
            named[name] = tensor
    return named


def is_random(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in schema.operator.tags:
        return False
    is_off = arguments.get("train") is False or arguments.get("training") is False
    return not is_off and arguments.get("dropout_p", arguments.get("dropout")) != 0


class Tracer(Taping):
    """Refuses what a graph cannot say, and keeps the function from changing tensors that are not its own."""

    has_values = True  # False for one of fake tensors

    def __init__(self, name: str, source: Source | None) -> None:
        super().__init__(Tape(), self._source)
        self.name = name
        self._own: set[int] = set()  # The storages that the function made
        self._originals: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._line = source or user_source
        self._node_sources: dict[int, dict[str, Any] | None] = {}
        self._outer_pass = torch._C._current_graph_task_id()  # The trace may be made in a backward pass

    def _source(self) -> dict[str, Any] | None:
        """A step of the gradient has the line of the forward step that it belongs to."""
        is_backward = torch._C._current_graph_task_id() != self._outer_pass
        node = torch._C._current_autograd_node() if is_backward else None
        if node is not None and node._sequence_nr() in self._node_sources:
            return self._node_sources[node._sequence_nr()]
        source = self._line()
        self._node_sources.setdefault(torch._C._autograd._get_sequence_nr() - 1, source)
        return source

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def refuse(self, fault: str, remedy: str) -> TraceError:
        source = self._line()
        place = f" at {source['file']}:{source['line']}: `{source['code']}`" if source else ""
        return TraceError(f"the reference {self.name} {fault}{place}. {remedy}")

    def handle(self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = schema.bind(args, kwargs)
        self.require_fixed(schema, arguments)
        for tensor in schema.changed(arguments):
            if storage_id(tensor) not in self._own:
                self._originals.append((tensor.data, copy_of(tensor)))
        result = super().handle(schema, args, kwargs)
        if (schema.computes and not schema.written) or schema.allocates or schema.name == "lift_fresh":
            self._own.update(storage_id(tensor) for tensor in tensors_in(result))
        return result

    def require_fixed(self, schema: Schema, arguments: dict[str, Any]) -> None:
        if is_random(schema, arguments):
            raise self.refuse(f"draws random numbers with {schema.op}", "Pass them in as an input")
        if schema.is_collective:
            raise self.refuse(f"calls the collective {schema.op}", "Check the part before it, or after it")
        tags = schema.operator.tags
        if torch.Tag.data_dependent_output in tags:
            deciding, fault = list(arguments.values()), "has data-dependent control flow: it reads a value"
        elif torch.Tag.dynamic_output_shape in tags and arguments.get("output_size") is None:
            masks = [i for i in arguments.get("indices", ()) if i is not None and i.element_size() == 1]
            deciding = masks if "indices" in arguments else [arguments.get("mask", list(arguments.values()))]
            fault = f"has a data-dependent shape: it calls {schema.op} on a value"
        else:
            return
        if any(isinstance(t, torch.Tensor) and self.tape.is_variable(t) for _, t in leaves("", deciding)):
            raise self.refuse(f"{fault} that depends on its inputs", "Use torch.where, or tensor arithmetic")

    def own(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        self.tape.add_input(name, tensor)
        self._own.add(storage_id(tensor))
        return tensor

    def restore(self) -> None:
        for tensor, original in reversed(self._originals):
            tensor.copy_(original)


class _ExportGuard(TorchFunctionMode):
    """What NumPy or a kernel computes from an input would pass for a constant."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in EXPORTS and self._tracer.tape.is_variable(args[0]):
            fault = f"takes a value that depends on its inputs out of PyTorch with {name}()"
            raise self._tracer.refuse(fault, "Write it with PyTorch's operators alone")
        if name == "requires_grad_" or function == torch.Tensor.requires_grad.__set__:  # type: ignore[attr-defined,unused-ignore]
            torch.set_grad_enabled(True)  # The reference of a backward kernel may ask autograd
        if name == "one_hot" and args and (classes := [*args[1:], kwargs.get("num_classes", -1)][0]) > 0:
            # PyTorch's own reads the values, only to check their range.
            return (args[0].unsqueeze(-1) == torch.arange(classes, device=args[0].device)).long()
        return function(*args, **kwargs)


@contextlib.contextmanager
def _without_hooks(tensors: Collection[torch.Tensor]) -> Iterator[None]:
    """A weight's hooks must not hear of the reference's gradient."""
    saved = [(hooks, dict(hooks)) for tensor in tensors if (hooks := tensor._backward_hooks)]
    for hooks, _ in saved:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, members in saved:
            hooks.update(members)


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    names: Sequence[str] | None = None,
    weights: Mapping[str, torch.Tensor] | None = None,
    gradients: bool = False,
    source: Source | None = None,
) -> Trace:
    """Runs the function on copies of its arguments, and leaves every tensor as it was.

    `names` are those of `args`, by default as the function has them. The tensors that the function closes
    over are constants, except for `weights`, which are inputs. `gradients` asks for those of the inputs that
    require one. `source` tells the line of the running call, if Python's stack does not.
    """
    tracer, names = Tracer(name or name_of(function), source), names or parameter_names(function, len(args))
    return trace_with(tracer, function, args, dict(kwargs or {}), names, weights or {}, gradients)


def trace_with(
    tracer: Tracer,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    names: Sequence[str],
    weights: Mapping[str, torch.Tensor],
    gradients: bool,
) -> Trace:
    name = tracer.name
    inputs = named_tensors([*zip(names, args), *kwargs.items(), *weights.items()])
    for key, tensor in inputs.items():
        is_known = tensor.dtype in DTYPE_NAMES or tensor.is_complex()
        if reason := obstacle(tensor) or (not is_known and f"it is {tensor.dtype}"):
            raise TraceError(f"the input {key} of the reference {name} cannot be checked: {reason}")
    items, structure = tree_flatten((list(args), kwargs))
    with apart_from_the_run(gradients), tracer.surroundings():
        with torch.set_grad_enabled(gradients):
            wrt, given = _working_copies(tracer, inputs, len(tensors_in(items)), gradients)
            copies = iter(given.values())
            items = [next(copies) if isinstance(item, torch.Tensor) else item for item in items]
            copied_args, copied_kwargs = tree_unflatten(items, structure)
            try:
                with tracer, _ExportGuard(tracer):
                    results = tensors_in(function(*copied_args, **copied_kwargs))
                changed = [
                    key
                    for key, tensor in given.items()
                    if storage_id(tensor) in tracer.tape.written and not any(tensor is r for r in results)
                ]
                finals = [*results, *(given[key] for key in changed)]
                if not finals:
                    raise TraceError(
                        f"the reference {name} returns no tensor, and changes none of its inputs"
                    )
                outputs = [tracer.tape.value(tensor) for tensor in finals]
                made = [copy_of(tensor) for tensor in finals if tracer.has_values]
                seeds, slopes = _differentiate(tracer, results, list(wrt.values()))
            finally:
                with torch.no_grad():
                    tracer.restore()
        whole = tracer.tape.graph(name, [*outputs, *slopes], [*inputs.values(), *seeds])
        graph = whole.part({key: whole.inputs[key] for key in inputs}, whole.outputs[: len(outputs)])
        if made:
            _require_same_results(graph, inputs, weights, made)
    gradient = whole.part(whole.inputs, whole.outputs[len(outputs) :]) if slopes else None
    if (count := len((gradient or graph).steps)) > MAX_STEPS or (count := len(graph.steps)) > MAX_STEPS:
        raise TraceError(
            f"the reference {name} has {count} steps, and the limit is {MAX_STEPS}. Check a part"
        )
    return Trace(graph, inputs, changed, gradient, list(wrt) if slopes else [])


def _require_same_results(
    graph: Graph, inputs: Mapping[str, torch.Tensor], weights: Mapping[str, torch.Tensor], made: list[Any]
) -> None:
    """A graph lacks what the function did outside the dispatcher, and would then stand for another one."""
    may_write = any(step.schema.written for step in graph.steps)
    shared = set() if may_write else set(map(id, weights.values()))
    try:
        with without_autocast():
            again = graph.run({name: x if id(x) in shared else copy_of(x) for name, x in inputs.items()})
    except RuntimeError:  # As when the device has no memory left
        return
    dtypes = {value.dtype for step in graph.steps for value in step.results if value is not None}
    ulps = [torch.finfo(each).eps for each in dtypes if each.is_floating_point and each.itemsize > 1]
    share = max(REPEATED_ULPS * max(ulps, default=0), LEAST_DIFFERENCE)
    for number, pair in enumerate(zip(made, again)):
        if pair[0].element_size() > 1 and torch.equal(*pair):
            continue
        a, b = (x.cpu().to(torch.complex128 if x.is_complex() else torch.float64) for x in pair)
        a, b = a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)
        if a.shape != b.shape or (a - b).norm() > share * a.norm():
            raise TraceError(
                f"output {number} of the reference {graph.name} does not come from its PyTorch operators "
                "alone. It may call an extension, assign to `.data`, or leave part of a `torch.empty` "
                "unwritten. Write it with PyTorch's operators alone"
            )


def _working_copies(
    tracer: Tracer, inputs: dict[str, torch.Tensor], argument_count: int, gradients: bool
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """The tensors to differentiate by, and those for the function. One given twice has one gradient."""
    wrt, given, roots = {}, {}, {}
    for number, (name, tensor) in enumerate(inputs.items()):
        is_weight = number >= argument_count
        if gradients and tensor.requires_grad and id(tensor) not in roots:
            wrt[name] = roots[id(tensor)] = tensor if is_weight else tensor.detach().requires_grad_()
        if is_weight:
            tracer.tape.add_input(name, tensor)
            given[name] = tensor
        else:
            given[name] = tracer.own(name, roots.get(id(tensor), tensor.detach()).clone())
    return wrt, given


def _differentiate(
    tracer: Tracer, results: list[torch.Tensor], wrt: list[torch.Tensor]
) -> tuple[list[torch.Tensor], list[Value]]:
    """Adds the backward pass to the tape. Returns its upstream gradients, and its results."""
    flowing = {number: result for number, result in enumerate(results) if result.requires_grad and wrt}
    if not flowing:
        return [], []
    seeds = [tracer.own(f"grad_output_{n}", torch.ones_like(result)) for n, result in flowing.items()]
    with without_autocast(), _without_hooks(wrt), tracer:
        # A tensor that the function closes over may have a history, which the run still needs.
        found = torch.autograd.grad(list(flowing.values()), wrt, seeds, retain_graph=True, allow_unused=True)
        slopes = [x.new_zeros(x.shape) if slope is None else slope for slope, x in zip(found, wrt)]
    return seeds, [tracer.tape.value(slope) for slope in slopes]
