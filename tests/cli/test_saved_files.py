"""Plain cases in the files that people save."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F

torch.manual_seed(0)
X, WEIGHT = torch.randn(4, 16) / 9, torch.randn(16)
Y = F.layer_norm(X, [16], WEIGHT, None, 0.01)


@pytest.fixture
def check(opcheck, tmp_path):
    def run(op, *options):
        (result,) = opcheck("--input", tmp_path, "--op", op, *options)["results"]
        return result["verdict"], result["message"]

    return run


def with_attribute(x):
    x = x.clone()
    x.note = {"layer": 3}
    return x


@pytest.mark.parametrize(
    "files",
    [
        {"call": {"inputs": (X, WEIGHT), "outputs": (Y,), "kwargs": {"eps": 0.01}}},
        {"call": {"inputs": {"input": X, "weight": WEIGHT}, "output": Y, "eps": 0.01}},
        {"args": (X, X.shape[1:], WEIGHT, None, 0.01), "output": Y},
        {"input": (X, WEIGHT), "outputs": [Y], "eps": 0.01},
        {
            "call": {
                "x": with_attribute(X),
                "weight": with_attribute(torch.nn.Parameter(WEIGHT)),
                "output": Y,
                "eps": 0.01,
            }
        },
        {"args": (X, [np.int64(16)], WEIGHT, None, np.float64(0.01)), "output": Y},
    ],
    ids=["tuples", "dicts", "positions", "groups", "attributes", "numpy-numbers"],
)
def test_what_torch_save_holds(check, tmp_path, files):
    for name, content in files.items():
        torch.save(content, tmp_path / f"{name}.pt")
    assert check("layer_norm")[0] == "pass"
    assert check("layer_norm", "--attr", "normalized_shape=16", "eps=1e-5")[0] == "fail"


def test_nothing_in_a_file_is_dropped_unasked(check, tmp_path):
    torch.save({"x": X, "expected": X.exp(), "seed": 7}, tmp_path / "call.pt")
    assert "--file ignore=seed" in check("exp")[1]
    assert "--file output=expected" in check("exp", "--file", "ignore=seed")[1]
    assert check("exp", "--file", "ignore=seed", "output=expected")[0] == "pass"


def test_results_with_names_and_a_device(check, tmp_path):
    torch.save({"x": X, "k": 3, "outputs": X.topk(3), "device": X.device}, tmp_path / "call.pt")
    assert check("topk", "--file", "ignore=device")[0] == "pass"


@pytest.mark.parametrize(
    "value, remedy", [(X.numpy(), "torch.from_numpy"), (X.to_sparse(), "to_dense"), (range(3), "a dict")]
)
def test_an_object_that_is_not_read_has_a_remedy(check, tmp_path, value, remedy):
    torch.save({"input": value}, tmp_path / "call.pt")
    assert remedy in check("exp")[1]


def test_numbers_in_an_npz_are_attributes(check, tmp_path):
    np.savez(tmp_path / "call", input=X, weight=WEIGHT, output=Y, normalized_shape=[16], eps=0.01)
    assert check("layer_norm")[0] == "pass"
    assert check("layer_norm", "--attr", "eps=1e-5")[0] == "fail"


def test_a_list_that_holds_itself_is_refused(check, tmp_path):
    loop = [X]
    loop.append(loop)
    torch.save(loop, tmp_path / "inputs.pt")
    assert "nested more than" in check("exp")[1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(check, tmp_path, save):
    save(tmp_path / "inputs", X, WEIGHT)
    save(tmp_path / "results", y=X * WEIGHT)
    assert check("mul", "--file", "output=y")[0] == "pass"
    assert check("add", "--file", "output=y")[0] == "fail"


@pytest.mark.parametrize("command", ["compare", "env"])
def test_a_mistyped_file_is_refused_between_two_dumps(program, tmp_path, command):
    np.save(tmp_path / "input_0.npy", X)
    np.save(tmp_path / "output_0.npy", X.exp())
    options = ["--input", tmp_path, "--golden", tmp_path, "--op", "exp", "--file", "output=goldn.npy"]
    done = subprocess.run([program, command, *options], capture_output=True, text=True)
    assert done.returncode == 2 and "output=goldn.npy matches nothing" in done.stderr


def test_the_layout_of_ascends_samples(check, program, tmp_path):
    x = X.half().numpy()
    for name, array in {
        "input/input_x": x,
        "input/input_y": x * 3,
        "output/golden": x + x * 3,
        "output/output_z": x,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        array.tofile(tmp_path / f"{name}.bin")
    inputs, typed = (
        ["--file", "input=input/input_x.bin", "other=input/input_y.bin"],
        ["--file-dtype", "*.bin=fp16:4x16"],
    )
    assert check("add", *inputs, "output=output/golden.bin", *typed)[0] == "pass"
    assert check("add", *inputs, "output=output/output_z.bin", *typed)[0] == "fail"
    assert "state their dtype and shape" in check("add", *inputs, "output=output/golden.bin")[1]
    assert (
        "has 128 bytes"
        in check("add", *inputs, "output=output/golden.bin", "--file-dtype", "*.bin=fp32:4x16")[1]
    )
    misspelt = [program, "--op", "add", "-i", tmp_path, *inputs, "output=output/gold.bin", *typed]
    assert "matches nothing" in subprocess.run(misspelt, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "name, remedy",
    [("output_0.pb", "ONNX TensorProto"), ("output_0.tar", ".tar archive"), ("output_0.h5", ".h5 file")],
)
def test_an_unread_format_is_named_with_its_remedy(check, tmp_path, name, remedy):
    np.save(tmp_path / "input_0", X)
    (tmp_path / name).write_bytes(b"\0" * 64)
    assert remedy in check("exp")[1]
