"""The record of a call whose operator is given by its name."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dump import encoded
from .engine import engine
from .frameworks import DTYPE_OF_NAME, is_array
from .index import Index

ONNX_OPSETS = {"onnx": 24, "com.microsoft": 1}  # Unless the keyword `opset` says otherwise
DISPATCHER_NAME = re.compile(r"(?:torch\.ops\.)?(aten|npu)(?:::|\.)(\w+)(?:\.(\w+))?")


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return encoded(value)
    if isinstance(value, (list, tuple)):
        return [_attribute(name, item) for item in value]
    spelled = getattr(value, "__name__", str(value)).removeprefix("torch.")
    if spelled not in DTYPE_OF_NAME:
        raise TypeError(
            f"{name}: {value!r} is not an array, a number, a string, a dtype or a list of numbers"
        )
    return DTYPE_OF_NAME[spelled]


def _holds_arrays(value: Any) -> bool:
    return any(map(is_array, value)) if isinstance(value, (list, tuple)) else is_array(value)


def _record(op: str, arguments: Mapping[str, Any], index: Index) -> dict[str, Any]:
    inputs, attributes = {}, {}
    for name, value in arguments.items():
        if not _holds_arrays(value):
            attributes[name] = _attribute(name, value)
            continue
        items = (
            {f"{name}.{n}": each for n, each in enumerate(value)} if not is_array(value) else {name: value}
        )
        inputs.update({key: index.tensor(each, key) for key, each in items.items() if each is not None})
    return {"op": op, "inputs": inputs, "attributes": attributes}


@functools.cache
def _schemas(name: str) -> list[Any]:
    """The overloads that a name such as aten::add or aten.add.Tensor may mean, if PyTorch is there to ask."""
    parts = DISPATCHER_NAME.fullmatch(name)
    if parts is None or importlib.util.find_spec("torch") is None:
        return []
    import torch

    from ..pytorch.schemas import schema_of

    packet = getattr(getattr(torch.ops, parts[1]), parts[2], None)
    names = [each for each in (packet.overloads() if packet else []) if parts[3] in (None, each)]
    return [schema_of(getattr(packet, each)) for each in sorted(names, key=lambda each: each != "default")]


def _bound(schema: Any, inputs: list[Any], keywords: Mapping[str, Any]) -> dict[str, Any] | None:
    """Every argument by name, with the inputs as the tensors. None if they do not fit this overload."""
    parameters = schema.operator._schema.arguments
    arguments, left = dict(keywords), list(inputs)
    for parameter in parameters:
        kind = str(parameter.type)
        if left and "Tensor" in kind and parameter.name not in arguments:
            takes_rest = kind.startswith("List") and not isinstance(left[0], (list, tuple))
            arguments[parameter.name], left = (left, []) if takes_rest else (left[0], left[1:])
    lacking = [each for each in parameters if each.name not in arguments and not each.has_default_value()]
    if left or set(arguments) - set(schema.defaults) or any("Optional" not in str(p.type) for p in lacking):
        return None
    from ..pytorch.schemas import split

    defaults = {name: value for name, value in schema.defaults.items() if name not in arguments}
    return {**split(defaults)[1], **arguments}


@functools.cache
def _unknown(name: str) -> str | None:
    """Why `--op` would not take this as the name of one operator."""
    try:
        engine().require_operator(name)
    except ValueError as error:
        return str(error).partition(", and --include")[0]
    return None


def named_call(name: str, inputs: list[Any], keywords: Mapping[str, Any], index: Index) -> dict[str, Any]:
    for position, value in enumerate(inputs):
        if value is not None and not _holds_arrays(value):
            raise TypeError(f"{name}: input {position}, {value!r}, is not an array. Give it by its keyword")
    given = {position: value for position, value in enumerate(inputs) if value is not None}
    if (domain := name.partition("::")[0]) in ONNX_OPSETS:
        arguments = {**{str(position): value for position, value in given.items()}, **keywords}
        return {"opset": arguments.pop("opset", ONNX_OPSETS[domain]), **_record(name, arguments, index)}
    schemas = _schemas(name) or (_schemas(f"aten::{name}") if _unknown(name) else [])
    for schema in schemas:
        if (bound := _bound(schema, inputs, keywords)) is not None:
            return _record(schema.op, bound, index)
    if schemas:
        forms = "".join(f"\n  {schema.operator._schema}" for schema in schemas)
        raise TypeError(f"{name}: the inputs and keywords fit none of its forms:{forms}")
    if reason := _unknown(name):
        raise ValueError(f"{reason}. For any other kernel, pass a PyTorch function in place of the name")
    arguments = {**{f"input_{position}": value for position, value in given.items()}, **keywords}
    return _record(f"plain::{name}", {k: v for k, v in arguments.items() if v is not None}, index)
