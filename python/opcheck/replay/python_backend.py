"""The backend python:FILE: a user's own functions, each named after its operator."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from ..arrays import Array
from .adapter import Call, Declined, Unavailable
from .graph_calls import (
    callable_form,
    differentiated,
    in_buffers,
    in_usual_names,
    with_complex_inputs,
    without_places,
)
from .operands import NumpyOperands, Operands, TorchOperands

MODULE = "opcheck_kernels"


class PythonAdapter:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            imported = imports_of(ast.parse(file.read(), path))
        module = load(path)
        names = getattr(module, "__all__", None) or [name for name in vars(module) if name not in imported]
        self._functions: dict[str, Callable[..., Any]] = {
            name: callable_form(getattr(module, name))
            for name in names
            if not name.startswith("_") and callable(getattr(module, name))
        }
        self._differentiated = set()
        if getattr(module, "AUTOGRAD", False):
            forward = [name for name in self._functions if not name.endswith("_backward")]
            self._differentiated = {f"{name}_backward" for name in forward} - self._functions.keys()
        packages = set(imported.values())
        usual = "cuda" if "triton" in packages else "cpu" if "torch" in packages else "numpy"
        device = str(getattr(module, "DEVICE", usual))
        self._operands: Operands = NumpyOperands() if device == "numpy" else TorchOperands(device)
        if self._differentiated and device == "numpy":
            raise Unavailable('AUTOGRAD needs PyTorch\'s tensors. Set DEVICE = "cpu", or another device')
        self.operators: Collection[str] = self._functions.keys() | self._differentiated
        self.strided = not getattr(module, "CONTIGUOUS", False)
        self.version = self._operands.version

    def is_healthy(self) -> bool:
        return self._operands.is_healthy()

    def run(self, call: Call) -> tuple[Sequence[Array], str]:
        is_differentiated = call.op in self._differentiated
        function = self._functions[call.op.removesuffix("_backward") if is_differentiated else call.op]
        signature = inspect.signature(function)
        call, places = without_places(call)
        in_place = [] if call.op.endswith("_backward") else [n for x in places.values() for n in x.values()]
        call = in_usual_names(in_buffers(call, places) if in_place else call, signature)
        with self._operands.of(call) as wrap:
            tensors = {name: wrap(x) for name, x in call.inputs.items()}
            call = with_complex_inputs(call, tensors)
            if is_differentiated:
                forward = replace(call, defaults={*call.defaults, "wrt"})
                gradients = differentiated(
                    lambda given: invoke(function, signature, bind(signature, forward, gather(given))),
                    tensors,
                    call.attributes["wrt"].split(","),
                )
                return [
                    self._operands.unwrap(each) for each in gradients
                ], f"autograd through {call.op.removesuffix('_backward')}()"
            arguments = bind(signature, call, gather(tensors))
            count = (
                len(call.buffers) if "outs" in signature.parameters else int("out" in signature.parameters)
            )
            buffers = [wrap(buffer) for buffer in call.buffers[: len(call.buffers) if in_place else count]]
            if in_place:
                arguments.update({name: tensors[name] for name in ("out",) if name in tensors})
            elif buffers:
                arguments.update({"outs": buffers} if "outs" in signature.parameters else {"out": buffers[0]})
            returned = invoke(function, signature, arguments)
            if returned is NotImplemented:
                raise Declined(f"{call.op}() declined this call")
            if returned is None and not buffers:
                raise TypeError(f"{call.op}() returned nothing. Return the result, or fill a parameter `out`")
            if returned is None:
                returned = buffers
            items = list(returned) if isinstance(returned, (tuple, list)) else [returned]
            if in_place:
                items = [item for item in items if hasattr(item, "shape")]
                items += [buffers[number] for number in sorted(in_place) if number >= len(items)]
            results = [
                call.buffers[i]
                if i < len(buffers) and self._operands.is_same(result, buffers[i])
                else self._operands.unwrap(result)
                for i, result in enumerate(items)
            ]
        return results, f"{call.op}()"


def invoke(function: Callable[..., Any], signature: inspect.Signature, arguments: dict[str, Any]) -> Any:
    only_by_place = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_ONLY]
    by_place = [arguments.pop(p.name, p.default) for p in only_by_place]
    try:
        return function(*by_place, **arguments)
    except NotImplementedError as reason:
        raise Declined(str(reason)) from reason


def imports_of(tree: ast.AST) -> dict[str, str]:
    """The package behind each name that the file imports at its top level. None of those is a kernel."""
    names = {}
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                source = getattr(node, "module", None) or alias.name
                names[alias.asname or alias.name.partition(".")[0]] = source.partition(".")[0]
        elif not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.update(imports_of(node))
    return names


def load(path: str) -> ModuleType:
    """As a package, so that `from . import helper` reaches its neighbours and a plain import does not."""
    folder = os.path.dirname(path)
    spec = importlib.util.spec_from_file_location(MODULE, path, submodule_search_locations=[folder])
    if spec is None or spec.loader is None:
        raise Unavailable(f"{path} is not a Python file. Its name must end in .py")
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    sys.argv = [path]
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        if not any(os.path.exists(os.path.join(folder, f"{error.name}{end}")) for end in (".py", "")):
            raise
        raise Unavailable(
            f"the file's folder is not on the import path. Write `from . import {error.name}`"
        ) from error
    return module


def gather(tensors: dict[str, Any]) -> dict[str, Any]:
    """Makes one list of "tensors.0", "tensors.1" and so on."""
    gathered: dict[str, Any] = {}
    for key in sorted(tensors, key=lambda key: (len(key), key)):
        name, dot, _ = key.partition(".")
        if not dot:
            gathered[name] = tensors[key]
        elif isinstance(gathered.setdefault(name, []), list):
            gathered[name].append(tensors[key])
        else:  # "grad_output", then "grad_output.1"
            gathered[name] = [gathered[name], tensors[key]]
    return gathered


def bind(signature: inspect.Signature, call: Call, tensors: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the function names. One of another name, with no default, goes by its place."""
    values = {**call.attributes, **tensors}
    parameters = [p for p in signature.parameters.values() if p.name not in ("out", "outs")]
    taken: dict[str, str] = {}
    for place, parameter in enumerate(parameters):
        if parameter.name in values:
            taken[parameter.name] = parameter.name
        elif parameter.kind is parameter.VAR_KEYWORD:
            taken.update({name: name for name in values if name not in taken.values()})
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            if place >= len(call.parameters) or call.parameters[place] in signature.parameters:
                known = ", ".join(call.parameters)
                raise Declined(f"{call.op}() needs '{parameter.name}', but the operator has only ({known})")
            taken[parameter.name] = call.parameters[place]
    # A gradient need not read every tensor of the forward call.
    harmless = {*call.defaults, *taken.values(), *(tensors if call.op.endswith("_backward") else ())}
    harmless.update({"out"} & signature.parameters.keys())  # A captured launcher's, which a buffer replaces
    for name, value in values.items():
        if name not in harmless:
            given = f"a tensor '{name}'" if name in tensors else f"{name}={value!r}"
            raise Declined(f"this call has {given}, and {call.op}() has no parameter '{name}'")
    return {parameter: values[name] for parameter, name in taken.items()}


def open_adapter(argument: str) -> PythonAdapter:
    return PythonAdapter(argument)
