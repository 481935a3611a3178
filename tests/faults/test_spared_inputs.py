"""No output takes the place of a file that the run reads, however the two are named."""

import os
import shutil
import sys

import pytest
from workspace import OUTPUTS, command

PYTHON = ["-i", "cases", "--backend", "python:k.py", "--python", sys.executable]
KERNEL = """
import numpy as np
from . import helper
np.loadtxt("early.txt")
def exp(input):
    np.loadtxt("late.txt")
    return np.exp(input)
"""


def is_refused(workspace, *arguments, **settings):
    before = workspace.contents()
    status = workspace.run(*arguments, **settings)
    return status == 2 and "never changes" in workspace.err and workspace.contents() == before


@pytest.fixture
def kernel(workspace):
    for name, text in {"k.py": KERNEL, "helper.py": "", "early.txt": "1", "late.txt": "2"}.items():
        (workspace / name).write_text(text)


@pytest.mark.parametrize("file", ["k.py", "helper.py", "early.txt", "late.txt"])
def test_a_kernel_and_what_it_reads(workspace, kernel, file):
    os.link(workspace / file, workspace / "other name")
    assert is_refused(workspace, *PYTHON, "--json", file)
    assert is_refused(workspace, *PYTHON, "--html", "other name")


def test_an_empty_module_does_not_become_a_journal(workspace, kernel):
    os.link(workspace / "helper.py", workspace / "other name")
    assert is_refused(workspace, *PYTHON, "--resume", "other name")


def test_a_file_that_only_resumed_calls_have_read(workspace, kernel):
    assert workspace.run(*PYTHON, "--resume", "journal") in (0, 3)
    assert is_refused(workspace, *PYTHON, "--resume", "journal", "--json", "late.txt")


@pytest.mark.parametrize(
    "words", ["check -i cases", "sweep --op exp --dtype fp32 --range 1:1", "extract -i cases -o new"]
)
def test_a_plugin(workspace, words):
    (workspace / "kernels.so").rename(workspace / "kernels.so.1")
    assert is_refused(workspace, *words.split(), "--backend", "kernels.so.1", "--json", "kernels.so.1")


@pytest.mark.parametrize(
    "spelling", ["cases/suite.json", "log/../cases//suite.json", "link", "via/suite.json"]
)
def test_a_suite_in_a_folder(workspace, spelling):
    (workspace / "link").symlink_to("cases/suite.json")
    (workspace / "via").symlink_to("cases")
    assert is_refused(workspace, "-i", "cases", "--json", spelling)


def test_an_input_behind_a_descriptor(workspace):
    with (workspace / "cases/suite.json").open("a") as suite:
        assert is_refused(workspace, "-i", "cases", "--json", "-", stdout=suite)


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
def test_an_input_of_each_command(workspace, name, flag):
    target = "other.npy" if flag == "--save" else "other"
    os.link(workspace / READ_BY[name], workspace / target)
    assert is_refused(workspace, *command(name), flag, target)


def test_thresholds(workspace):
    assert workspace.run("thresholds", "--json", "mine.json") == 0
    assert is_refused(workspace, "thresholds", "--thresholds", "mine.json", "--json", "mine.json")


def test_a_report_of_the_history(workspace):
    (workspace / "nights").mkdir()
    shutil.copy(workspace / "saved.json", workspace / "nights/1.json")
    flags = ("--history", "nights", "--html", "page.html", "--json", "nights/1.json")
    assert is_refused(workspace, *command("regress"), *flags)


def test_a_json_file_is_no_torn_journal(workspace):
    (workspace / "notes.json").write_text('{\n  "mine": 1\n}\n')
    before = workspace.contents()
    assert workspace.run("-i", "dump", "--resume", "notes.json") == 2
    assert "not a journal" in workspace.err and workspace.contents() == before


def test_two_outputs_are_not_one_file(workspace):
    (workspace / "link.npy").symlink_to("out")
    assert workspace.run(*command("show"), "--save", "link.npy", "--json", "out") == 2
    assert "two options name it" in workspace.err
    with (workspace / "out").open("w") as out:
        assert workspace.run("-i", "dump", "--json", "-", "--csv", "out", stdout=out) == 2
    assert "two options name it" in workspace.err


def test_earlier_reports_and_journals_may_lie_among_the_inputs(workspace):
    for _ in range(2):
        assert workspace.run("-i", "cases", "--json", "cases/out.json", "--resume", "cases/journal.json") == 0
    assert workspace.json("cases/out.json")["summary"]["resumed"] == 6
