"""Under `optimize`, each rewritten part of a model is held against the nodes that it replaced."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node
from onnx_support import calls, model_of, records

import opcheck as package
from opcheck.onnx.model import Model
from opcheck.onnx.runtime import Runtime


def draw(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def batch_norm(channels, dtype=np.float32):
    scale, shift, mean, spread = (draw(channels, seed=seed, dtype=dtype) for seed in range(4))
    return {"scale": scale, "shift": shift, "mean": mean, "var": 0.5 + spread**2}


def transposed_product(dtype=np.float32):
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[1, 0]),
        node("MatMul", ["t", "w"], ["p"]),
        node("Add", ["p", "b"], ["s"]),
        node("Softmax", ["s"], ["y"]),
    ]
    return nodes, draw(16, 16, dtype=dtype), {"w": draw(16, 12, dtype=dtype) / 4, "b": draw(12, dtype=dtype)}


def batched_product():
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Mul", ["p", "c"], ["s"]), node("Softmax", ["s"], ["y"])]
    return nodes, draw(2, 5, 16), {"w": draw(16, 12), "c": np.float32(0.25)}


def spelled_out_gelu():
    nodes = [
        node("Add", ["x", "b"], ["h"]),
        node("Div", ["h", "root"], ["d"]),
        node("Erf", ["d"], ["e"]),
        node("Add", ["e", "one"], ["a"]),
        node("Mul", ["h", "a"], ["m"]),
        node("Mul", ["m", "half"], ["y"]),
    ]
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    return nodes, draw(2, 5, 16), {"b": draw(16), **numbers}


def convolution_block(dtype=np.float32):
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1]),
        node("BatchNormalization", ["c", *batch_norm(6)], ["n"]),
        node("Relu", ["n"], ["y"]),
    ]
    return nodes, draw(2, 4, 8, 8, dtype=dtype), {"w": draw(6, 4, 3, 3, dtype=dtype), **batch_norm(6, dtype)}


def product_and_norm():
    """ONNX Runtime leaves the name "p" on the normalised value."""
    nodes = [
        node("MatMul", ["x", "w"], ["p"]),
        node("Reshape", ["p", "shape"], ["r"]),
        node("BatchNormalization", ["r", *batch_norm(12)], ["n"]),
        node("Softmax", ["n"], ["y"], axis=1),
    ]
    return nodes, draw(8, 16), {"w": draw(16, 12) / 4, "shape": np.array([8, 12, 1]), **batch_norm(12)}


def capture(folder, nodes, x, weights, **more):
    model = model_of(nodes, {"x": x}, ["y"], weights)
    package.capture_onnx(folder, model, x, optimize=True, **more)


def summaries(folder):
    return [record["name"] for record in records(folder) if record.get("record") == "graph"]


def spoil_the_optimiser(monkeypatch, change):
    """As if ONNX Runtime had a wrong rewrite. Every kernel stays right."""
    real = Runtime.optimized

    def optimized(self, model, folder):
        proto = onnx.load(real(self, model, folder).path)
        change(proto.graph)
        return Model(proto)

    monkeypatch.setattr(Runtime, "optimized", optimized)


def scale_the_weights(graph):
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f":
            tensor.CopyFrom(numpy_helper.from_array(values * values.dtype.type(1.03), tensor.name))


MODELS = {
    "Transpose, MatMul and Add became Gemm(transA=1)": transposed_product(),
    "MatMul and Mul became FusedMatMul(alpha=0.25)": batched_product(),
    "Add, Div, Erf, Add, Mul and Mul became BiasGelu": spelled_out_gelu(),
    "Conv, BatchNormalization and Relu became FusedConv": convolution_block(),
    "MatMul and BatchNormalization became Gemm": product_and_norm(),
    "Transpose, MatMul and Add became": transposed_product(np.float16),
    "Conv and BatchNormalization": convolution_block(np.float16),
}


@pytest.mark.parametrize("summary", MODELS)
def test_a_sound_rewrite_passes(tmp_path, opcheck, summary):
    capture(tmp_path, *MODELS[summary])
    assert summaries(tmp_path)[0].startswith(summary)
    report = opcheck("--input", tmp_path)
    assert [(r["id"], r["message"]) for r in report["results"] if r["verdict"] != "pass"] == []
    assert report["summary"]["exit_status"] == 0


@pytest.mark.parametrize("summary", MODELS)
def test_a_wrong_rewrite_fails_though_every_kernel_is_right(tmp_path, opcheck, monkeypatch, summary):
    spoil_the_optimiser(monkeypatch, scale_the_weights)
    capture(tmp_path, *MODELS[summary])
    failed = [r["id"] for r in opcheck("--input", tmp_path)["results"] if r["verdict"] == "fail"]
    assert failed and all(".rewrite." in each for each in failed)


def test_a_lost_transpose_is_blamed_on_its_rewrite_alone(tmp_path, opcheck, monkeypatch):
    def forget(graph):
        next(each for each in graph.node[0].attribute if each.name == "transA").i = 0

    spoil_the_optimiser(monkeypatch, forget)
    capture(tmp_path, *transposed_product())
    results = opcheck("--input", tmp_path)["results"]
    assert [(r["id"].split("/")[-1], r["verdict"]) for r in results] == [
        ("Gemm.0.forward", "pass"),
        ("Gemm.rewrite.0.forward", "fail"),
        ("Softmax.0.forward", "pass"),
    ]
    assert results[1]["source"]["code"] == "Transpose, MatMul and Add became Gemm"


def test_a_fused_node_that_opcheck_lacks_is_checked_by_its_rewrite(tmp_path, opcheck, monkeypatch):
    def fuse(graph):
        del graph.node[:]
        graph.node.append(node("Det", ["x"], ["y"]))

    spoil_the_optimiser(monkeypatch, fuse)
    nodes = [
        node("Neg", ["x"], ["n"]),
        node("Einsum", ["n"], ["trace"], equation="bij->b"),
        node("Neg", ["trace"], ["y"]),
    ]
    capture(tmp_path, nodes, draw(8, 1, 1), {})
    report = opcheck("--input", tmp_path)
    assert [r["verdict"] for r in report["results"]] == ["skip", "pass"]
    assert report["summary"]["exit_status"] == 0


def test_filters_and_statistics_leave_rewrites_out(tmp_path):
    capture(tmp_path / "a", *transposed_product(), ops="Softmax")
    assert [call["op"] for call in calls(tmp_path / "a")] == ["onnx::Softmax"]
    capture(tmp_path / "b", *transposed_product(), statistics=True)
    assert [call["op"] for call in calls(tmp_path / "b")] == ["onnx::Gemm", "onnx::Softmax"]
