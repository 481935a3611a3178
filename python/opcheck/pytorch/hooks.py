"""Wraps the functions by which work and tensors leave PyTorch's dispatcher, while a capture runs."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .dynamo import CompiledFunctions
from .versions import INDUCTOR_GRAPHS

Run = Callable[[], Any]


class Launch(NamedTuple):
    """Work that does not pass through the dispatcher."""

    op: str
    cause: str
    arguments: dict[str, Any] | None  # None if it may write any tensor
    hides_work: Callable[[], bool] = lambda: True  # Asked once it has run
    library: str | None = None  # How the paths start of files that are not the user's
    detail: Callable[[], str | None] | None = (
        None  # Asked once it has run. None says that it is recorded after all
    )


class Listener(Protocol):
    called_kernels: set[str]

    def handle_kernel(self, call: Any, run: Run) -> Any:
        """Runs a kernel that has a reference."""

    def handle_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run) -> Any:
        """Runs an autograd.Function."""

    def handle_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run) -> Any:
        """Runs an operator, before autograd has seen the call."""

    def handle_dynamo_graph(self, graph: Any, args: tuple[Any, ...], run: Run) -> Any:
        """Runs what a backend of torch.compile has made of a graph."""

    def handle_inductor_graph(self, graph: Any, args: list[Any], launch: Launch, run: Run) -> Any:
        """Runs a graph that Inductor has compiled. `launch` stands for it if its kernels stay hidden."""

    def handle_launch(self, launch: Launch, run: Run) -> Any:
        """Runs the work, and returns its result."""

    def handle_export(self, tensor: torch.Tensor) -> None:
        """Hears that other code was given the tensor's memory."""

    def handle_import(self, tensor: torch.Tensor) -> None:
        """Hears that a tensor was made of other code's memory."""


def _export(listener: Listener, run: Run, tensor: torch.Tensor, *_: Any, **__: Any) -> Any:
    result = run()
    listener.handle_export(tensor)
    return result


def _import(listener: Listener, run: Run, *_: Any, **__: Any) -> Any:
    result = run()
    listener.handle_import(result)
    return result


def _inductor(listener: Listener, run: Run, graph: Any, inputs: Any) -> Any:
    cause = "torch.compile generated this graph's kernels"
    hides_work = functools.partial(_defines_kernels, getattr(graph, "source_code", ""))
    launch = Launch("compiled::inductor", cause, {"inputs": inputs}, hides_work)
    return listener.handle_inductor_graph(graph, inputs, launch, run)


def _dynamo(graph: Any, listener: Listener, run: Run, /, *args: Any) -> Any:
    return listener.handle_dynamo_graph(graph, args, run)


def _function(listener: Listener, run: Run, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return listener.handle_function(function, args, kwargs, run)


def _operator(listener: Listener, run: Run, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return listener.handle_operator(operator, args, kwargs, run)


@functools.cache
def _defines_kernels(source: str) -> bool:
    """A graph of library calls alone, such as one product, is recorded whole."""
    return "def call(" not in source or bool(re.search(r"async_compile\.(?!wait)|CodeCache", source))


def _ahead_of_time(listener: Listener, run: Run, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    cause = "AOTInductor generated this graph's kernels"
    return listener.handle_launch(Launch("compiled::aot_inductor", cause, {"inputs": args, **kwargs}), run)


def _torchscript(listener: Listener, run: Run, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    cause = "TorchScript fused some of this function's operators"
    launch = Launch(f"compiled::{function.name}", cause, {"inputs": args, **kwargs}, _ran_fusions)
    return listener.handle_launch(launch, run)


def _ran_fusions() -> bool:
    try:
        graph = str(torch.jit.last_executed_optimized_graph())  # type: ignore[attr-defined,unused-ignore]
    except RuntimeError:  # The graph was for one run only, as those that profile are
        return False
    return bool(re.search(r"prim::\w*(TensorExpr\w*|Fusion)Group", graph))


def _cuda_graph(listener: Listener, run: Run, *_: Any) -> Any:
    cause = "a CUDA graph replays its kernels outside PyTorch's dispatcher"
    return listener.handle_launch(Launch("compiled::cuda_graph", cause, None), run)


def _triton(listener: Listener, run: Run, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("warmup"):  # It only compiles
        return run()
    names = [*getattr(kernel, "arg_names", ()), *(f"argument{number}" for number in range(len(args)))]
    while hasattr(kernel, "fn"):  # An autotuner holds a JITFunction, which holds the Python function
        kernel = kernel.fn
    cause = "this Triton kernel was launched outside PyTorch's dispatcher"
    file = getattr(sys.modules.get("triton"), "__file__", None)
    arguments = {**dict(zip(names, args)), **kwargs}
    name = getattr(kernel, "__name__", type(kernel).__name__)
    launch = Launch(f"triton::{name}", cause, arguments, library=file and os.path.dirname(file) + os.sep)
    return listener.handle_launch(launch, run)


# By module and path within it. A module's functions are wrapped once something has imported it.
HANDLERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch", "Tensor.numpy"): _export,
    ("torch", "Tensor.tolist"): _export,
    ("torch", "Tensor.__reduce_ex__"): _export,  # As torch.save calls it
    ("torch", "Tensor.data_ptr"): _export,
    ("torch", "Tensor.__dlpack__"): _export,
    ("torch", "_C._from_dlpack"): _import,
    ("torch.utils", "dlpack._from_dlpack"): _import,  # As in PyTorch 2.1
    ("torch", "ScriptFunction.__call__"): _torchscript,
    ("torch", "ScriptMethod.__call__"): _torchscript,
    ("torch.cuda", "CUDAGraph.replay"): _cuda_graph,
    (INDUCTOR_GRAPHS, "CompiledFxGraph.__call__"): _inductor,
    # Function.apply calls this one, so it is also reached through an alias that was made before the capture.
    ("torch.autograd.function", "_SingleLevelFunction.apply"): _function,
    ("torch.export.pt2_archive._package", "AOTICompiledModel.__call__"): _ahead_of_time,
    ("triton.runtime.jit", "JITFunction.run"): _triton,
    ("triton.runtime.autotuner", "Autotuner.run"): _triton,
    ("triton.runtime.autotuner", "Heuristics.run"): _triton,
    ("triton.runtime.interpreter", "InterpretedFunction.run"): _triton,
}

# These slow every call of torch.ops, so they wait for an operator to get a reference.
OPERATOR_HANDLERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch._ops", "OpOverload.__call__"): _operator,
    ("torch._ops", "OpOverloadPacket.__call__"): _operator,
}


class Hooks:
    def __init__(self) -> None:
        self._handlers = dict(HANDLERS)
        self._listeners: list[Listener] = []
        self._originals: dict[tuple[Any, str], Any] = {}  # By owner and name. None if it was inherited
        self._modules = 0

    def add(self, listener: Listener) -> None:
        # A first compiled call would import this and run its graph, with no operator between the two.
        importlib.import_module(INDUCTOR_GRAPHS)
        if not self._listeners:
            self._compiled = CompiledFunctions(
                lambda f, graph: self._hidden(f, functools.partial(_dynamo, graph))
            )
        self._listeners.append(listener)
        self.follow_imports()

    def remove(self, listener: Listener) -> None:
        self._listeners.remove(listener)
        if self._listeners:
            return
        self._compiled.restore()
        for (owner, name), original in self._originals.items():
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        self._originals.clear()
        self._modules = 0

    def extend(self, handlers: dict[tuple[str, str], Callable[..., Any]]) -> None:
        self._handlers.update(handlers)
        self._modules = 0
        if self._listeners:
            self.follow_imports()

    def follow_imports(self) -> None:
        if len(sys.modules) == self._modules:
            return
        self._modules = len(sys.modules)
        for (module, path), handler in self._handlers.items():
            holder, name = path.split(".")
            owner = getattr(sys.modules.get(module), holder, None)
            if owner is not None and hasattr(owner, name) and (owner, name) not in self._originals:
                self._originals[owner, name] = vars(owner).get(name)
                setattr(owner, name, self._wrapped(owner, name, handler))

    def listening(self) -> list[Listener]:
        """The captures that would see an operator here: none within a kernel, or on another thread."""
        if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            return []
        modes: list[Any] = _get_current_dispatch_mode_stack()
        return [listener for listener in self._listeners if listener in modes]

    def around(self, original: Callable[..., Any], handler: Callable[..., Any]) -> Any:
        """A wrapper for the user's own code. Dynamo sees nothing of it, and all that it saw of that code."""
        set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            callback = set_eval_frame(None)

            def unwrapped() -> Any:
                set_eval_frame(callback)
                try:
                    return original(*args, **kwargs)
                finally:
                    set_eval_frame(None)

            try:
                run: Run = unwrapped
                for listener in self.listening():
                    run = functools.partial(handler, listener, run, *args, **kwargs)
                return run()
            finally:
                set_eval_frame(callback)

        importlib.import_module("torch._dynamo.eval_frame").skip_code(wrapper.__code__)
        return wrapper

    def _wrapped(self, owner: Any, name: str, handler: Callable[..., Any]) -> Any:
        if handler is _function:
            return classmethod(self.around(vars(torch._C._FunctionBase)[name], handler))
        return (self.around if handler is _operator else self._hidden)(getattr(owner, name), handler)

    def _hidden(self, original: Any, handler: Callable[..., Any]) -> Any:
        """A wrapper within which Dynamo compiles nothing."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            run: Run = functools.partial(original, *args, **kwargs)
            for listener in self.listening():
                run = functools.partial(handler, listener, run, *args, **kwargs)
            return run()

        return functools.wraps(original)(torch.compiler.disable(wrapper))


hooks = Hooks()
