"""Several runs at once, and a system that refuses threads."""

import signal
import sys

import pytest
from workspace import command, without_times


@pytest.mark.parametrize("exists", [False, True])
def test_updates_at_once_keep_every_entry(workspace, exists):
    ids = [entry["id"] for entry in workspace.json("baseline.json")["entries"]]
    update = ["regress", "cases", "--backend", "eigen", "--update-baseline", "--baseline"]
    (workspace / "elsewhere").mkdir()
    (workspace / "elsewhere/link.json").symlink_to("../baseline.json")
    if not exists:
        (workspace / "baseline.json").unlink()
    names = ["baseline.json", "elsewhere/link.json"] * 3
    runs = [
        workspace.start(*update, name, "--id", id, faults={"SLOW_SYNC": 100}) for name, id in zip(names, ids)
    ]
    assert [workspace.finish(run) for run in runs] == [0] * 6
    assert len(workspace.json("baseline.json")["entries"]) == (12 if exists else 6)
    assert not list(workspace.path.rglob(".opcheck*"))


def test_runs_at_once_keep_their_own_files_in_one_folder(workspace):
    runs = [workspace.start("-i", "dump", "-o", "out", faults={"SLOW_SYNC": 100}) for _ in range(3)]
    assert [workspace.finish(run) for run in runs] == [1] * 3
    assert len(list((workspace / "out").glob("*.json"))) == 3


def test_a_killed_update_blocks_no_other(workspace):
    update = [*command("regress"), "--update-baseline"]
    assert workspace.run(*update, kernels="version=2", faults={"ON_SYNC": 9}) == -signal.SIGKILL
    assert workspace.run(*update, kernels="version=2") == 0
    assert not (workspace / ".opcheck.lock").exists()


@pytest.mark.parametrize("allowed", [0, 1, 5])
@pytest.mark.parametrize("name", ["check", "replay", "sweep", "compare", "overflow", "advise"])
def test_fewer_threads_give_the_same_report(workspace, name, allowed):
    arguments = [*command(name), "--threads", "8", "--json", "out.json"]
    status, expected = workspace.run(*arguments), without_times(workspace.json())
    (workspace / "out.json").unlink()
    assert workspace.run(*arguments, faults={"THREADS": allowed}) == status
    assert without_times(workspace.json()) == expected
    assert "refused to start 8 threads" in workspace.err


@pytest.mark.parametrize("backend", ["onednn", "eigen"])
def test_built_in_backends_start_no_thread(workspace, backend, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert workspace.run("-i", "dump", "--backend", backend, faults={"THREADS": 0}) == 0


def test_a_worker_that_gets_no_thread_is_told_the_remedy(workspace):
    team = "ctypes.CDLL('libgomp.so.1').GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)"
    (workspace / "k.py").write_text(f"import ctypes\n{team}\ndef exp(input): ...")
    flags = ("--backend", "python:k.py", "--python", sys.executable)
    assert workspace.run("-i", "cases", *flags, faults={"THREADS": 0}) == 2
    assert "could not start a thread. Set OMP_NUM_THREADS=1" in workspace.err
