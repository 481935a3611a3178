"""Full disks, read-only folders, closed pipes, and outputs that are no plain files."""

import errno
import json
import os
import signal
import stat

import pytest
from desk import COMMANDS, OUTPUTS, command, wait_until

UPDATE = [*command("regress"), "--update-baseline"]
PLACES = [*OUTPUTS, ("check", "-o"), ("check", "--resume"), ("regress", "--resume")]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(("name", "flag"), OUTPUTS)
def test_a_disk_that_fills_keeps_the_old_file(desk, name, flag):
    target = "old.npy" if flag == "--save" else "old"
    (desk / target).write_text("old")
    before = desk.contents()
    assert desk.run(*command(name), flag, target, room=64) == 2
    assert "cannot write it: File too large. Make room" in desk.err
    assert desk.contents() == before


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EDQUOT, errno.EIO])
def test_a_baseline_outlives_a_write_that_fails_late(desk, error):
    before = desk.contents()
    assert desk.run(*UPDATE, kernels="version=2", faults={"ON_SYNC": -error}) == 2
    assert f"baseline.json: cannot write it: {os.strerror(error)}" in desk.err
    assert desk.contents() == before


@pytest.mark.parametrize(("name", "flag"), PLACES)
def test_an_unwritable_place_is_refused(desk, name, flag):
    (desk / "locked").mkdir(0o555)
    before = desk.contents()
    assert desk.run(*command(name), flag, "locked/x.npy" if flag == "--save" else "locked/x") == 2
    assert "locked/x" in desk.err and "Permission denied" in desk.err
    assert desk.out == "" and desk.contents() == before


@pytest.mark.parametrize("place", ["loop", "loop/x", "saved.json/x", "new/", "n" * 300, "/dev/fd/99", "full"])
def test_a_hopeless_place_is_refused_before_any_input_is_read(desk, place):
    (desk / "loop").symlink_to("loop")
    assert desk.run("-i", "absent", "--json", place, room=0 if place == "full" else None) == 2
    assert desk.err.startswith(f"opcheck: {place}: cannot write it")


def test_so_are_a_baseline_and_a_reproducer(desk):
    (desk / "locked").mkdir(0o555)
    for words in ("regress absent --update-baseline --baseline locked/x", "extract -i absent -o locked/x"):
        assert desk.run(*words.split()) == 2
        assert desk.err.startswith("opcheck: locked/x: cannot write it")


def test_one_report_that_fails_costs_no_other(desk):
    for name, last in (("check", "--junit"), ("regress", "--html"), ("overflow", "--html")):
        assert desk.run(*command(name), "--json", "/dev/full", last, name) == 2
        assert "No space left" in desk.err and desk.out
        assert (desk / name).read_text().rstrip().endswith(("</html>", "</testsuites>"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_standard_output_is_an_error(desk, name):
    with open("/dev/full", "w") as full:
        assert desk.run(*command(name), "--json", "out.json", stdout=full) == 2
    assert "standard output: cannot write it: No space left" in desk.err
    assert desk.json()


def test_so_it_is_for_help(desk):
    with open("/dev/full", "w") as full:
        assert desk.run("--help", stdout=full) == 2


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_pipe_ends_it_quietly_after_the_files(desk, name, closed_pipe):
    flags = (
        ["--json", "out"] if name in ("extract", "ops", "thresholds") else ["--json", "-", "--html", "out"]
    )
    assert desk.run(*command(name), *flags, stdout=closed_pipe) == -signal.SIGPIPE
    assert "cannot write" not in desk.err
    assert (desk / "out").read_text().rstrip().endswith(("}", "</html>"))


def test_a_closed_standard_error_costs_no_report(desk, closed_pipe):
    assert desk.run("-i", "dump", "--json", "-", stderr=closed_pipe) == 1
    assert json.loads(desk.out)["summary"]["fail"] == 1


def test_no_file_takes_the_place_of_a_closed_stream(desk):
    assert desk.run(*command("replay"), "--resume", "journal", "--json", "out.json", closed=(0, 1, 2)) == 2
    assert set(desk.verdicts().values()) == {"pass"}
    assert len([json.loads(line) for line in (desk / "journal").read_text().splitlines()]) == 7


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_by_name_is_added_to(desk, name):
    (desk / "link").symlink_to("/dev/stdout")
    (desk / "job.log").write_text("earlier\n")
    with (desk / "job.log").open("a") as log:
        assert desk.run("-i", "dump", "--json", name, stdout=log) == 1
    first, rest = (desk / "job.log").read_text().split("\n", 1)
    assert first == "earlier" and json.loads(rest)["results"]
    assert "FAIL gelu" in desk.err


def test_a_pipe_that_does_not_block_gets_everything(desk):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    filler = os.write(writer, b" " * (1 << 20))
    process = desk.start("-i", "dump", "--json", "-", "--csv", "first.csv", stdout=writer)
    os.close(writer)
    wait_until((desk / "first.csv").exists)
    with open(reader, "rb") as pipe:
        assert json.loads(pipe.read()[filler:])["results"]
    assert desk.finish(process) == 1


def test_links_and_permissions_survive(desk):
    (desk / "latest.json").symlink_to("reports/new.json")
    (desk / "baseline.json").rename(desk / "real.json")
    (desk / "baseline.json").symlink_to("real.json")
    (desk / "real.json").chmod(0o660)
    assert desk.run(*UPDATE, "--json", "latest.json", kernels="version=2") == 0
    assert (desk / "latest.json").is_symlink() and desk.json("reports/new.json")["results"]
    assert (desk / "baseline.json").is_symlink() and '"2.0"' in (desk / "real.json").read_text()
    assert stat.S_IMODE((desk / "real.json").stat().st_mode) == 0o660


def test_an_update_keeps_what_another_wrote_meanwhile(desk):
    slow = desk.start(*UPDATE, "--resume", "journal", kernels="wait=100 version=2")
    wait_until((desk / "journal").exists)
    slow.send_signal(signal.SIGSTOP)
    assert desk.run(*[word.replace("kernels.so", "eigen") for word in UPDATE]) == 0
    slow.send_signal(signal.SIGCONT)
    assert desk.finish(slow) == 0
    assert len(desk.json("baseline.json")["entries"]) == 12


@pytest.mark.parametrize("hardship", [{"room": 100_000}, {"faults": {"NO_SHARED_MEMORY": 1}}])
def test_no_memory_to_share_with_a_worker_is_an_error_of_the_call(desk, hardship):
    assert desk.run(*command("replay"), "--json", "out.json", **hardship) == 3
    assert all("memory to share with the worker" in result["message"] for result in desk.json()["results"])
