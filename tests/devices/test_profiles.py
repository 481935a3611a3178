"""Choosing a profile, adding one, and replaying with its model."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
import torch
from hardware import convolution, normal, tensor_core, with_bits, write

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "tests/fixtures/device-1.json"


@pytest.mark.parametrize(
    ("profile", "names"),
    [
        ("volta", ["Tesla V100-PCIE-16GB", "v100s"]),
        ("turing", ["Tesla T4", "Quadro RTX 4000", "NVIDIA GeForce RTX 2080 Ti"]),
        ("ampere", ["NVIDIA A100-SXM4-80GB", "NVIDIA A10G", "NVIDIA A2", "NVIDIA RTX A6000", "rtx3090"]),
        ("ada", ["NVIDIA L40S", "NVIDIA RTX 4000 Ada Generation", "NVIDIA RTX 5000 Ada Generation"]),
        ("hopper", ["Hopper", "h100", "NVIDIA H20-3e", "NVIDIA GH200 480GB"]),
        ("blackwell", ["NVIDIA B200", "NVIDIA GB10", "NVIDIA RTX PRO 6000 Blackwell Server Edition"]),
        ("cdna2", ["AMD Instinct MI250X/MI250", "gfx90a"]),
        ("cdna3", ["AMD Instinct MI300X", "mi325x"]),
        ("ascend-910b", ["Ascend910B3", "910b", "Ascend910_9391", "Ascend 910B", "Ascend"]),
        ("ascend-950", ["Ascend950PR_9599"]),
    ],
)
def test_a_model_has_its_profile(opcheck, profile, names):
    found = [opcheck("devices", "--device", name)["devices"][0]["name"] for name in names]
    assert found == ["npu" if name == "Ascend" else profile for name in names]


def test_each_profile_says_where_it_comes_from_and_whether_it_was_measured(opcheck):
    profiles = {profile["name"]: profile for profile in opcheck("devices")["devices"]}
    assert all(profile["source"] for profile in profiles.values())
    assert profiles["hopper"]["measured"] and not profiles["ascend-910b"]["measured"]
    page = (ROOT / "docs/devices.md").read_text()
    assert [name for name in profiles if f"`{name}`" not in page] == []


def test_a_file_adds_a_profile(judged):
    x, w = normal(1, 32, 8, 8), normal(16, 32, 3, 3, seed=1)
    y = convolution(x, w, lambda a, b: tensor_core(with_bits(a, 8), with_bits(b, 8), 32, 24))
    calls = {"conv": ("conv2d", {"input": x, "weight": w}, y, {"padding": 1})}
    result = judged({}, calls, "--device", EXAMPLE)["conv"]
    assert (result["verdict"], result["device"], result["mode"]["name"]) == ("pass", "example", "FP17")
    assert (
        judged({"switches": {"example.fast": "No"}}, calls, "--device", EXAMPLE)["conv"]["verdict"] == "fail"
    )
    assert judged({}, calls, "--device", "hopper")["conv"]["verdict"] == "fail"


def test_the_schema_fits_the_example_and_the_built_in_profiles():
    schema = json.loads((ROOT / "schemas/device.schema.json").read_text())
    built_in = json.loads((ROOT / "src/devices/profiles.json").read_text())
    for profile in [json.loads(EXAMPLE.read_text()), *({"schema": 1, **each} for each in built_in)]:
        jsonschema.validate(profile, schema)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"schema": 2}, "Upgrade opcheck"),
        ({"extends": "hoper"}, "Did you mean 'hopper'"),
        ({"units": {"u": {"method": "aligned"}}}, "alignment_bits"),
        ({"units": {"u": {"products": 0}}}, "from 1 to"),
        ({"units": {"u": {"products": 8, "promotion": 12}}}, "multiple"),
        ({"units": {"u": {"factors": ["int8"]}}}, "floating-point"),
        ({"units": {"u": None}}, "inherits nothing"),
        ({"modes": {"m": {"operators": ["matmul"], "factors": ["fp32"]}}}, "fraction_bits"),
        (
            {"modes": {"m": {"kind": "split-k", "operators": ["matmul"], "factors": ["bf16"], "unit": "u"}}},
            "no unit",
        ),
        ({"mode": {}}, "modes"),
    ],
)
def test_a_bad_profile_is_refused_with_its_file_and_the_cause(program, tmp_path, members, words):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps({"schema": 1, "name": "mine", **members}))
    done = subprocess.run([program, "devices", "--device", file], capture_output=True, text=True)
    assert done.returncode == 2 and str(file) in done.stderr and words in done.stderr, done.stderr


def test_an_unknown_device_is_refused_with_the_choices(program):
    done = subprocess.run(
        [program, "--input", ROOT / "cases/demo", "--device", "hoppr"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "Did you mean 'hopper'" in done.stderr and "ascend-910b" in done.stderr


def test_a_journal_belongs_to_its_device(program, tmp_path):
    x = normal(4, 4)
    dump = write(tmp_path / "dump", {}, {"mm": ("mm", {"input": x, "other": x}, x @ x)})
    command = [program, "--input", dump, "--resume", tmp_path / "journal"]
    subprocess.run(command, capture_output=True, check=True)
    done = subprocess.run([*command, "--device", "h100"], capture_output=True, text=True)
    assert done.returncode == 2 and "--device" in done.stderr


def test_every_profile_replays_products_that_its_own_budget_passes(opcheck):
    backends = [f"emulate:{profile['name']}" for profile in opcheck("devices")["devices"]]
    operators = "linear,addmm,bmm,conv2d,conv_transpose2d,scaled_mm"
    report = opcheck("--input", ROOT / "cases/quick", "--op", operators, "--backend", ",".join(backends))
    unsound = [r for r in report["results"] if r["verdict"] not in ("pass", "skip") and r["cause"] != "range"]
    assert [(r["id"], r["backend"], r["message"]) for r in unsound] == []
    assert {r["backend"] for r in report["results"] if r["verdict"] == "pass"} == set(backends)
    assert {"TF32", "HF32"} <= {mode["name"] for mode in report["modes"]}


def test_the_backend_gives_the_errors_of_an_independent_model(judged):
    a, b = normal(8, 1024).abs().half(), normal(1024, 8, seed=1).abs().half()
    calls = {"mm": ("mm", {"input": a, "other": b}, tensor_core(a, b, 4, 23, least=2**-14))}
    captured = judged({}, calls, "--device", "v100")["mm"]["metrics"]
    assert judged({}, calls, "--backend", "emulate:v100")["mm"]["metrics"]["rms"] == captured["rms"] > 0
    assert judged({}, calls, "--backend", "emulate:h100")["mm"]["metrics"]["rms"] < captured["rms"] / 2


def test_the_backend_follows_the_recorded_switches(judged):
    x = normal(16, 64, dtype=torch.float32)
    calls = {"mm": ("mm", {"input": x, "other": x.T}, x @ x.T)}
    for allowed in (False, True):
        environment = {"device": "cpu", "switches": {"cuda.matmul.allow_tf32": allowed}}
        result = judged(environment, calls, "--backend", "emulate:a100")["mm"]
        assert (result["verdict"], "TF32" in result["implementation"], bool(result["mode"])) == (
            "pass",
            allowed,
            allowed,
        )
