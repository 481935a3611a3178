"""The ONNX node for each operator: products, windows, norms, attention and losses."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from .frameworks import listed, normalized_shape, softmax_axis
from .onnx_node import Builder, Constant, Node, Operands, Values, integers, is_float, require


def _matmul(a: Operands) -> Node:
    x, y = a.tensor("input", True), a.tensor("other", True)
    return Node("MatMul", [x[:, None], y[None]] if a.op == "outer" else [x, y])


def _linear(a: Operands) -> Node:
    x, weight = (a.tensor(name, True) for name in ("input", "weight"))
    require(a["bias"] is None or a["bias"].ndim < 2, "a bias of several axes")
    rows = [each.reshape(math.prod(each.shape[:-1]), each.shape[-1]) for each in (x, weight)]
    return Node("Gemm", [*rows, a.optional("bias", True)], {"transB": 1}, finish=a.reshaped)


def _addmm(a: Operands) -> Node:
    # With a beta of 0, not even a NaN in the addend counts.
    inputs = [a.tensor("mat1", True), a.tensor("mat2", True), a.tensor("input", True) if a["beta"] else None]
    return Node("Gemm", inputs, {"alpha": a.real(a["alpha"]), "beta": a.real(a["beta"])})


def _einsum(a: Operands) -> Node:
    operands = [a.converted(x, rounding=True) for x in a["operands"]]
    return Node("Einsum", operands, {"equation": a["equation"].replace(" ", "")})


def _windowed(a: Operands, kind: str, others: list[Any], attributes: dict[str, Any]) -> Node:
    """ONNX's convolutions and pools need a batch axis."""
    x = a.tensor(rounding=kind.startswith("Conv"))
    if x.ndim == _rank(a) + 2:
        return Node(kind, [x, *others], attributes)
    return Node(kind, [x[None], *others], attributes, finish=lambda outputs: [y[0] for y in outputs])


def _rank(a: Operands) -> int:
    return int(a.op[-2])


def _convolution(a: Operands) -> Node:
    rank, weight = _rank(a), a.tensor("weight", True)
    dilations = listed(a["dilation"], rank)
    if a["padding"] == "same":
        totals = [step * (size - 1) for step, size in zip(dilations, weight.shape[2:])]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = listed(0 if a["padding"] == "valid" else a["padding"], rank) * 2
    attributes = {"strides": listed(a["stride"], rank), "dilations": dilations, "pads": pads}
    attributes.update(group=a["groups"], kernel_shape=list(weight.shape[2:]))
    if "transpose" in a.op:
        attributes["output_padding"] = listed(a["output_padding"], rank)
    kind = "ConvTranspose" if "transpose" in a.op else "Conv"
    return _windowed(a, kind, [weight, a.optional("bias", True)], attributes)


def _pool(a: Operands) -> Node:
    rank, kind = _rank(a), "MaxPool" if "max" in a.op else "AveragePool"
    require(a["divisor_override"] is None, "a pool with divisor_override")
    if a.op.startswith("adaptive"):
        sizes = list(zip(a["input"].shape[-rank:], a.shape[-rank:]))
        require(all(before % after == 0 for before, after in sizes), "windows of several sizes")
        if all(after == 1 for _, after in sizes) and not a["return_indices"]:
            return _windowed(a, f"Global{kind}", [], {})
        window = [before // after for before, after in sizes]
        attributes: dict[str, Any] = {"kernel_shape": window, "strides": window}
    else:
        attributes = {
            "kernel_shape": listed(a["kernel_size"], rank),
            "strides": listed(a["stride"] or a["kernel_size"], rank),
            "pads": listed(a["padding"], rank) * 2,
            "ceil_mode": int(bool(a["ceil_mode"])),
        }
        if kind == "MaxPool":
            attributes["dilations"] = listed(a["dilation"], rank)
        else:
            attributes["count_include_pad"] = int(bool(a["count_include_pad"]))
    node = _windowed(a, kind, [], attributes)
    if a["ceil_mode"]:
        node.opset = 22  # The first to drop a window that starts in the padding, as PyTorch does
    if a["return_indices"]:  # ONNX counts from the start of the tensor, and PyTorch from that of the plane
        plane = math.prod(a["input"].shape[-rank:])
        node.outputs, node.finish = 2, lambda y: a.reshaped([y[0], y[1] % plane])
    return node


def _nearest_is_plain(length: int, count: int, factor: float | None, offset: float) -> bool:
    """Whether every element is nearest to the same one, however the position is rounded."""
    scale = Fraction(factor) if factor else Fraction(count, length)
    places = np.arange(count, dtype=np.float32) + np.float32(offset)
    exact = [math.floor(Fraction(float(place)) / scale) for place in places]
    rounded = places * np.float32(1 / scale), places / np.float32(scale)
    return all(np.array_equal(np.floor(each), exact) for each in rounded)


def _interpolate(a: Operands) -> Node:
    x, mode = a.tensor(), a["mode"]
    require(mode != "area" and not a["antialias"], "interpolation by area, or with PyTorch's antialiasing")
    by_size = a["size"] is not None or a["recompute_scale_factor"] or a["align_corners"]
    factors = [None] * (x.ndim - 2) if by_size else listed(a["scale_factor"], x.ndim - 2)
    positions = "align_corners" if a["align_corners"] else "asymmetric" if mode == "nearest" else "half_pixel"
    attributes = {
        "coordinate_transformation_mode": positions,
        "mode": "cubic" if "cubic" in mode else "linear",
    }
    if mode.startswith("nearest"):
        offset = 0 if mode == "nearest" else 0.5
        plain = all(_nearest_is_plain(*axis, offset) for axis in zip(x.shape[2:], a.shape[2:], factors))
        require(plain, "PyTorch's choice between two elements that are equally near")
        attributes.update(mode="nearest", nearest_mode="round_prefer_ceil" if offset else "floor")
    if by_size:
        return Node("Resize", [x, None, None, integers(a.shape)], attributes)
    scales = np.array([1, 1, *map(a.real, factors)], np.float32)
    sizes = np.floor(scales.astype(np.float64) * x.shape), np.floor(scales * np.array(x.shape, np.float32))
    require(all(np.array_equal(each, a.shape) for each in sizes), "a scale factor that fp32 changes")
    return Node("Resize", [x, None, Constant(scales)], attributes)


def _softmax(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        x = np.atleast_1d(a.tensor(rounding=True))
        return Node(kind, [x], {"axis": softmax_axis(a["dim"], x.ndim)}, finish=a.reshaped)

    return build


def _affine(a: Operands, shape: Any) -> list[Values]:
    """Most of ONNX's norms must have both."""
    neutral = {"weight": 1, "bias": 0}
    return [np.full(shape, n, a.dtype) if a[name] is None else a.tensor(name) for name, n in neutral.items()]


def _trailing_norm(a: Operands) -> Node:
    shape = normalized_shape(a["input"], a["normalized_shape"], a["weight"])
    weight, bias = (x.reshape(shape) for x in _affine(a, shape))
    attributes = {"axis": -len(shape), "epsilon": a.real(a["eps"])}
    if a.op == "rms_norm":
        return Node("RMSNormalization", [a.tensor(), weight], attributes, opset=23)
    return Node("LayerNormalization", [a.tensor(), weight, bias], attributes)


def _channel_norm(a: Operands) -> Node:
    x = a.tensor()
    inputs, attributes = [x, *_affine(a, x.shape[1])], {"epsilon": a.real(a["eps"])}
    if a.op == "group_norm":
        return Node("GroupNormalization", inputs, {**attributes, "num_groups": a["num_groups"]}, opset=21)
    if a["use_input_stats"]:
        return Node("InstanceNormalization", inputs, attributes)
    if a["running_mean"] is not None and not a["training"]:
        statistics = [a.tensor("running_mean"), a.tensor("running_var")]
        return Node("BatchNormalization", inputs + statistics, attributes)
    inputs += [np.ones(x.shape[1], a.dtype)] * 2  # Running statistics, which it only updates
    attributes["training_mode"] = 1
    return Node("BatchNormalization", inputs, attributes, outputs=3, finish=lambda outputs: outputs[:1])


def _normalize(a: Operands) -> Node:
    require(a["p"] in (1, 2) and isinstance(a["dim"], int), "this norm")
    peaks = np.abs(a["input"].astype(np.float64)).max(a["dim"])
    require(not np.any((peaks > 0) & (peaks < a["eps"])), "a norm that eps bounds")
    return Node("LpNormalization", [a.tensor()], {"axis": a["dim"], "p": int(a["p"])})


def _attention(a: Operands) -> Node:
    require(2 <= len(a.shape) <= 4, "attention with several batch axes")
    batch, heads, queries, _ = (1,) * (4 - len(a.shape)) + a.shape
    q, k, v = (a.tensor(name, True)[(None,) * (4 - a[name].ndim)] for name in ("query", "key", "value"))
    require(k.shape[1] == v.shape[1] and q.shape[1] == heads, "heads that broadcast")
    inputs = [np.broadcast_to(x, (batch, *x.shape[1:])) for x in (q, k, v)]
    if (mask := a["attn_mask"]) is not None:
        mask = a.converted(mask, rounding=True) if is_float(mask.dtype) else mask != 0
        hidden = mask == -math.inf if is_float(mask.dtype) else ~mask
        require(
            not np.atleast_1d(hidden).all(-1).any(),
            "the zeros that PyTorch gives a row with every key masked",
        )
        inputs.append(np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (1, 1, queries, k.shape[2]))))
    attributes: dict[str, Any] = {"is_causal": int(bool(a["is_causal"]))}
    if a["scale"] is not None:
        require(a["scale"] > 0, "a scale that has no root")
        attributes["scale"] = a.real(a["scale"])
    return Node("Attention", inputs, attributes, opset=23, finish=a.reshaped)


def _rotary_embedding(a: Operands) -> Node:
    width, interleaved = a.shape[-1], a["rotary_mode"] == "interleave"
    inputs = [np.broadcast_to(a.tensor(), a.shape).reshape(1, 1, -1, width)]
    for name in ("cos", "sin"):
        table = np.broadcast_to(a.tensor(name), a.shape).reshape(1, -1, width)
        first, second = (table[..., ::2], table[..., 1::2]) if interleaved else np.split(table, 2, -1)
        require(np.array_equal(first, second), "a rotation with two angles for a pair")
        inputs.append(first)
    return Node("RotaryEmbedding", inputs, {"interleaved": int(interleaved)}, opset=23, finish=a.reshaped)


def _class_loss(kind: str) -> Builder:
    def build(a: Operands) -> Node:
        x, target = a.tensor(rounding=True), a["target"]
        require(not is_float(target.dtype) and not a["label_smoothing"], "soft labels")
        if x.ndim == 1:
            x, target = x[None], target.reshape(1)
        inputs = [x, target.astype(np.int64), a.optional("weight", True)]
        attributes = {"reduction": a["reduction"], "ignore_index": a["ignore_index"]}
        return Node(kind, inputs, attributes, finish=a.reshaped)

    return build


def _ranks(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


LAYERS: dict[str, Builder] = {
    **dict.fromkeys(["matmul", "mm", "bmm", "outer"], _matmul),
    **dict.fromkeys(_ranks("conv", "conv_transpose"), _convolution),
    **dict.fromkeys(_ranks("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool"), _pool),
    **dict.fromkeys(["layer_norm", "rms_norm"], _trailing_norm),
    **dict.fromkeys(["group_norm", "batch_norm", "instance_norm"], _channel_norm),
    "linear": _linear,
    "addmm": _addmm,
    "int_mm": lambda a: Node("MatMulInteger", [a["input"], a["other"]]),
    "einsum": _einsum,
    "interpolate": _interpolate,
    "softmax": _softmax("Softmax"),
    "log_softmax": _softmax("LogSoftmax"),
    "normalize": _normalize,
    "scaled_dot_product_attention": _attention,
    "rotary_embedding": _rotary_embedding,
    "cross_entropy": _class_loss("SoftmaxCrossEntropyLoss"),
    "nll_loss": _class_loss("NegativeLogLikelihoodLoss"),
}
