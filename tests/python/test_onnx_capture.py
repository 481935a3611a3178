import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_support import calls, model_of, read, records

import opcheck as package
from opcheck.__main__ import main


def network(dtype=np.float32):
    """Two layers that share a weight, with a reshape whose shape is computed."""
    random = np.random.default_rng(0)
    x, w, b = (random.standard_normal(shape).astype(dtype) for shape in ((2, 8, 64), (64, 64), (64,)))
    nodes = [
        make_node("MatMul", ["x", "w"], ["h"], "/first/MatMul"),
        make_node("Add", ["h", "b"], ["biased"], "/first/Add"),
        make_node("Sin", ["biased"], ["wave"], "/first/Sin"),
        make_node("Shape", ["wave"], ["last"], start=2),
        make_node("Constant", [], ["rest"], value_ints=[-1]),
        make_node("Concat", ["rest", "last"], ["shape"], axis=0),
        make_node("Reshape", ["wave", "shape"], ["rows"]),
        make_node("Gemm", ["rows", "w", "b"], ["z"], "/second/Gemm"),
        make_node("Relu", ["z"], ["y"], "/second/Relu"),
    ]
    return model_of(nodes, {"x": x}, ["y"], {"w": w, "b": b}), x


def verdicts(opcheck, folder, *more):
    return [(result["op"], result["verdict"]) for result in opcheck("--input", folder, *more)["results"]]


ALL_PASS = [(op, "pass") for op in ("matmul", "add", "sin", "linear", "relu")]


def test_a_capture_holds_the_model_s_results_and_their_links(tmp_path, opcheck):
    model, x = network()
    captured = package.capture_onnx(tmp_path, model, x)
    matmul, _, sin, gemm, relu = calls(tmp_path)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(read(tmp_path, relu["outputs"][0]), expected, atol=1e-4)
    assert (gemm["op"], gemm["opset"], gemm["module"]) == ("onnx::Gemm", 21, "/second/Gemm")
    assert gemm["inputs"]["0"]["producer"] == {"id": sin["id"], "output": 0}
    assert gemm["inputs"]["1"] == matmul["inputs"]["1"] and gemm["inputs"]["1"]["parameter"] == "w"
    assert records(tmp_path)[0]["environment"]["versions"]["onnxruntime"] == onnxruntime.__version__
    assert captured.notes[0].startswith("4 nodes only handle shapes")
    assert verdicts(opcheck, tmp_path) == ALL_PASS
    assert ("linear", "pass") in verdicts(opcheck, tmp_path, "--backend", "onednn")


def test_fp16_nodes_read_what_is_recorded(tmp_path, opcheck):
    package.capture_onnx(tmp_path, *network(np.float16))
    assert verdicts(opcheck, tmp_path) == ALL_PASS


def test_the_optimised_graph_has_fused_nodes(tmp_path, opcheck):
    package.capture_onnx(tmp_path, *network(), optimize=True)
    assert "com.microsoft::FusedGemm" in [call["op"] for call in calls(tmp_path)]
    assert {verdict for _, verdict in verdicts(opcheck, tmp_path)} == {"pass"}


def test_filters_keep_the_ids(tmp_path):
    model, x = network()
    package.capture_onnx(tmp_path / "a", model, [{"x": x}, {"x": -x}], ops="add,Relu", nodes="/second")
    assert [call["id"] for call in calls(tmp_path / "a")] == [f"step{n}/rank0/Relu.0.forward" for n in (0, 1)]
    assert package.capture_onnx(tmp_path / "b", model, x, shape_nodes=True).calls == 9


def test_statistics_keep_only_the_inputs_that_are_parameters(tmp_path, opcheck):
    model, x = network()
    package.capture_onnx(tmp_path, model, x, statistics=True, shape_nodes=True)
    first = calls(tmp_path)[0]["inputs"]["0"]
    wide = x.astype(np.float64)
    assert [first[k] for k in ("min", "max", "mean", "norm")] == pytest.approx(
        [wide.min(), wide.max(), wide.mean(), np.linalg.norm(wide)]
    )
    assert len(list((tmp_path / "tensors").iterdir())) == 1
    assert ("linear", "pass") in verdicts(opcheck, tmp_path, "--backend", "eigen")


def test_the_cap_stops_cleanly(tmp_path, opcheck):
    captured = package.capture_onnx(tmp_path, *network(), max_disk="70kB")
    assert 0 < captured.calls < 5 and "cap on disk use" in captured.notes[0]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) <= 70_000
    assert verdicts(opcheck, tmp_path) == ALL_PASS[: captured.calls]


def test_bf16_and_fp8_pass_between_nodes(tmp_path, opcheck):
    x = np.linspace(-500, 500, 50).astype(ml_dtypes.bfloat16)
    codes = (TensorProto.FLOAT, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT, TensorProto.BFLOAT16)
    nodes = [make_node("Cast", [f"x{n}"], [f"x{n + 1}"], to=code) for n, code in enumerate(codes)]
    np.save(tmp_path / "x.npy", x)
    package.capture_onnx(tmp_path / "d", model_of(nodes, {"x0": x}, ["x4"]), tmp_path / "x.npy")
    assert [call["outputs"][0]["dtype"] for call in calls(tmp_path / "d")] == [
        "fp32",
        "fp8_e4m3",
        "fp32",
        "bf16",
    ]
    assert verdicts(opcheck, tmp_path / "d") == [("cast", "pass")] * 4


def test_what_cannot_be_checked_is_a_skip_and_later_nodes_still_are(tmp_path, opcheck):
    branch = helper.make_graph([make_node("Neg", ["x"], ["n"])], "b", [], [onnx.ValueInfoProto(name="n")])
    twice = helper.make_function("own", "Twice", ["a"], ["b"], [make_node("Add", ["a", "a"], ["b"])], [])
    twice.opset_import.append(helper.make_opsetid("", 21))
    nodes = [
        make_node("Twice", ["number"], ["doubled"], domain="own"),  # Out of order
        make_node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch),
        make_node("SequenceConstruct", ["chosen", "x"], ["both"]),
        make_node("ConcatFromSequence", ["both"], ["joined"], axis=0),
        make_node("Cast", ["joined"], ["text"], to=TensorProto.STRING),
        make_node("Cast", ["text"], ["number"], to=TensorProto.FLOAT),
        make_node("Unheard", ["doubled"], ["lost"], domain="own"),
        make_node("Relu", ["lost"], ["y"]),
    ]
    inputs = {"x": np.float32([1, 2]), "flag": np.array(True)}
    captured = package.capture_onnx(tmp_path, model_of(nodes, inputs, ["y"], functions=[twice]), inputs)
    results = opcheck("--input", tmp_path)["results"]
    reasons = ["subgraph", "seq(", "seq(", "string", "string", "", "could not run", "'lost' was not computed"]
    assert all(w in (r["message"] or "") for w, r in zip(reasons, results, strict=True))
    assert [r["verdict"] for r in results] == ["skip"] * 5 + ["pass"] + ["skip"] * 2
    assert read(tmp_path, calls(tmp_path)[5]["outputs"][0]).tolist() == [-2, -4, 2, 4]
    assert len(captured.failures) == 1


@pytest.mark.parametrize("optimize", [False, True])
def test_external_data_stays_within_the_model_s_folder(tmp_path, opcheck, optimize):
    model, x = network()
    path = tmp_path / "model/m.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    package.capture_onnx(tmp_path / "a", path, x, optimize=optimize)
    assert {verdict for _, verdict in verdicts(opcheck, tmp_path / "a")} == {"pass"}

    (path.parent / "weights").rename(tmp_path / "weights")
    with pytest.raises(ValueError, match="missing or cut short"):
        package.capture_onnx(tmp_path / "b", path, x, optimize=optimize)
    (path.parent / "weights").symlink_to(tmp_path / "weights")
    for location in ("weights", "../weights", str(tmp_path / "weights")):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match="outside the model's folder"):
            package.capture_onnx(tmp_path / "b", path, x, optimize=optimize)
    assert not (tmp_path / "b").exists()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = network()
    onnx.save(model, "m.onnx")
    np.save("x.npy", x)
    np.save("double.npy", x.astype(np.float64))
    np.save("objects.npy", np.array([{}]))
    np.savez("x.npz", x=x)
    Path("case/test_data_set_0").mkdir(parents=True)
    onnx.save(model, "case/model.onnx")
    onnx.save_tensor(numpy_helper.from_array(x), "case/test_data_set_0/input_0.pb")
    Path("text.pb").write_text("not a tensor")


@pytest.mark.parametrize(
    "words",
    [
        "capture m.onnx x=x.npy",
        "capture m.onnx --provider cpu x.npz",
        "capture m.onnx case/test_data_set_0",
        "capture m.onnx case/test_data_set_0/input_0.pb",
        "convert case",
    ],
)
def test_commands_read_each_kind_of_file(files, opcheck, words):
    assert main(["onnx", *words.split(), "-o", "dump"]) == 0
    assert verdicts(opcheck, "dump") == ALL_PASS
    with pytest.raises(SystemExit):
        main(["onnx", *words.split(), "-o", "dump"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("capture m.onnx", "also needs x"),
        ("capture m.onnx y=x.npy", "no input 'y'"),
        ("capture m.onnx double.npy", "the model takes fp32 [2, 8, 64]"),
        ("capture m.onnx objects.npy", "objects.npy: it holds no plain arrays"),
        ("capture m.onnx text.pb", "text.pb"),
        ("capture x.npy x.npy", "x.npy: not an ONNX model"),
        ("capture m.onnx x.npy --op Conv", "no operator 'Conv'"),
        ("capture m.onnx x.npy --node third", "names such as"),
        ("capture m.onnx x.npy --provider abacus", "no provider 'abacus'"),
        ("convert case/test_data_set_0", "no folder there has a model.onnx"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(files, capsys, words, message):
    with pytest.raises(SystemExit) as stop:
        main(["onnx", *words.split(), "-o", "dump"])
    assert stop.value.code == 2 and message in capsys.readouterr().err
    assert not Path("dump").exists()


def test_unknown_attributes_skip_and_broken_records_are_errors(tmp_path, opcheck):
    package.capture_onnx(tmp_path, *network())
    lines = records(tmp_path)
    lines[1]["attributes"]["from_a_later_opset"] = 1
    del lines[2]["opset"]
    lines[4]["attributes"]["transB"] = "yes"
    (tmp_path / "opcheck.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert [verdict for _, verdict in verdicts(opcheck, tmp_path)] == [
        "skip",
        "error",
        "pass",
        "error",
        "pass",
    ]


def test_it_needs_no_pytorch():
    code = "import sys, opcheck; opcheck.capture_onnx; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(package.__file__).parents[1]).returncode == 0
