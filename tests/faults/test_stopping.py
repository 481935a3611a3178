"""Ctrl-C, SIGTERM and kill -9, and going on afterwards."""

import signal
from pathlib import Path

import pytest
from workspace import COMMANDS, command, wait_until, without_times

RESUMABLE = [*command("replay"), "--resume", "journal", "--json", "out.json"]


def journal_lines(workspace):
    return (workspace / "journal").read_bytes().count(b"\n") if (workspace / "journal").exists() else 0


def processes_in(folder):
    def is_there(process):
        try:
            return (process / "cwd").readlink() == folder.resolve()
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if is_there(process)]


def results_of_a_clean_run(workspace):
    assert workspace.run(*command("replay"), "--json", "clean.json") == 0
    return without_times(workspace.json("clean.json")["results"])


@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_while_writing_leaves_nothing(workspace, name):
    (workspace / "out.json").write_text("old")
    before = workspace.contents()
    faults = {"ON_SYNC": int(signal.SIGINT)}
    assert workspace.run(*command(name), "--json", "out.json", faults=faults) == -signal.SIGINT
    assert "stopped by Ctrl-C" in workspace.err
    assert ("--resume FILE" in workspace.err) == (name in ("check", "replay", "regress"))
    assert workspace.contents() == before


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_baseline_outlives_a_stop_while_it_is_written(workspace, stop):
    old = (workspace / "baseline.json").read_text()
    update = [*command("regress"), "--update-baseline"]
    assert workspace.run(*update, kernels="version=2", faults={"ON_SYNC": int(stop)}) == -stop
    assert (workspace / "baseline.json").read_text() == old
    assert workspace.run(*update, kernels="version=2") == 0
    assert '"2.0"' in (workspace / "baseline.json").read_text()


def test_a_killed_extract_leaves_no_dump_and_blocks_no_other(workspace):
    assert workspace.run(*command("extract"), faults={"ON_SYNC": 9, "SPARED": 1}) == -signal.SIGKILL
    assert not (workspace / "repro").exists()
    assert workspace.run(*command("extract")) == 0
    assert workspace.run("-i", "repro") == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_goes_on(workspace, stop):
    process = workspace.start(*RESUMABLE, kernels="wait=200")
    wait_until(lambda: journal_lines(workspace) > 1)
    assert len(processes_in(workspace.path)) > 1
    process.send_signal(stop)
    assert workspace.finish(process) == -stop
    assert stop == signal.SIGKILL or "Run the same command to go on from journal" in workspace.err
    wait_until(lambda: not processes_in(workspace.path))
    assert not (workspace / "out.json").exists()
    finished = journal_lines(workspace) - 1
    assert workspace.run(*RESUMABLE) == 0
    assert workspace.json()["summary"]["resumed"] == finished
    assert without_times(workspace.json()["results"]) == results_of_a_clean_run(workspace)


@pytest.mark.parametrize("padding", [b"", b"\0" * 5000])
def test_a_journal_that_is_torn_anywhere_gives_the_same_report(workspace, padding):
    arguments = ["-i", "dump", "--resume", "journal", "--json", "out.json"]
    assert workspace.run(*arguments) == 1
    whole, expected = (workspace / "journal").read_bytes(), workspace.json()["results"]
    header = whole.index(b"\n") + 1  # It is synced, so a power cut leaves no zeros in it
    for size in [header, len(whole) - 2, *range(header if padding else 1, len(whole), len(whole) // 7)]:
        (workspace / "journal").write_bytes(whole[:size] + padding)
        assert workspace.run(*arguments) == 1
        assert workspace.json()["results"] == expected
        whole_lines = whole[: size + (not padding)].count(b"\n")  # One that lacks only its newline counts
        assert workspace.json()["summary"]["resumed"] == max(whole_lines - 1, 0)


def test_a_journal_on_a_disk_that_fills_ends_the_run_and_stays_whole(workspace):
    arguments = ["-i", "cases", "--resume", "journal", "--json", "out.json"]
    assert workspace.run(*arguments, room=2500) == 2
    assert "journal: cannot write it" in workspace.err
    assert (workspace / "journal").read_bytes().endswith(b"}\n")
    finished = journal_lines(workspace) - 1
    assert workspace.run(*arguments) == 0
    assert 0 < workspace.json()["summary"]["resumed"] == finished < 6
