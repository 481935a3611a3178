"""Seeded random nodes, in forms and opsets that ONNX's node tests lack, as ONNX Runtime computes them."""

import numpy as np
import pytest
from graph_dumps import as_graphs
from onnx import TensorProto, helper
from onnx_support import model_of, spoil

import opcheck as package

MS = {"domain": "com.microsoft"}


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def x(self, *shape, dtype=np.float32):
        return np.asarray(self.random.standard_normal(shape)).astype(dtype)

    def ints(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def bytes(self, *shape, most=255):
        return np.asarray(self.random.integers(0, most + 1, shape), np.uint8)


def windows(d):
    n = d.one(1, 2, 2, 3)
    x, kernel = d.x(2, 4, *d.ints(7, 10, n)), d.ints(2, 3, n)
    pads = {"pads": [d.ints(0, k - 1, 1)[0] for k in kernel * 2]}
    strides, dilations = {"strides": d.ints(1, 2, n)}, {"dilations": d.ints(1, 2, n)}
    padding = d.one({**pads, **dilations}, pads, {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER", "VALID")})
    group = d.one(1, 2)
    weight = d.x(6, 4 // group, *kernel)
    yield "Conv", [x, weight, d.x(6)], 1, {"group": group, **strides, **padding}
    fused = d.one(("Relu", None), ("Clip", [0.0, 1.5]), ("HardSigmoid", [0.2, 0.5]), ("LeakyRelu", [0.1]))
    fusion = {"activation": fused[0], "activation_params": fused[1], **MS}
    yield "FusedConv", [x, weight, d.x(6)], 1, {"group": group, **strides, **padding, **fusion}
    extra = {"output_padding": [d.ints(0, s - 1, 1)[0] for s in strides["strides"]]}
    yield (
        "ConvTranspose",
        [x, d.x(4, 3, *kernel), d.x(3 * group)],
        1,
        {"group": group, **strides, **padding, **extra},
    )
    pooling = {
        "kernel_shape": kernel,
        **strides,
        **padding,
        "ceil_mode": d.one(0, 1) if "pads" in padding else 0,
    }
    yield "MaxPool", [x], d.one(1, 2), {**pooling, "storage_order": d.one(0, 1)}
    yield "AveragePool", [x], 1, {**pooling, "count_include_pad": d.one(0, 1)}
    yield "LpPool", [x], 1, {**pooling, "p": d.one(1, 2, 3)}
    q, zero, scale = d.bytes(*x.shape), np.uint8(120), np.float32(0.02)
    w = d.bytes(*weight.shape, most=127)
    yield "ConvInteger", [q, w, zero, np.uint8(60)], 1, {"group": group, **strides, **pads}
    scales, bias = np.abs(d.x(6)) / 50, np.int32(d.ints(-999, 999, 6))
    operands = [q, scale, zero, w, scales, np.uint8([60] * 6), np.float32(0.1), zero, bias]
    yield "QLinearConv", operands, 1, {"group": group, **strides, **pads}


def resizes(d):
    x = d.x(1, 2, *d.ints(3, 9, 2))
    coordinates = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode in ("nearest", "linear", "cubic"):
        options = {"mode": mode, "coordinate_transformation_mode": d.one(*coordinates)}
        options["nearest_mode"] = d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        yield "Resize", [x, None, None, np.int64([1, 2, *d.ints(2, 14, 2)])], 1, options
        yield "Resize", [x, None, np.float32([1, 1, d.one(0.7, 2, 1.3), d.one(0.75, 2, 3)])], 1, options
    yield (
        "Upsample",
        [x, np.float32([1, 1, 2, d.one(2, 3)])],
        1,
        {"mode": d.one("nearest", "linear"), "opset": 9},
    )


def moves(d):
    x, axis = d.x(4, 5, 6), d.one(-3, -2, -1, 0, 1, 2)
    bounds = [np.int64(d.ints(-8, 8, 2)) for _ in range(2)]
    yield "Slice", [x, *bounds, np.int64([2, 0]), np.int64([d.one(-2, -1, 1, 3), 1])], 1, {}
    yield "Slice", [x], 1, {"starts": [1], "ends": [2**63 - 1], "axes": [axis % 3], "opset": 9}
    yield "Pad", [x, np.int64(d.ints(-1, 3, 6)), np.float32(1.5)], 1, {}
    yield "Pad", [x, np.int64(d.ints(0, 3, 6))], 1, {"mode": d.one("edge", "reflect", "wrap")}
    yield "Pad", [x], 1, {"pads": d.ints(0, 2, 6), "value": 2.0, "opset": 10}
    yield "Gather", [x, np.int64(d.ints(-4, 3, d.one((), (3,), (2, 2))))], 1, {"axis": axis}
    yield "Unsqueeze", [x], 1, {"axes": [3, 0], "opset": 11}
    yield "Split", [x], 2, {"axis": 2, "split": [2, 4], "opset": 11}
    yield "Clip", [x], 1, {"min": -0.5, "opset": 10}
    yield d.one("Softmax", "LogSoftmax", "Hardmax"), [x], 1, {"axis": axis, "opset": 11}
    yield d.one("ReduceSum", "ReduceMean", "ReduceProd", "ReduceL2"), [x], 1, {"axes": [axis], "opset": 11}
    yield "PRelu", [x, d.x(*d.one((6,), (5, 1), (4, 1, 1), (5, 6), (1,)))], 1, {}
    whole, divisors = np.int64(d.ints(-(2**40), 2**40, 30)), np.int64(d.ints(1, 9, 30)) * d.one(1, -1)
    yield d.one("Div", "Mod"), [whole, divisors], 1, {}
    yield "ReduceMean", [np.int32(d.ints(-50, 50, (4, 7))), np.int64([1])], 1, {}
    yield (
        "Cast",
        [x * 300],
        1,
        {"to": d.one(TensorProto.FLOAT8E4M3FN, TensorProto.BFLOAT16, TensorProto.INT32)},
    )


def fused(d):
    dtype = d.one(np.float32, np.float16)
    x, row = d.x(2, 5, 32, dtype=dtype), lambda: d.x(32, dtype=dtype)
    yield d.one("BiasGelu", "FastGelu"), [d.x(5, 32), d.x(32)], 1, MS
    yield d.one("Gelu", "FastGelu"), [d.x(5, 32)], 1, MS
    yield "QuickGelu", [np.abs(x)], 1, MS  # ONNX Runtime's sigmoid is coarse in the negative tail
    yield "SkipLayerNormalization", [x, x[::-1], row(), row(), row()], ["y", "", "", "sum"], MS
    yield "SkipSimplifiedLayerNormalization", [x, x[::-1], row()], 1, {"epsilon": 1e-5, **MS}
    yield "SimplifiedLayerNormalization", [x, row()], 2, {}
    yield "LayerNormalization", [d.x(5, 32), d.x(32), d.x(32)], ["y", "", "scale"], {}
    yield "FusedMatMul", [x, d.x(2, 7, 32, dtype=dtype)], 1, {"transB": 1, "alpha": d.one(1.0, 0.3), **MS}
    yield (
        "FusedGemm",
        [d.x(9, 5), d.x(9, 7), d.x(7)],
        1,
        {"transA": 1, "beta": 0.5, "activation": "Relu", **MS},
    )
    weight, scales, zeros = d.bytes(32, 6, most=127), np.abs(d.x(6)) / 50, d.bytes(6, most=127)
    yield "DynamicQuantizeMatMul", [d.x(2, 5, 32), weight, scales, zeros, d.x(6)], 1, MS
    yield "MatMulIntegerToFloat", [d.bytes(5, 32), weight, np.float32(0.1), scales, np.uint8(9), zeros], 1, MS
    yield "QuantizeLinear", [d.x(40, 6), scales, zeros], 1, {}
    yield "DynamicQuantizeLinear", [d.x(40, 6)], 3, {}
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": d.one(0, 1), "opset": 23}
    yield "Attention", [x, d.x(2, 5, 16, dtype=dtype), d.x(2, 5, 16, dtype=dtype)], 1, heads


def capture(folder, op, operands, outputs, attributes):
    attributes = {name: value for name, value in attributes.items() if value is not None}
    opset = attributes.pop("opset", 21)
    inputs = {f"x{n}": np.asarray(x) for n, x in enumerate(operands) if x is not None}
    outputs = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    node = helper.make_node(op, names, outputs, name=str(attributes), **attributes)
    model = model_of([node], inputs, filter(None, outputs), opset=opset)
    assert package.capture_onnx(folder, model, inputs, shape_nodes=True).failures == []


@pytest.mark.parametrize("in_graphs", [False, True])
def test_sound_nodes_pass_and_spoiled_ones_fail(seed, in_graphs, tmp_path, opcheck):
    d = Draw(seed)
    cases = [case for _ in range(3) for family in (windows, resizes, moves, fused) for case in family(d)]
    for number, case in enumerate(cases):
        capture(tmp_path / str(number), *case)

    def others(verdict):
        indexes = {index: index.read_text() for index in tmp_path.rglob("opcheck.jsonl") if in_graphs}
        for index in indexes:
            as_graphs(index)
        results = opcheck("--input", tmp_path)["results"]
        for index, text in indexes.items():
            index.write_text(text)
        assert len(results) >= 0.9 * len(cases)
        odd = [r for r in results if r["verdict"] != verdict and "result is empty" not in str(r["message"])]
        return [(r["id"], r["verdict"], r["message"], r["module"]) for r in odd]

    assert others("pass") == []
    for number in range(len(cases)):
        spoil(tmp_path / str(number))
    # In a graph, an element that either of two neighbours may give has a wide budget.
    assert [
        odd for odd in others("fail") if not (in_graphs and odd[1] == "skip" and "nearest" in odd[3])
    ] == []
