"""Ctrl-C, SIGTERM and kill -9, and going on afterwards."""

import signal
from pathlib import Path

import pytest
from desk import COMMANDS, command, wait_until, without_times

RESUMABLE = [*command("replay"), "--resume", "journal", "--json", "out.json"]


def journal_lines(desk):
    return (desk / "journal").read_bytes().count(b"\n") if (desk / "journal").exists() else 0


def processes_in(folder):
    def is_there(process):
        try:
            return (process / "cwd").readlink() == folder.resolve()
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if is_there(process)]


def results_of_a_clean_run(desk):
    assert desk.run(*command("replay"), "--json", "clean.json") == 0
    return without_times(desk.json("clean.json")["results"])


@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_while_writing_leaves_nothing(desk, name):
    (desk / "out.json").write_text("old")
    before = desk.contents()
    faults = {"ON_SYNC": int(signal.SIGINT)}
    assert desk.run(*command(name), "--json", "out.json", faults=faults) == -signal.SIGINT
    assert "stopped by Ctrl-C" in desk.err
    assert ("--resume FILE" in desk.err) == (name in ("check", "replay", "regress"))
    assert desk.contents() == before


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_baseline_outlives_a_stop_while_it_is_written(desk, stop):
    old = (desk / "baseline.json").read_text()
    update = [*command("regress"), "--update-baseline"]
    assert desk.run(*update, kernels="version=2", faults={"ON_SYNC": int(stop)}) == -stop
    assert (desk / "baseline.json").read_text() == old
    assert desk.run(*update, kernels="version=2") == 0
    assert '"2.0"' in (desk / "baseline.json").read_text()


def test_a_killed_extract_leaves_no_dump_and_blocks_no_other(desk):
    assert desk.run(*command("extract"), faults={"ON_SYNC": 9, "SPARED": 1}) == -signal.SIGKILL
    assert not (desk / "repro").exists()
    assert desk.run(*command("extract")) == 0
    assert desk.run("-i", "repro") == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_goes_on(desk, stop):
    process = desk.start(*RESUMABLE, kernels="wait=200")
    wait_until(lambda: journal_lines(desk) > 1)
    assert len(processes_in(desk.path)) > 1
    process.send_signal(stop)
    assert desk.finish(process) == -stop
    assert stop == signal.SIGKILL or "Run the same command to go on from journal" in desk.err
    wait_until(lambda: not processes_in(desk.path))
    assert not (desk / "out.json").exists()
    finished = journal_lines(desk) - 1
    assert desk.run(*RESUMABLE) == 0
    assert desk.json()["summary"]["resumed"] == finished
    assert without_times(desk.json()["results"]) == results_of_a_clean_run(desk)


@pytest.mark.parametrize("padding", [b"", b"\0" * 5000])
def test_a_journal_that_is_torn_anywhere_gives_the_same_report(desk, padding):
    arguments = ["-i", "dump", "--resume", "journal", "--json", "out.json"]
    assert desk.run(*arguments) == 1
    whole, expected = (desk / "journal").read_bytes(), desk.json()["results"]
    header = whole.index(b"\n") + 1  # It is synced, so a power cut leaves no zeros in it
    for size in [header, len(whole) - 2, *range(header if padding else 1, len(whole), len(whole) // 7)]:
        (desk / "journal").write_bytes(whole[:size] + padding)
        assert desk.run(*arguments) == 1
        assert desk.json()["results"] == expected
        whole_lines = whole[: size + (not padding)].count(b"\n")  # One that lacks only its newline counts
        assert desk.json()["summary"]["resumed"] == max(whole_lines - 1, 0)


def test_a_journal_on_a_disk_that_fills_ends_the_run_and_stays_whole(desk):
    arguments = ["-i", "cases", "--resume", "journal", "--json", "out.json"]
    assert desk.run(*arguments, room=2500) == 2
    assert "journal: cannot write it" in desk.err
    assert (desk / "journal").read_bytes().endswith(b"}\n")
    finished = journal_lines(desk) - 1
    assert desk.run(*arguments) == 0
    assert 0 < desk.json()["summary"]["resumed"] == finished < 6
