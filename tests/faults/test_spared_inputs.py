"""No output takes the place of a file that the run reads, however the two are named."""

import os
import shutil
import sys

import pytest
from desk import OUTPUTS, command

PYTHON = ["-i", "cases", "--backend", "python:k.py", "--python", sys.executable]
KERNEL = """
import numpy as np
from . import helper
np.loadtxt("early.txt")
def exp(input):
    np.loadtxt("late.txt")
    return np.exp(input)
"""


def is_refused(desk, *arguments, **settings):
    before = desk.contents()
    status = desk.run(*arguments, **settings)
    return status == 2 and "never changes" in desk.err and desk.contents() == before


@pytest.fixture
def kernel(desk):
    for name, text in {"k.py": KERNEL, "helper.py": "", "early.txt": "1", "late.txt": "2"}.items():
        (desk / name).write_text(text)


@pytest.mark.parametrize("file", ["k.py", "helper.py", "early.txt", "late.txt"])
def test_a_kernel_and_what_it_reads(desk, kernel, file):
    os.link(desk / file, desk / "other name")
    assert is_refused(desk, *PYTHON, "--json", file)
    assert is_refused(desk, *PYTHON, "--html", "other name")


def test_an_empty_module_does_not_become_a_journal(desk, kernel):
    os.link(desk / "helper.py", desk / "other name")
    assert is_refused(desk, *PYTHON, "--resume", "other name")


def test_a_file_that_only_resumed_calls_have_read(desk, kernel):
    assert desk.run(*PYTHON, "--resume", "journal") in (0, 3)
    assert is_refused(desk, *PYTHON, "--resume", "journal", "--json", "late.txt")


@pytest.mark.parametrize(
    "words", ["check -i cases", "sweep --op exp --dtype fp32 --range 1:1", "extract -i cases -o new"]
)
def test_a_plugin(desk, words):
    (desk / "kernels.so").rename(desk / "kernels.so.1")
    assert is_refused(desk, *words.split(), "--backend", "kernels.so.1", "--json", "kernels.so.1")


@pytest.mark.parametrize(
    "spelling", ["cases/suite.json", "log/../cases//suite.json", "link", "via/suite.json"]
)
def test_a_suite_in_a_folder(desk, spelling):
    (desk / "link").symlink_to("cases/suite.json")
    (desk / "via").symlink_to("cases")
    assert is_refused(desk, "-i", "cases", "--json", spelling)


def test_an_input_behind_a_descriptor(desk):
    with (desk / "cases/suite.json").open("a") as suite:
        assert is_refused(desk, "-i", "cases", "--json", "-", stdout=suite)


READ_BY = {
    "replay": "cases/suite.json",
    "regress": "baseline.json",
    "merge": "shards/2.json",
    "report": "saved.json",
    "versus": "saved.json",
    **dict.fromkeys(("compare", "env"), "golden/step0/rank0/dump.json"),
    **dict.fromkeys(("check", "overflow", "advise", "show", "extract"), "dump/step0/rank0/dump.json"),
}


@pytest.mark.parametrize(("name", "flag"), [each for each in OUTPUTS if each[0] in READ_BY])
def test_an_input_of_each_command(desk, name, flag):
    target = "other.npy" if flag == "--save" else "other"
    os.link(desk / READ_BY[name], desk / target)
    assert is_refused(desk, *command(name), flag, target)


def test_thresholds(desk):
    assert desk.run("thresholds", "--json", "mine.json") == 0
    assert is_refused(desk, "thresholds", "--thresholds", "mine.json", "--json", "mine.json")


def test_a_report_of_the_history(desk):
    (desk / "nights").mkdir()
    shutil.copy(desk / "saved.json", desk / "nights/1.json")
    flags = ("--history", "nights", "--html", "page.html", "--json", "nights/1.json")
    assert is_refused(desk, *command("regress"), *flags)


def test_a_json_file_is_no_torn_journal(desk):
    (desk / "notes.json").write_text('{\n  "mine": 1\n}\n')
    before = desk.contents()
    assert desk.run("-i", "dump", "--resume", "notes.json") == 2
    assert "not a journal" in desk.err and desk.contents() == before


def test_two_outputs_are_not_one_file(desk):
    (desk / "link.npy").symlink_to("out")
    assert desk.run(*command("show"), "--save", "link.npy", "--json", "out") == 2
    assert "two options name it" in desk.err
    with (desk / "out").open("w") as out:
        assert desk.run("-i", "dump", "--json", "-", "--csv", "out", stdout=out) == 2
    assert "two options name it" in desk.err


def test_earlier_reports_and_journals_may_lie_among_the_inputs(desk):
    for _ in range(2):
        assert desk.run("-i", "cases", "--json", "cases/out.json", "--resume", "cases/journal.json") == 0
    assert desk.json("cases/out.json")["summary"]["resumed"] == 6
