"""Lets the backend python:FILE run the kernels that a capture has recorded with their references."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .adapter import Call, Declined


def callable_form(kernel: Any) -> Any:
    """An autograd.Function takes its forward's arguments, by place. Anything else stays as it is."""
    torch = sys.modules.get("torch")
    kind = getattr(kernel, "__self__", kernel)  # Its `apply` has this
    if torch is None or not (isinstance(kind, type) and issubclass(kind, torch.autograd.Function)):
        return kernel
    function: Any = kind
    parameters = list(inspect.signature(function.forward).parameters.values())
    takes_context = function.setup_context is torch.autograd.Function.setup_context

    def apply(*args: Any) -> Any:
        return function.apply(*args)

    by_place = [p.replace(kind=p.POSITIONAL_ONLY) for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    apply.__signature__ = inspect.Signature(by_place[takes_context:])  # type: ignore[attr-defined]
    return apply


def in_usual_names(call: Call, signature: inspect.Signature) -> Call:
    """A graph's input is named as in `grad_output_1`, and an operator's as in `grad_output.1`."""

    def usual(name: str) -> str:
        parts = re.fullmatch(r"(\w+)_(\d+)", name)
        if parts is None or name in signature.parameters:
            return name
        if parts[1] == "grad_output":
            return "grad_output" if parts[2] == "0" else f"grad_output.{parts[2]}"
        return f"{parts[1]}.{parts[2]}" if parts[1] in signature.parameters else name

    call = replace(call, inputs={usual(name): array for name, array in call.inputs.items()})
    if "gradients" not in call.attributes:
        return call
    attributes = dict(call.attributes)
    attributes["wrt"] = ",".join(map(usual, attributes.pop("gradients").split(",")))
    return replace(call, attributes=attributes, defaults={*call.defaults, "wrt"})


def without_places(call: Call) -> tuple[Call, dict[str, dict[str, int]]]:
    """Takes out the attributes that say which inputs are results too, with the number of each result."""
    attributes, places = dict(call.attributes), {}
    for kind in ("updated_inputs", "filled_inputs"):
        pairs = re.findall(r"(\w+)=(\d+)", str(attributes.pop(kind, "")))
        places[kind] = {name: int(number) for name, number in pairs}
    return replace(call, attributes=attributes), places


def in_buffers(call: Call, places: dict[str, dict[str, int]]) -> Call:
    """A kernel must leave the inputs' memory alone, so it gets a result's buffer for each that it changes."""
    inputs = dict(call.inputs)
    for kind, numbers in places.items():
        for name, number in numbers.items():
            inputs[name] = call.buffers[number]
            if kind == "updated_inputs":
                inputs[name].data[...] = call.inputs[name].data
    return replace(call, inputs=inputs)


def with_complex_inputs(call: Call, tensors: dict[str, Any]) -> Call:
    """Joins the parts of the tensors that were complex in the capture."""
    attributes = dict(call.attributes)
    for name in filter(None, str(attributes.pop("complex_inputs", "")).split(",")):
        tensors[name] = tensors[name][..., 0] + 1j * tensors[name][..., 1]
    return replace(call, attributes=attributes)


def differentiated(
    forward: Callable[[dict[str, Any]], Any], tensors: dict[str, Any], wrt: list[str]
) -> list[Any]:
    """The gradients that autograd finds through a function of the tensors."""
    import torch

    names = [name for name in tensors if name.partition(".")[0] == "grad_output"]
    upstream = {int(name.partition(".")[2] or 0): tensors.pop(name) for name in names}
    leaves = [tensors[name].requires_grad_() for name in wrt]
    # A kernel may overwrite its operands and its upstream gradients, as it may in a model.
    returned = forward({name: tensor.clone() for name, tensor in tensors.items()})
    items = returned if isinstance(returned, (tuple, list)) else [returned]
    results = [item for item in items if isinstance(item, torch.Tensor)]
    flowing = [number for number in upstream if number < len(results) and results[number].requires_grad]
    if not flowing:
        raise Declined("its results have no gradient function")
    found = torch.autograd.grad(
        [results[n] for n in flowing], leaves, [upstream[n].clone() for n in flowing], allow_unused=True
    )
    return [torch.zeros_like(leaf) if slope is None else slope for slope, leaf in zip(found, leaves)]
