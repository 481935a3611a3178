"""The manual's commands and Python examples run as they are written, in order, on small inputs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from atb_dump import write_operation
from built import IMPORT_PATH
from manual import ROOT, blocks, each_page, spans
from msprobe_dump import Dump

# Builds and installs are run by .ci/run and .ci/packaging, and launchers by scripts/test-on-slurm.
# Measurements take too long.
ELSEWHERE = re.compile(r"(make|cmake|conda|pip|\.ci/\S+|mpirun) |.*\bsbatch |.*\bbench/")
PLACEHOLDER = re.compile(r" (\.\.\.|'?(?!GELU)[A-Z]+\b)")
ON_THIS_MACHINE = {"torch:cuda": "torch:cpu", '"cuda"': '"cpu"', "--nproc-per-node 8": "--standalone"}

FEW_CASES = f"rm -r cases; mkdir cases; cp '{ROOT}/tests/regression/suite.json' cases"
ACCEPT = "--baseline baseline.json --update-baseline"
TAKEN_AS_DONE = {
    "README.md": f"{FEW_CASES}; opcheck regress cases --backend ./kernels.so {ACCEPT}",
    "clusters.md": f"opcheck regress dump {ACCEPT}",
    "migrating.md": "opcheck -i dump --details --json a.json; cp a.json b.json; cp -r dump/step0/rank0/* .",
    "regression.md": f"{FEW_CASES}; opcheck regress cases --backend ./kernels.so {ACCEPT} --json night.json",
}


def examples(page):
    """Each one's language and text."""
    for language, text in blocks(page):
        if language in ("c", "python"):
            yield language, text
        for line in text.splitlines():
            if language == "sh" or line.startswith("$ "):
                yield "sh", line.removeprefix("$ ")
    yield from (("sh", span) for span in spans(page) if re.match(r"opcheck (\w+ )?-\S+ \S", span))


def is_runnable(language, text):
    if language == "python":
        return "opcheck." in text
    return language == "c" or not (ELSEWHERE.match(text) or PLACEHOLDER.search(text.split("#")[0]))


def write_dumps(folder):
    x, weight = torch.randn(4, 16), torch.randn(16, 16)
    for step, rank in [(0, 0), (1, 0), (1, 1)]:
        dump = Dump(folder / "dump", step, rank)
        for _ in range(2 - step):
            dump.add("Functional.linear", [x, weight], {}, x @ weight.T)
        dump.add("Functional.gelu", [x], {}, torch.nn.functional.gelu(x))
        dump.save()
    for name in ["npu", "gpu", "npu_dump", "gpu_dump", "npu-dump", "gpu-dump", "device", "bench"]:
        shutil.copytree(folder / "dump", folder / name)
    for tensors in ["msit_dump_20250101_120000/tensors", "atb_dump_data/data"]:
        operation = folder / tensors / "0_4100/1/0_LinearOperation"
        write_operation(operation, {"hasBias": False}, [x, weight], {"outtensor0": x @ weight.T})
    (folder / "case").mkdir()
    normalized = torch.nn.functional.layer_norm(x, [16], weight[0], eps=1e-6)
    for name, tensor in {"input_0": x, "input_1": weight[0], "output_0": normalized}.items():
        np.save(folder / "case" / name, tensor)
    torch.save(x, folder / "tensor.pt")


def write_onnx(folder):
    model = """<ir_version: 9, opset_import: ["": 18]>
        g (int64[6] input_ids, int64[6] attention_mask) => (int64[6] y) {
            y = Mul(input_ids, attention_mask)
        }"""
    onnx.save(onnx.parser.parse_model(model), folder / "model.onnx")
    for name in ["ids", "mask"]:
        np.save(folder / name, np.arange(6))
    node_test = "onnx/backend/test/data/node/test_relu"
    shutil.copytree(Path(onnx.__file__).parents[1] / node_test, folder / "data" / node_test)


@pytest.fixture(scope="module")
def files(program, tmp_path_factory):
    """What the pages take a reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    torch.manual_seed(0)
    write_dumps(folder)
    write_onnx(folder)
    shutil.copytree(ROOT / "cases", folder / "cases")
    shutil.copy(Path(__file__).with_name("train.py"), folder)
    links = {
        "build": program.parent,
        "include": ROOT / "include",
        "kernels.so": program.with_name("tunable_plugin.so"),
        "kernels.py": ROOT / "examples/python/numpy_kernels.py",
        "log": ROOT / "tests/fixtures/monitor-v1",
        "venv": sys.prefix,
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder


@each_page
def test_examples_run(page, files, program, tmp_path):
    folder = shutil.copytree(files, tmp_path / "reader", symlinks=True)
    path = os.pathsep.join([str(program.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {
        **os.environ,
        "PATH": path,
        "PYTHONPATH": IMPORT_PATH,
        "HOME": folder,
        "OPCHECK": folder,
    }

    def run(*command):
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    run("bash", "-ec", TAKEN_AS_DONE.get(page.name, "")).check_returncode()
    for language, text in filter(lambda example: is_runnable(*example), examples(page)):
        for theirs, ours in {**ON_THIS_MACHINE, " onnx/": " data/onnx/"}.items():
            text = text.replace(theirs, ours)
        if re.search(r'-o dump/|\("dump/"', text):
            shutil.rmtree(folder / "dump")
        if language == "c":
            (folder / "gelu.c").write_text(text)
            continue
        prelude = "import opcheck\nfrom train import *\n"
        done = run("bash", "-c", text) if language == "sh" else run(sys.executable, "-c", prelude + text)
        # Status 1 is a finding only if the program itself gives it.
        allowed = (0, 1) if language == "sh" and re.match(r"\S*opcheck\"? ", text) else (0,)
        assert done.returncode in allowed, f"{text}\n{done.stdout}{done.stderr}"


def test_most_examples_are_run():
    every = [example for page in (ROOT / "docs").glob("*.md") for example in examples(page)]
    assert sum(is_runnable(*example) for example in every) > len(every) / 2
