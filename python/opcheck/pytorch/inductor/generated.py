"""Reads a graph that Inductor has compiled: its generated kernels, and the graph that it made them from.

It uses only what Inductor keeps with the compiled graph, in its caches too. So nothing is compiled again,
and it does not matter when or by whom the graph was compiled.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..flex_reference import REFERENCES as FLEX_OPERATORS
from ..graph import Graph, Value
from ..tracing import TraceError
from .abstract import trace_abstractly
from .program import Program

FILE = "<Inductor's graph>"
KERNEL = re.compile(r"^(\w+) = async_compile\.(?!wait)", re.MULTILINE)
PARAMETERS = re.compile(
    r'^\s*(?:extern "C"\s+)?void\s+kernel\(([^)]*)\)|^def \w+\(([^)]*_ptr[^)]*)\):', re.MULTILINE
)
PLACE = re.compile(r"^\s*#.*?File: (.*?):(\d+) in (.*?), code: (.*)")
CONSTANT = re.compile(r'^\s*\w+: "(\w+)\[([\d, ]*)\].*" = self\.(\w+)$')
IN_PLACE_LIST = re.compile(r"= (torch\.ops\.aten\._foreach_\w+_\.\w+)\(")
# Inductor defines these operators of its own in PyTorch's.
OWN_POOL = re.compile(r"(torch\.ops\.prims\._low_memory_max_pool\w+\.default)\(")
FLEX = re.compile(r"torch\.ops\.higher_order\.(flex_attention\w*)\(")
# What the Triton templates of flex_attention write beside their result. The gradient's reads the logsumexp.
FLEX_RESULTS = {"arg_LSE", "arg_MAX", "arg_M", "arg_L", "arg_DQ", "arg_DV"}
NAMES = {
    **{f"plain_{name}": reference for name, reference in FLEX_OPERATORS.items()},
    **{f"math_{name}": getattr(math, name) for name in dir(math)},
    **{"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan, "math": math},
    **{"operator": operator, "_operator": operator},
}


class Role(NamedTuple):
    is_read: bool
    is_written: bool


def _role(parameter: str, parameters: str) -> Role:
    """Of a parameter of C++, such as `const float* in_ptr0`, or of Triton, such as `out_ptr1`."""
    name = re.findall(r"\w+", parameter.replace("tl.constexpr", ""))[-1]
    if name.startswith(("ws_ptr", "sem_ptr")):  # Workspaces
        return Role(False, False)
    if name in FLEX_RESULTS and not (name == "arg_LSE" and "arg_DQ" in parameters):
        return Role(False, True)
    is_written = "out_ptr" in name or ("*" in parameter and "const" not in parameter)
    return Role(not is_written or name.startswith("in_out_ptr"), is_written)


def kernels_of(source: str) -> dict[str, list[Role]]:
    """What each generated kernel does with each of its arguments."""
    pieces = KERNEL.split(source)
    kernels = {}
    for name, definition in zip(pieces[1::2], pieces[2::2]):
        if (found := PARAMETERS.search(definition)) is None:
            raise TraceError(f"{name} is neither a C++ nor a Triton kernel")
        parameters = found[1] or found[2] or ""
        kernels[name] = [_role(each, parameters) for each in parameters.split(",") if each.strip()]
    return kernels


def launches_in(source: str) -> list[str]:
    """The names of the generated kernels, once for each place that launches one."""
    names = set(KERNEL.findall(source))
    return [name for name in re.findall(r"^ +(\w+)(?:\.run)?\(", source, re.MULTILINE) if name in names]


def globals_of(compiled: Any) -> dict[str, Any]:
    """Those of the generated Python, which launches each kernel by its name."""
    function = getattr(getattr(compiled, "compiled_fn_runner", None), "call", compiled.current_callable)
    # Inductor may wrap that function in one that aligns its inputs.
    for each in (function, *(cell.cell_contents for cell in getattr(function, "__closure__", None) or ())):
        if "call" in (members := getattr(each, "__globals__", {})):
            return members
    raise TraceError("its generated Python was not found")


class Lowered(NamedTuple):
    """The graph after Inductor's rewrites. Its last outputs are the inputs that it changes."""

    graph: Graph
    arguments: dict[int, Value]  # By their place among the arguments
    constants: dict[Value, torch.Tensor | None]  # None if Inductor did not keep it
    changed: list[int]


def lowered_graph(compiled: Any, args: Sequence[Any], program: Program) -> Lowered:
    text = getattr(compiled, "inductor_post_grad_graph_str", None)
    if not text:
        raise TraceError(f"PyTorch {torch.__version__} does not keep the graph that they were made from")
    lines = textwrap.dedent(text[text.index("    def forward(") :]).splitlines()
    sources = _sources(lines, program)
    constants = _constants(compiled, lines, sources, program)
    namespace = {**NAMES, "in_place": _in_place}
    lines = [IN_PLACE_LIST.sub(r"= in_place(\1, ", OWN_POOL.sub(r"\1.impl_aten(", line)) for line in lines]
    forward_text, *inner = ast.parse(FLEX.sub(r"plain_\1(", "\n".join(lines))).body
    # The graphs that it holds, such as a score function, follow as classes.
    classes = [each for each in inner if isinstance(each, ast.ClassDef)]
    exec(compile(ast.Module([forward_text, *classes], []), FILE, "exec"), namespace)

    def forward(*given: Any) -> Any:
        holder = type("Constants", (), dict(zip(constants, given[len(args) :])))
        for each in classes:
            setattr(holder, each.name, functools.partial(namespace[each.name].forward, holder))
        return namespace["forward"](holder, *given[: len(args)])

    def source() -> dict[str, Any] | None:
        frame: Any = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename != FILE:
            frame = frame.f_back
        return None if frame is None else sources[int(frame.f_lineno) - 1]

    given = [*args, *(stand_in for stand_in, _ in constants.values())]
    traced = trace_abstractly(forward, given, "the graph that Inductor lowered", source, gradients=False)
    values = {int(name.split("_")[1]): value for name, value in traced.graph.inputs.items()}
    return Lowered(
        traced.graph,
        {place: value for place, value in values.items() if place < len(args)},
        {values[len(args) + number]: tensor for number, (_, tensor) in enumerate(constants.values())},
        [int(name.split("_")[1]) for name in traced.changed],
    )


def _in_place(function: Any, tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    """Inductor's graph takes the results of such a call from what it returns, although that is None."""
    function(tensors, *args, **kwargs)
    return tensors


def _sources(lines: list[str], program: Program) -> list[dict[str, Any] | None]:
    """For each line of the printed graph, the user's line that a comment above it names."""
    sources, source = [], None
    for line in lines:
        if place := PLACE.match(line):
            source = program.line(place[1], int(place[2]), place[3], place[4].strip())
        elif line.lstrip().startswith("# No stacktrace"):
            source = None
        sources.append(source)
    return sources


def _constants(
    compiled: Any, lines: list[str], sources: list[dict[str, Any] | None], program: Program
) -> dict[str, tuple[torch.Tensor, torch.Tensor | None]]:
    """By name: a tensor of the constant's form, and the constant."""
    from torch.utils._dtype_abbrs import dtype_abbrs

    dtypes = {short: dtype for dtype, short in dtype_abbrs.items()}
    members = globals_of(compiled)
    device = next((each for each in compiled.device_types if each != "cpu"), "cpu")
    constants = {}
    for line, source in zip(lines, sources):
        if found := CONSTANT.match(line):
            shape = [int(extent) for extent in re.findall(r"\d+", found[2])]
            with torch._C._DisableTorchDispatch():
                place = "cpu" if "]cpu" in line else device
                stand_in = torch.empty((), dtype=dtypes[found[1]], device=place).expand(shape)
            tensor = members.get(found[3], program.constant(source, stand_in))
            constants[found[3]] = stand_in if tensor is None else tensor, tensor
    return constants
