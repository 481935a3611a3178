"""Full disks, read-only folders, closed pipes, and outputs that are no plain files."""

import errno
import json
import os
import signal
import stat

import pytest
from workspace import COMMANDS, OUTPUTS, command, wait_until

UPDATE = [*command("regress"), "--update-baseline"]
PLACES = [*OUTPUTS, ("check", "-o"), ("check", "--resume"), ("regress", "--resume")]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(("name", "flag"), OUTPUTS)
def test_a_disk_that_fills_keeps_the_old_file(workspace, name, flag):
    target = "old.npy" if flag == "--save" else "old"
    (workspace / target).write_text("old")
    before = workspace.contents()
    assert workspace.run(*command(name), flag, target, room=64) == 2
    assert "cannot write it: File too large. Make room" in workspace.err
    assert workspace.contents() == before


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EDQUOT, errno.EIO])
def test_a_baseline_outlives_a_write_that_fails_late(workspace, error):
    before = workspace.contents()
    assert workspace.run(*UPDATE, kernels="version=2", faults={"ON_SYNC": -error}) == 2
    assert f"baseline.json: cannot write it: {os.strerror(error)}" in workspace.err
    assert workspace.contents() == before


@pytest.mark.parametrize(("name", "flag"), PLACES)
def test_an_unwritable_place_is_refused(workspace, name, flag):
    (workspace / "locked").mkdir(0o555)
    before = workspace.contents()
    assert workspace.run(*command(name), flag, "locked/x.npy" if flag == "--save" else "locked/x") == 2
    assert "locked/x" in workspace.err and "Permission denied" in workspace.err
    assert workspace.out == "" and workspace.contents() == before


@pytest.mark.parametrize("place", ["loop", "loop/x", "saved.json/x", "new/", "n" * 300, "/dev/fd/99", "full"])
def test_a_hopeless_place_is_refused_before_any_input_is_read(workspace, place):
    (workspace / "loop").symlink_to("loop")
    assert workspace.run("-i", "absent", "--json", place, room=0 if place == "full" else None) == 2
    assert workspace.err.startswith(f"opcheck: {place}: cannot write it")


def test_so_are_a_baseline_and_a_reproducer(workspace):
    (workspace / "locked").mkdir(0o555)
    for words in ("regress absent --update-baseline --baseline locked/x", "extract -i absent -o locked/x"):
        assert workspace.run(*words.split()) == 2
        assert workspace.err.startswith("opcheck: locked/x: cannot write it")


def test_one_report_that_fails_costs_no_other(workspace):
    for name, last in (("check", "--junit"), ("regress", "--html"), ("overflow", "--html")):
        assert workspace.run(*command(name), "--json", "/dev/full", last, name) == 2
        assert "No space left" in workspace.err and workspace.out
        assert (workspace / name).read_text().rstrip().endswith(("</html>", "</testsuites>"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_standard_output_is_an_error(workspace, name):
    with open("/dev/full", "w") as full:
        assert workspace.run(*command(name), "--json", "out.json", stdout=full) == 2
    assert "standard output: cannot write it: No space left" in workspace.err
    assert workspace.json()


def test_so_it_is_for_help(workspace):
    with open("/dev/full", "w") as full:
        assert workspace.run("--help", stdout=full) == 2


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_pipe_ends_it_quietly_after_the_files(workspace, name, closed_pipe):
    flags = (
        ["--json", "out"] if name in ("extract", "ops", "thresholds") else ["--json", "-", "--html", "out"]
    )
    assert workspace.run(*command(name), *flags, stdout=closed_pipe) == -signal.SIGPIPE
    assert "cannot write" not in workspace.err
    assert (workspace / "out").read_text().rstrip().endswith(("}", "</html>"))


def test_a_closed_standard_error_costs_no_report(workspace, closed_pipe):
    assert workspace.run("-i", "dump", "--json", "-", stderr=closed_pipe) == 1
    assert json.loads(workspace.out)["summary"]["fail"] == 1


def test_no_file_takes_the_place_of_a_closed_stream(workspace):
    assert (
        workspace.run(*command("replay"), "--resume", "journal", "--json", "out.json", closed=(0, 1, 2)) == 2
    )
    assert set(workspace.verdicts().values()) == {"pass"}
    assert len([json.loads(line) for line in (workspace / "journal").read_text().splitlines()]) == 7


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_by_name_is_added_to(workspace, name):
    (workspace / "link").symlink_to("/dev/stdout")
    (workspace / "job.log").write_text("earlier\n")
    with (workspace / "job.log").open("a") as log:
        assert workspace.run("-i", "dump", "--json", name, stdout=log) == 1
    first, rest = (workspace / "job.log").read_text().split("\n", 1)
    assert first == "earlier" and json.loads(rest)["results"]
    assert "FAIL gelu" in workspace.err


def test_a_pipe_that_does_not_block_gets_everything(workspace):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    filler = os.write(writer, b" " * (1 << 20))
    process = workspace.start("-i", "dump", "--json", "-", "--csv", "first.csv", stdout=writer)
    os.close(writer)
    wait_until((workspace / "first.csv").exists)
    with open(reader, "rb") as pipe:
        assert json.loads(pipe.read()[filler:])["results"]
    assert workspace.finish(process) == 1


def test_links_and_permissions_survive(workspace):
    (workspace / "latest.json").symlink_to("reports/new.json")
    (workspace / "baseline.json").rename(workspace / "real.json")
    (workspace / "baseline.json").symlink_to("real.json")
    (workspace / "real.json").chmod(0o660)
    assert workspace.run(*UPDATE, "--json", "latest.json", kernels="version=2") == 0
    assert (workspace / "latest.json").is_symlink() and workspace.json("reports/new.json")["results"]
    assert (workspace / "baseline.json").is_symlink() and '"2.0"' in (workspace / "real.json").read_text()
    assert stat.S_IMODE((workspace / "real.json").stat().st_mode) == 0o660


def test_an_update_keeps_what_another_wrote_meanwhile(workspace):
    slow = workspace.start(*UPDATE, "--resume", "journal", kernels="wait=100 version=2")
    wait_until((workspace / "journal").exists)
    slow.send_signal(signal.SIGSTOP)
    assert workspace.run(*[word.replace("kernels.so", "eigen") for word in UPDATE]) == 0
    slow.send_signal(signal.SIGCONT)
    assert workspace.finish(slow) == 0
    assert len(workspace.json("baseline.json")["entries"]) == 12


@pytest.mark.parametrize("hardship", [{"room": 100_000}, {"faults": {"NO_SHARED_MEMORY": 1}}])
def test_no_memory_to_share_with_a_worker_is_an_error_of_the_call(workspace, hardship):
    assert workspace.run(*command("replay"), "--json", "out.json", **hardship) == 3
    assert all(
        "memory to share with the worker" in result["message"] for result in workspace.json()["results"]
    )
