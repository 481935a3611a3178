"""The Python side on a disk that fills, in a folder that cannot be written, and under Ctrl-C."""

import contextlib
import json
import os
import resource
import subprocess
import sys

import pytest
import torch
from workspace import ROOT, obey_permissions

from opcheck import capture, monitor
from opcheck.dump import DumpWriter


@contextlib.contextmanager
def room(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def whole_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("size", [4, 100_000], ids=["in the index", "in a tensor"])
def test_a_capture_that_fills_the_disk_is_no_pass(workspace, size):
    with room(20_000), capture(workspace / "new"):
        x = -torch.ones(4)
        for _ in range(100):
            x = -torch.ones(size)
    assert x.sum() == -size
    assert whole_lines(workspace / "new/opcheck.jsonl")
    assert all(file.stat().st_size < 1000 for file in (workspace / "new/tensors").iterdir())
    assert workspace.run("-i", "new", "--json", "out.json") == 3
    assert workspace.json()["summary"]["pass"] > 0 and "cut short" in workspace.out


def test_a_monitor_that_fills_the_disk_lets_the_training_go_on(workspace, monkeypatch):
    model = torch.nn.Linear(2, 2)
    with open("/dev/full", "w", buffering=1) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", full)
        with room(2000), monitor(workspace / "new", model) as watch:
            for _ in range(100):
                model(torch.ones(2))
                watch.step()
        with contextlib.suppress(OSError):
            full.close()
    assert 3 < len(whole_lines(workspace / "new/monitor.jsonl")) < 100


def test_ctrl_c_is_noted(workspace):
    with pytest.raises(KeyboardInterrupt), capture(workspace / "new"):
        torch.ones(2).neg()
        raise KeyboardInterrupt
    assert workspace.run("-i", "new") == 0
    assert "the run ended with KeyboardInterrupt" in workspace.out


def test_a_writer_that_is_interrupted_does_not_mark_its_dump_as_whole(workspace):
    with pytest.raises(KeyboardInterrupt), DumpWriter(workspace / "new", {}):
        raise KeyboardInterrupt
    assert workspace.run("-i", "new") == 3


def test_a_place_without_room_is_refused_before_the_run(workspace):
    with room(0), pytest.raises(OSError, match="new: cannot write there"):
        capture(workspace / "new")


def test_so_is_one_that_is_read_only(workspace):
    (workspace / "locked").mkdir(0o555)
    code = "from opcheck.writing import *; require_writable(Path('locked'))"
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    settings = {"cwd": workspace.path, "env": environment, "preexec_fn": obey_permissions}
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True, **settings)
    assert "PermissionError: locked: cannot write there" in done.stderr


def test_a_script_whose_path_is_not_utf8(workspace):
    script = workspace / os.fsdecode("算子.py".encode("gbk"))
    script.write_text("torch.ones(2).neg()  # 取负 😀\n", encoding="utf-8")
    with capture(script.with_suffix("")):
        exec(compile(script.read_bytes(), script, "exec"), {"torch": torch})
    assert workspace.run("-i", script.stem, "--op", "neg", "--json", "out.json") == 0
    assert "取负 😀" in workspace.json()["results"][0]["source"]["code"]
