"""`opcheck env` and `opcheck show`, on real captures."""

import json
import subprocess

import numpy as np
import pytest
import torch
from built import PROGRAM

import opcheck as package


def run(*arguments):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)


def captured(folder, change=lambda model, x: None, dtype=torch.float32, seed=0, **options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.GELU(), torch.nn.Linear(6, 3))
    x = torch.randn(4, 6)
    with torch.no_grad():
        change(model, x)
    model, x = model.to(dtype), x.to(dtype)
    torch.manual_seed(seed)
    with package.capture(folder, model, **options):
        model(x).square().sum().backward()
    return folder


def found(document):
    return [(difference["topic"], difference["name"]) for difference in document["differences"]]


@pytest.mark.parametrize("statistics", [False, True])
def test_env_names_the_one_weight_or_input_that_differs(opcheck, tmp_path, statistics):
    def capture(name, change=lambda model, x: None):
        return captured(tmp_path / name, change, statistics=statistics)

    same = opcheck("env", capture("a"), capture("b"))
    assert (same["exit_status"], same["weights"]["identical"], same["inputs"]["identical"]) == (0, 4, 1)
    nudged = opcheck("env", tmp_path / "a", capture("w", lambda model, x: model[2].weight[1, 2].add_(1e-7)))
    assert (nudged["exit_status"], found(nudged)) == (1, [("weights", "2.weight")])
    shuffled = opcheck("env", tmp_path / "a", capture("x", lambda model, x: x.copy_(x.flip(0))))
    assert [topic for topic, _ in found(shuffled)] == ["inputs"]


def test_env_tells_rounded_weights_from_other_weights(opcheck, tmp_path):
    document = opcheck("env", captured(tmp_path / "a"), captured(tmp_path / "b", dtype=torch.bfloat16))
    assert found(document) == [("dtypes", "of results")]
    assert (document["weights"]["rounded"], document["inputs"]["rounded"]) == (4, 1)


def test_env_shows_seeds_switches_and_variables(opcheck, tmp_path, monkeypatch):
    captured(tmp_path / "a")
    monkeypatch.setenv("NCCL_ALGO", "Ring")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    document = opcheck("env", tmp_path / "a", captured(tmp_path / "b", seed=5))
    assert found(document) == [
        ("switches", "cudnn.benchmark"),
        ("seeds", "torch"),
        ("variables", "NCCL_ALGO"),
    ]
    assert [d["second"] for d in document["differences"]] == ["true", "5", "Ring"]


def test_env_refuses_dumps_with_nothing_to_compare(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        entry = {"Tensor.item.0.forward": {"input_args": [], "output": [None]}}
        (tmp_path / name / "dump.json").write_text(json.dumps({"data": entry}))
    done = run("env", tmp_path / "a", tmp_path / "b")
    assert done.returncode == 2 and "in common" in done.stderr


def test_show_goes_from_the_calls_to_a_tensor(opcheck, tmp_path):
    dump = captured(tmp_path / "dump", dtype=torch.bfloat16)
    (gelu,) = [c for c in opcheck("show", dump)["calls"] if c["op"] == "gelu" and c["direction"] == "forward"]
    (call,) = opcheck("show", dump, "--id", gelu["id"])["calls"]
    for name in ("input", "output"):
        opcheck("show", dump, "--id", gelu["id"], "--tensor", name, "--save", tmp_path / f"{name}.npy")
    x, y = (torch.from_numpy(np.load(tmp_path / f"{name}.npy")) for name in ("input", "output"))
    assert torch.equal(torch.nn.functional.gelu(x.bfloat16()).float(), y)
    assert call["outputs"][0]["norm"] == pytest.approx(y.double().norm().item())
    done = run("show", dump, "--id", gelu["id"], "--save", dump / "x.npy")
    assert done.returncode == 2 and "never changes" in done.stderr


def test_show_counts_and_bins_as_numpy_does(opcheck, tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 99)).astype(np.float16)
    x[3, :6] = [0, -0.0, 1e-7, np.nan, np.inf, -np.inf]
    np.save(tmp_path / "x.npy", x)
    shown = opcheck("show", tmp_path / "x.npy")["tensor"]
    assert [shown[key] for key in ("zeros", "nan", "posinf", "neginf", "first_special")] == [
        2,
        1,
        1,
        1,
        [3, 3],
    ]
    assert shown["subnormals"] == ((x != 0) & (abs(x) < 2.0**-14)).sum()
    finite = x[np.isfinite(x)].astype(np.float64)
    for key, values in (("histogram", finite), ("magnitudes", abs(finite[finite != 0]))):
        edges = [item["from"] for item in shown[key]] + [np.inf]
        assert [item["count"] for item in shown[key]] == np.histogram(values, edges)[0].tolist()
        assert sum(item["count"] for item in shown[key]) == values.size


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_masks_leave_the_bins_to_the_scores(opcheck, tmp_path, mask):
    scores = np.random.default_rng(0).uniform(-3, 3, size=(40, 40)).astype(np.float32)
    np.save(tmp_path / "x.npy", scores + np.triu(np.full_like(scores, mask), 1))
    shown = opcheck("show", tmp_path / "x.npy")["tensor"]
    masks, *counts = [item["count"] for item in shown["histogram"]]
    assert masks == shown["magnitudes"][-1]["count"] == 780
    assert counts == np.histogram(scores[np.tril_indices(40)], 10)[0].tolist()
    assert shown["magnitudes"][-2]["from"] < 3 and len(shown["magnitudes"]) > 5


@pytest.mark.parametrize("index", ["1", "-1,2,3", ":,1:3", "...,::-2", "0,...,-9:9", "[1, 3:0:-1]", "2:1"])
def test_show_slices_as_numpy_does(opcheck, tmp_path, index):
    x = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    np.save(tmp_path / "x.npy", x)
    opcheck("show", tmp_path / "x.npy", f"--slice={index}", "--save", tmp_path / "part.npy")
    np.testing.assert_array_equal(
        np.load(tmp_path / "part.npy"), eval(f"x[{index.strip('[]')}]"), strict=True
    )


@pytest.mark.parametrize("index", ["3", "0,0,0", "a", "::0", "0,,"])
def test_show_refuses_a_slice_that_does_not_fit(tmp_path, index):
    np.save(tmp_path / "x.npy", np.zeros((3, 4)))
    done = run("show", tmp_path / "x.npy", "--slice", index)
    assert done.returncode == 2 and "[3, 4]" in done.stderr
