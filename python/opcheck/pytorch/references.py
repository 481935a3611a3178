"""Which kernels have a reference."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.nn import Module

from .hooks import OPERATOR_HANDLERS, hooks
from .tracing import name_of, parameter_names
from .wrapping import watch, wrapper_of

Kernel = TypeVar("Kernel")


class Reference(NamedTuple):
    formula: Callable[..., Any] | str
    attributes: dict[str, Any]


class Invocation(NamedTuple):
    """A call of a kernel, with its reference if it has one."""

    op: str
    reference: Reference | None
    names: list[str]  # Those of `args`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: Module | None = None  # The one whose method was called


def _is_kind(kernel: Any, kind: type) -> bool:
    return isinstance(kernel, type) and issubclass(kernel, kind)


def _operator_name(kernel: Any) -> str | None:
    """As in vendor::fused. A reference serves every overload."""
    kernel = getattr(kernel, "_opoverload", kernel)  # What torch.library.custom_op returns has this
    kernel = kernel.overloadpacket if isinstance(kernel, torch._ops.OpOverload) else kernel
    return str(kernel._qualified_op_name) if isinstance(kernel, torch._ops.OpOverloadPacket) else None


class References:
    def __init__(self) -> None:
        self._references: dict[Any, Reference] = {}  # By kernel or, for an operator, by name
        self._awaited: dict[str, Reference] = {}  # By the name of what may not exist yet
        self._named: set[str] = set()  # What was given by name, where a misspelling is likely
        self._names: dict[Any, str] = {}  # Of the kernels that were given by name
        self._watched: dict[Any, Any] = {}  # The kernel behind each thing whose calls are noticed

    def assign(self, kernel: Any, reference: Reference | None) -> Any:
        if isinstance(kernel, str):
            (self._named.discard if reference is None else self._named.add)(kernel)
        if isinstance(kernel, str) and "::" not in kernel:
            self._awaited.pop(kernel, None)
            for found in [each for each, name in self._names.items() if name == kernel]:
                self._references.pop(found, None)
            if reference is not None:
                self._awaited[kernel] = reference
                self.find_awaited()
            return kernel
        key = self._key(kernel)
        if reference is None:
            self._references.pop(key, None)
            return kernel
        self._references[key] = reference
        if isinstance(key, str):
            self._names[key] = key
            hooks.extend(OPERATOR_HANDLERS)
        elif isinstance(kernel, Module) and "forward" in vars(
            kernel
        ):  # As libraries that patch models leave it
            if kernel not in self._watched:
                self._watch_own_forward(kernel)
        elif isinstance(kernel, Module) or _is_kind(kernel, Module):
            if (kind := kernel if isinstance(kernel, type) else type(kernel)) not in self._watched:
                self._watch_forward(kind)
        elif kernel not in self._watched and not _is_kind(kernel, torch.autograd.Function):
            return self._watch_callable(kernel)
        return kernel

    def find_awaited(self) -> None:
        """A script defines and imports its kernels as it runs."""
        for name in list(self._awaited):
            if (kernel := _find(name)) is not None:
                self._names[self._key(kernel)] = name
                self.assign(kernel, self._awaited.pop(name))

    def uncalled(self, called: set[str]) -> list[str]:
        return sorted(self._named - called)

    def of_function(self, function: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation:
        """Of an autograd.Function. Its class may be local, so its bare name finds it too."""
        name = function.__name__
        reference = self._references.get(function) or self._awaited.get(name)
        self._note(function, name)
        names = parameter_names(function.forward, len(args) + 1)  # type: ignore[attr-defined]
        takes_context = function.setup_context is torch.autograd.Function.setup_context  # type: ignore[attr-defined]
        names = names[1:] if takes_context else names[:-1]
        return Invocation(f"function::{name}", reference, names, args, kwargs)

    def of_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation | None:
        name = _operator_name(operator)
        if name is None or name not in self._references:
            return None
        self._note(name, name)
        if isinstance(operator, torch._ops.OpOverloadPacket):
            operator = getattr(operator, operator.overloads()[0])
        names = [argument.name for argument in operator._schema.arguments]
        names += [f"input_{number}" for number in range(len(names), len(args))]
        return Invocation(name, self._references[name], names[: len(args)], args, kwargs)

    def function_of(self, operator: Any) -> Callable[..., Any] | None:
        """An operator's reference, if that is a function."""
        formula, attributes = self._references.get(_operator_name(operator), ("", {}))
        return None if isinstance(formula, str) else functools.partial(formula, **attributes)

    def _note(self, key: Any, name: str) -> None:
        for listener in hooks.listening():
            listener.called_kernels.update((name, self._names.get(key, name)))

    def _key(self, kernel: Any) -> Any:
        return _operator_name(kernel) or self._watched.get(kernel, kernel)

    def _watch_forward(self, kind: Any) -> None:
        """Hooks would turn off fused fast paths, and would run before a sharded module has its weights."""
        forward = kind.forward

        def invocation(module: Module, /, *args: Any, **kwargs: Any) -> Invocation | None:
            key = next((each for each in (module, kind) if each in self._references), None)
            # A subclass with a forward of its own computes something else.
            if key is None or type(module).forward is not kind.forward:
                return None
            self._note(key, kind.__name__)
            names = parameter_names(forward, len(args) + 1)[1:]
            return Invocation(f"module::{kind.__name__}", self._references[key], names, args, kwargs, module)

        kind.forward = wrapper_of(forward, invocation)
        self._watched[kind] = kind

    def _watch_own_forward(self, module: Any) -> None:
        forward, name = module.forward, type(module).__name__

        def invocation(*args: Any, **kwargs: Any) -> Invocation | None:
            if module not in self._references:
                return None
            self._note(module, name)
            names = parameter_names(forward, len(args))
            return Invocation(f"module::{name}", self._references[module], names, args, kwargs, module)

        module.forward = wrapper_of(forward, invocation)
        self._watched[module] = module

    def _watch_callable(self, kernel: Any) -> Any:
        def invocation(*args: Any, **kwargs: Any) -> Invocation | None:
            if kernel not in self._references:
                return None
            name = re.sub(r"\W", "", name_of(kernel))
            self._note(kernel, name)
            names = parameter_names(kernel, len(args))
            return Invocation(f"function::{name}", self._references[kernel], names, args, kwargs)

        watched = watch(kernel, invocation)
        self._watched[watched] = kernel
        return watched


def _find(name: str) -> Any:
    """What has this dotted name among the loaded modules or in the script. It imports nothing."""
    parts = name.split(".")
    for count in range(len(parts) - 1, -1, -1):
        found: Any = sys.modules.get(".".join(parts[:count]) or "__main__")
        for part in parts[count:]:
            found = getattr(found, "__dict__", {}).get(part)
        if callable(found := getattr(found, "__func__", found)):
            return found
    return None


references = References()


def set_reference(kernel: Kernel, reference: Callable[..., Any] | str | None, **attributes: Any) -> Kernel:
    """Has captures record each call of the kernel as one, to be checked against the reference.

    The kernel is a torch.library operator, an autograd.Function, a module or its class, a plain callable, or
    the name of one. The reference is a PyTorch function of the same arguments, or an operator's name. None
    removes it. It returns the kernel, or a wrapper if that is no Python function. See docs/references.md.
    """
    if not (callable(kernel) or isinstance(kernel, str)):
        raise TypeError(f"the kernel must be callable or a name, not {type(kernel).__name__}")
    if not (reference is None or callable(reference) or isinstance(reference, str)):
        raise TypeError(
            f"the reference must be a function or an operator's name, not {type(reference).__name__}"
        )
    is_apply = getattr(kernel, "__name__", "") == "apply"
    if is_apply and _is_kind(owner := getattr(kernel, "__self__", None), torch.autograd.Function):
        set_reference(owner, reference, **attributes)
        return kernel
    if hasattr(kernel, "run") and hasattr(kernel, "arg_names"):
        raise TypeError("a Triton kernel takes pointers. Give the reference to the function that launches it")
    wrapped: Kernel = references.assign(
        kernel, None if reference is None else Reference(reference, attributes)
    )
    return wrapped


def set_from_option(text: str) -> None:
    """Takes KERNEL=FILE.py:FUNCTION, KERNEL=MODULE:FUNCTION or KERNEL=OPERATOR. (a=1, b=2) may follow."""
    parts = re.fullmatch(r"\s*([\w.:]+)\s*=\s*(?:(.+):)?([\w.]+)\s*(\(.*\))?\s*", text)
    if parts is None:
        raise ValueError(f"--reference '{text}' must be as in Fused=references.py:fused, or Fused=rms_norm")
    kernel, place, name, keywords = parts.groups()
    try:
        call: Any = ast.parse(f"f{keywords or '()'}", mode="eval").body
        attributes = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        if call.args or None in attributes:
            raise ValueError
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"--reference: {keywords} must give constants by name, as in (eps=1e-6)") from None
    if place is None and name.endswith(".py"):
        raise ValueError(f"--reference: name a function of {name}, as in {name}:fused")
    formula = name if place is None else _imported(place, name)
    set_reference(kernel if "::" in kernel else kernel.replace(":", "."), formula, **attributes)


def _imported(place: str, name: str) -> Any:
    try:
        if place.endswith(".py"):
            spec: Any = importlib.util.spec_from_file_location("opcheck_references", os.path.abspath(place))
            found = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(found)
        else:
            found = importlib.import_module(place)
    except (ImportError, OSError, SyntaxError) as error:
        raise ValueError(f"--reference: cannot load {place}: {error}") from error
    function: Any = found
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise ValueError(f"--reference: {place} has no function '{name}'")
    return function
