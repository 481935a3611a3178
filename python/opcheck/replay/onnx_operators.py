"""The ONNX node for each operator: elementwise functions, reductions, indexing and layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from .adapter import Call
from .frameworks import listed
from .onnx_layers import LAYERS
from .onnx_node import (
    DTYPE_NAMES,
    ELEMENT_TYPES,
    Builder,
    Constant,
    Node,
    Operands,
    integers,
    is_float,
    require,
)


def _unary(kind: str, **attributes: str) -> Builder:
    """`attributes` gives our name for each of ONNX's."""
    return lambda a: Node(kind, [a.tensor()], {key: a.real(a[name]) for key, name in attributes.items()})


def _gelu(a: Operands) -> Node:
    if a["approximate"] in ("quick", "sigmoid"):
        return _gated(a, 1.702)
    return Node(
        "Gelu", [a.tensor()], {"approximate": "tanh" if a["approximate"] == "tanh" else "none"}, opset=20
    )


def _gated(a: Operands, alpha: float = 1) -> Node:
    """x·sigmoid(alpha·x), into which ONNX Runtime fuses a model's SiLU too."""
    return Node("QuickGelu", [a.tensor()], {"alpha": a.real(alpha)}, domain="com.microsoft")


def _softplus(a: Operands) -> Node:
    # Beyond 20, x and its softplus are the same in fp32.
    require(
        a["beta"] == 1 and a["threshold"] >= (40 if a.dtype == np.float64 else 20),
        "a softplus with this beta or threshold",
    )
    return Node("Softplus", [a.tensor()])


def _with_fp32_constants(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        require(a.dtype != np.float64, f"{a.op} in fp64, since it defines the constants in fp32")
        return Node(kind, [a.tensor()])

    return build


def _prelu(a: Operands) -> Node:
    x = a.tensor(rounding=True)
    return Node("PRelu", [x, a.tensor("weight", True).reshape([-1] * (x.ndim > 0) + [1] * (x.ndim - 2))])


def _binary(kind: str, second: str = "other") -> Builder:
    def build(a: Operands) -> Node:
        require(a["alpha"] in (None, 1), "a sum with alpha")
        require(
            a["rounding_mode"] == ("trunc" if a.op == "div" and not is_float(a.dtype) else None),
            f"the rounding mode {a['rounding_mode']}",
        )
        return Node(kind, [a.operand("input"), a.operand(second)])

    return build


def _comparison(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        # As in PyTorch, a number or a tensor of no dimensions gives way to another operand of its category.
        def precedence(x: Any) -> tuple[bool, bool, bool, bool, int]:
            dtype = np.asarray(x).dtype
            return (
                is_float(dtype),
                dtype != np.bool_,
                np.ndim(x) > 0,
                isinstance(x, np.ndarray),
                dtype.itemsize,
            )

        leader = max(a["input"], a["other"], key=precedence)
        a.dtype = np.dtype(np.float32) if isinstance(leader, float) else np.asarray(leader).dtype
        return Node(kind, [a.operand("input"), a.operand("other")])

    return build


def _logical(kind: str) -> Builder:
    return lambda a: Node(
        kind, [np.asarray(a[name]) != 0 for name in ("input", "other") if a[name] is not None]
    )


def _bitwise(kind: str) -> Builder:
    return lambda a: Node(
        kind if a.dtype == np.bool_ else f"Bitwise{kind}", [a.operand("input"), a.operand("other")]
    )


def _clip(low: str, high: str) -> Builder:
    def build(a: Operands) -> Node:
        require(np.ndim(a[low]) == np.ndim(a[high]) == 0, "bounds that vary by element")
        return Node("Clip", [a.tensor(), a.operand(low), a.operand(high)])

    return build


def _where(a: Operands) -> Node:
    require(a["input"] is not None, "where with one argument")
    return Node("Where", [a["condition"] != 0, a.operand("input"), a.operand("other")])


def _triangle(upper: int) -> Builder:
    return lambda a: Node("Trilu", [a.tensor(), integers(a["diagonal"])], {"upper": upper})


def _reduction(kind: str, rounding: bool = False) -> Builder:
    def build(a: Operands) -> Node:
        axes = None if a["dim"] is None or a["input"].ndim == 0 else integers(listed(a["dim"]))
        x = a["input"] != 0 if a.op in ("all", "any") else a.tensor(rounding=rounding)
        return Node(
            kind, [x, axes], {"keepdims": int(bool(a["keepdim"]))}, opset=20 if x.dtype == np.bool_ else 18
        )

    return build


def _norm(a: Operands) -> Node:
    require(a["p"] in (1, 2, "fro", None), f"the norm of order {a['p']}")
    return _reduction("ReduceL1" if a["p"] == 1 else "ReduceL2")(a)


def _along(a: Operands, x: Any) -> tuple[Any, int]:
    """The tensor and axis of an operator that flattens where it is given no axis."""
    return (x.reshape(-1), 0) if a["dim"] is None or x.ndim == 0 else (x, a["dim"] % x.ndim)


def _position(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        x, axis = _along(a, a["input"])
        return Node(kind, [x], {"axis": axis}, finish=a.reshaped)

    return build


def _best(a: Operands, count: int | None, largest: bool) -> Node:
    x, axis = _along(a, a["input"])
    attributes = {"axis": axis, "largest": int(largest)}
    kept = slice(int(a.op == "argsort"), None)
    inputs = [x, integers([x.shape[axis] if count is None else count])]
    return Node("TopK", inputs, attributes, outputs=2, finish=lambda outputs: a.reshaped(outputs[kept]))


def _extreme(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        if a["other"] is not None:
            return _binary(kind)(a)
        return _reduction(f"Reduce{kind}")(a) if a["dim"] is None else _best(a, 1, kind == "Max")

    return build


def _cumsum(a: Operands) -> Node:
    x, axis = _along(a, a.tensor(rounding=True))
    return Node("CumSum", [x, integers(axis)], finish=a.reshaped)


def _embedding(a: Operands) -> Node:
    require(a["max_norm"] is None, "an embedding with max_norm")
    return Node("Gather", [a.tensor("weight"), a["input"]])


def _gather(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        x, axis = _along(a, a.tensor())
        return Node(kind, [x, np.atleast_1d(a["index"])], {"axis": axis}, finish=a.reshaped)

    return build


def _scatter(a: Operands) -> Node:
    (x, axis), index, source = _along(a, a.tensor()), np.atleast_1d(a["index"]), np.asarray(a["src"])
    source = source[tuple(map(slice, index.shape))] if source.ndim else np.broadcast_to(source, index.shape)
    reduction = "add" if a.op == "scatter_add" else {None: "none", "multiply": "mul"}.get(a["reduce"], "add")
    inputs = [x, index, a.converted(source, rounding=True)]
    return Node("ScatterElements", inputs, {"axis": axis, "reduction": reduction}, finish=a.reshaped)


def _transpose(a: Operands) -> Node:
    order = list(range(a["input"].ndim))
    require(order, "a transpose of no axes")
    if a.op == "permute":
        order = [order[axis] for axis in listed(a["dims"])]
    else:
        order[a["dim0"]], order[a["dim1"]] = order[a["dim1"]], order[a["dim0"]]
    return Node("Transpose", [a.tensor()], {"perm": order})


def _to_shape(kind: str) -> Builder:
    return lambda a: Node(kind, [a.tensor(), integers(a.shape)])


def _narrow(a: Operands) -> Node:
    start = a["start"] % a["input"].shape[a["dim"]]
    return Node("Slice", [a.tensor(), *(integers([n]) for n in (start, start + a["length"], a["dim"]))])


def _flip(a: Operands) -> Node:
    axes = listed(a["dims"])
    require(axes and a.shape, "a flip of no axes")
    starts, ends, steps = (integers([n] * len(axes)) for n in (-1, -max(a.shape) - 1, -1))
    return Node("Slice", [a.tensor(), starts, ends, integers(axes), steps])


def _repeat(a: Operands) -> Node:
    x = a.tensor()[(None,) * (len(a.shape) - a["input"].ndim)]
    return Node("Tile", [x, integers(np.floor_divide(a.shape, x.shape))])


def _pad(a: Operands) -> Node:
    amounts = a["pad"] + [0] * (2 * a["input"].ndim - len(a["pad"]))
    mode = {"replicate": "edge", "circular": "wrap"}.get(a["mode"], a["mode"])
    require(mode == "constant" or min(amounts) >= 0, "cropping in this mode")
    inputs: list[Any] = [a.tensor(), integers(amounts[-2::-2] + amounts[::-2]), a.operand("value")]
    return Node("Pad", inputs, {"mode": mode}, opset=19 if mode == "wrap" else 18)


def _concatenate(a: Operands) -> Node:
    axis = a["dim"] % len(a.shape)
    pieces = [np.expand_dims(x, axis) if a.op == "stack" else x for x in a["tensors"] if x.size > 0]
    return Node("Concat", [a.converted(x) for x in pieces], {"axis": axis})


def _split(a: Operands) -> Node:
    x, axis = _along(a, a.tensor())
    lengths = a["split_size"]
    if not isinstance(lengths, list):
        step = 1 if a.op == "unbind" else a.shape[axis]
        lengths = [min(step, x.shape[axis] - start) for start in range(0, x.shape[axis], step)]
    finish = a.reshaped if a.op == "unbind" else None
    return Node("Split", [x, integers(lengths)], {"axis": axis}, outputs=len(lengths), finish=finish)


def _arange(a: Operands) -> Node:
    bounds = [a[name] for name in ("start", "end") if a[name] is not None]
    numbers = [np.asarray(n).reshape(()) for n in [0, *bounds, a["step"]][-3:]]
    converted = [a.converted(n, rounding=True) for n in numbers]
    require(all(n == m.astype(n.dtype) for n, m in zip(numbers, converted)), "bounds wider than the result")
    return Node("Range", converted)


def _full(a: Operands) -> Node:
    value = a.converted(np.asarray(a["fill_value"]), rounding=True)
    return Node("Expand", [value, integers(a.shape)])


def _one_hot(a: Operands) -> Node:
    return Node("OneHot", [a["input"], integers(a.shape[-1]), Constant(np.array([0, 1], a.dtype))])


def _nonzero(a: Operands) -> Node:
    require(a["input"].ndim > 0, "nonzero of no axes")
    return Node("NonZero", [a["input"]], finish=lambda y: list(y[0]) if a["as_tuple"] else [y[0].T])


def _cast(a: Operands) -> Node:
    to = DTYPE_NAMES[a.dtype]
    if "fp8" not in to + DTYPE_NAMES[a["input"].dtype]:
        return Node("Cast", [a["input"]], {"to": ELEMENT_TYPES[to]})
    return Node("Cast", [a["input"]], {"to": ELEMENT_TYPES[to], "saturate": 0}, opset=19)


_NAMESAKES = "Relu Sigmoid Tanh Mish Exp Log Sqrt Reciprocal Erf Sin Cos Tan Atan Neg Abs Sign"
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

BUILDERS: dict[str, Builder] = {
    **LAYERS,
    **{kind.lower(): _unary(kind) for kind in [*_NAMESAKES.split(), "Floor", "Ceil", "Round"]},
    **{kind.lower(): _binary(kind) for kind in ("Add", "Sub", "Mul", "Div")},
    **{op: _comparison(kind) for op, kind in _COMPARISONS.items()},
    **{f"logical_{kind.lower()}": _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{kind.lower()}": _bitwise(kind) for kind in ("And", "Or", "Xor", "Not")},
    **dict.fromkeys(["reshape", "flatten", "squeeze", "unsqueeze"], _to_shape("Reshape")),
    **dict.fromkeys(["sort", "argsort"], lambda a: _best(a, None, bool(a["descending"]))),
    **dict.fromkeys(["scatter", "scatter_add"], _scatter),
    **dict.fromkeys(["transpose", "permute"], _transpose),
    **dict.fromkeys(["cat", "stack"], _concatenate),
    **dict.fromkeys(["split", "chunk", "unbind"], _split),
    "gelu": _gelu,
    "silu": _gated,
    "leaky_relu": _unary("LeakyRelu", alpha="negative_slope"),
    "elu": _unary("Elu", alpha="alpha"),
    "celu": _unary("Celu", alpha="alpha"),
    "hardsigmoid": lambda a: Node("HardSigmoid", [a.tensor()], {"alpha": a.real(1 / 6), "beta": 0.5}),
    "selu": _with_fp32_constants("Selu"),
    "hardswish": _with_fp32_constants("HardSwish"),
    "softplus": _softplus,
    "prelu": _prelu,
    "hardtanh": _clip("min_val", "max_val"),
    "clamp": _clip("min", "max"),
    "pow": _binary("Pow", "exponent"),
    "maximum": _binary("Max"),
    "minimum": _binary("Min"),
    "cast": _cast,
    "isnan": lambda a: Node("IsNaN", [a["input"]]),
    "isinf": lambda a: Node("IsInf", [a["input"]]),
    "where": _where,
    "masked_fill": lambda a: Node("Where", [a["mask"] != 0, a.operand("value"), a.tensor()]),
    "tril": _triangle(0),
    "triu": _triangle(1),
    "sum": _reduction("ReduceSum", rounding=True),
    "mean": _reduction("ReduceMean", rounding=True),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "any": _reduction("ReduceMax"),
    "all": _reduction("ReduceMin"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "norm": _norm,
    "cumsum": _cumsum,
    "max": _extreme("Max"),
    "min": _extreme("Min"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "topk": lambda a: _best(a, listed(a["k"])[0], bool(a["largest"])),
    "embedding": _embedding,
    "gather": _gather("GatherElements"),
    "index_select": _gather("Gather"),
    "clone": _unary("Identity"),
    "expand": _to_shape("Expand"),
    "narrow": _narrow,
    "flip": _flip,
    "repeat": _repeat,
    "pad": _pad,
    "arange": _arange,
    "full": _full,
    "one_hot": _one_hot,
    "nonzero": _nonzero,
}


def node_of(call: Call) -> Node:
    return BUILDERS[call.op](Operands(call))
