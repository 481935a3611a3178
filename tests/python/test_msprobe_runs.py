"""Each command on dumps that msProbe itself wrote."""

import collections
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from built import PROGRAM

HERE = Path(__file__).parent
TASKS = ["tensor", "statistics"]
RUNS = ["sound", "faulty", "bf16", "fp16"]


def run(*arguments):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """A folder that holds TASK/RUN/step0."""
    pytest.importorskip("msprobe")
    folder = tmp_path_factory.mktemp("msprobe")
    environment = {**os.environ, "PYTHONPATH": str(HERE.parents[1] / "scripts"), "OMP_NUM_THREADS": "1"}
    for task in TASKS:
        command = [sys.executable, HERE / "msprobe_runs.py", folder, task]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        for step, name in enumerate(RUNS):
            shutil.move(folder / task / f"step{step}", folder / task / name / "step0")
    return folder


def test_exactly_the_faulty_gelu_fails(opcheck, dumps):
    results = opcheck("--input", dumps / "tensor/faulty")["results"]
    flagged = [(r["op"], r["direction"], r["cause"]) for r in results if r["verdict"] not in ("pass", "skip")]
    assert flagged == [("gelu", "forward", "approximation")]


@pytest.mark.parametrize("name", ["sound", "bf16", "fp16"])
def test_sound_runs_have_no_finding(opcheck, dumps, name):
    summary = opcheck("--input", dumps / "tensor" / name)["summary"]
    assert summary["exit_status"] == 0 and summary["pass"] > 20
    assert run("overflow", "--input", dumps / "tensor" / name).returncode == 0


@pytest.mark.parametrize("backend", ["onednn", "eigen", "torch", "onnxruntime", "tvm"])
def test_the_calls_are_replayed(opcheck, dumps, backend):
    results = opcheck("--input", dumps / "tensor/sound", "--backend", backend, "--python", sys.executable)
    verdicts = collections.Counter(r["verdict"] for r in results["results"])
    assert verdicts["error"] == 0 and verdicts["pass"] >= 10


def test_statistics_are_replayed_only_on_request(opcheck, dumps):
    refused = run("--input", dumps / "statistics/sound")
    assert refused.returncode == 2 and "statistics only" in refused.stderr
    summary = opcheck("--input", dumps / "statistics", "--backend", "eigen")["summary"]
    assert summary["error"] == 0 and summary["generated_inputs"] > 40


def test_the_csv_files_have_msprobes_columns(dumps, tmp_path):
    assert run("--input", dumps / "tensor/sound", "--standard", "msprobe", "-o", tmp_path).returncode == 0
    (result,), (details,) = (list(tmp_path.glob(f"*_{kind}_*.csv")) for kind in ("result", "details"))
    assert result.read_text().startswith(
        "\ufeffAPI name,Forward Test Success,Backward Test Success,Message\n"
    )
    assert details.read_text().startswith("\ufeffAPI Name,Bench Dtype,DEVICE Dtype,Shape,")


@pytest.mark.parametrize("golden", TASKS)
@pytest.mark.parametrize("device", TASKS)
def test_compare_finds_the_gelu(opcheck, dumps, device, golden):
    found = opcheck("compare", "--input", dumps / device / "faulty", "--golden", dumps / golden / "sound")
    assert found["first_divergence"].endswith("Functional.gelu.0.forward")


@pytest.mark.parametrize("task", TASKS)
def test_a_dump_equals_itself(dumps, task):
    assert run("compare", "--input", dumps / task / "bf16", "--golden", dumps / task / "bf16").returncode == 0


def test_compare_refuses_paths_at_the_wrong_level(dumps):
    for path in [dumps / "tensor", next((dumps / "tensor/faulty").rglob("dump_tensor_data"))]:
        done = run("compare", "--input", path, "--golden", dumps / "tensor/sound")
        assert done.returncode == 2 and "wrong level" in done.stderr


@pytest.mark.parametrize("task", TASKS)
def test_env_does_not_take_a_faulty_kernel_for_other_inputs(opcheck, dumps, task):
    document = opcheck("env", dumps / task / "faulty", dumps / task / "sound")
    assert document["differences"] == []
    assert document["weights"]["identical"] + document["weights"]["alike"] == 7
    assert document["inputs"]["identical"] + document["inputs"]["alike"] > 0
