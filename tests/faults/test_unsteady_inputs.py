"""Files that change while they are read, parts of a dump that cannot be reached, and unusual names."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from workspace import COMMANDS, command

DAMAGE = ["emptied", "halved", "clipped", "rewritten"]
CHANGED = "it changed, or its storage failed, while it was being read"
GBK = os.fsdecode("算子".encode("gbk"))
NAMES = ["two words", "算子 数据", 'it\'s $(a) "b" `c` \\ *', "[a,b]", "-x", "line\nbreak", GBK]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("file", "backend"), [("input_0", "captured"), ("output_0", "captured"), ("input_0", "captured,eigen")]
)
@pytest.mark.parametrize("elements", [1000, 100_000], ids=["read", "mapped"])
@pytest.mark.parametrize("spared", [0, 1], ids=["listed", "checked"])
def test_a_file_that_changes_is_an_error_of_its_call_alone(
    workspace, damage, file, backend, elements, spared
):
    workspace.plain_cases("plain", elements=elements)
    arguments = [
        "-i",
        "plain",
        "--op",
        "neg",
        "--backend",
        backend,
        "--json",
        "out.json",
        "--resume",
        "journal",
    ]
    assert workspace.run(*arguments, faults={"MAPPED": f"/a/{file}", "DAMAGE": damage, "SPARED": spared}) == 3
    for result in workspace.json()["results"]:
        assert result["verdict"] == {"a": "error", "b": "pass"}[result["id"]]
        assert result["id"] == "b" or f"plain/a/{file}.npy: {CHANGED}" in result["message"]
    assert len((workspace / "journal").read_text().splitlines()) == 2


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "words",
    [
        "compare -i plain --golden other --op neg",
        "overflow -i plain --op neg",
        "advise -i plain --op neg --dtype fp16",
        "show plain/a/input_0.npy --save copy.npy",
    ],
)
def test_an_analysis_of_a_file_that_changes_is_refused(workspace, words, damage):
    workspace.plain_cases("plain")
    workspace.plain_cases("other")
    # A call's files are first opened as it is listed.
    faults = {"MAPPED": "plain/a/input_0", "DAMAGE": damage, "SPARED": int("--op" in words)}
    assert workspace.run(*words.split(), "--json", "out.json", faults=faults) == 2
    assert "plain/a/input_0.npy" in workspace.err
    assert not (workspace / "out.json").exists() and not (workspace / "copy.npy").exists()


def test_no_reproducer_is_made_of_a_file_that_changes(workspace):
    workspace.plain_cases("plain", error=1)
    faults = {"MAPPED": "/a/input_0", "DAMAGE": "halved", "SPARED": 2}
    assert workspace.run("extract", "-i", "plain", "--op", "neg", "-o", "repro", faults=faults) == 2
    assert CHANGED in workspace.err and not (workspace / "repro").exists()


@pytest.mark.parametrize(
    ("name", "file"), [("check", "dump.json"), ("regress", "baseline.json"), ("merge", "1.json")]
)
def test_an_index_that_shrinks_is_refused(workspace, name, file):
    assert workspace.run(*command(name), faults={"MAPPED": file, "DAMAGE": "emptied"}) == 2
    assert f"{file}: it changed while it was being read" in workspace.err


def spoil(path, how):
    if how in ("loop", "dangling"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        path.symlink_to(path.name if how == "loop" else "unmounted")
    else:
        path.chmod({"locked": 0o000, "listable": 0o444}[how])


@pytest.mark.parametrize("how", ["loop", "dangling", "locked", "listable"])
@pytest.mark.parametrize(
    "words",
    [
        "--op linear",
        "--op linear --rank 1",
        "overflow",
        "compare --golden dump",
        "advise --dtype fp16",
        "extract -o repro",
    ],
)
def test_a_rank_that_cannot_be_reached_is_never_passed_over(workspace, words, how):
    spoil(shutil.copytree(workspace / "dump/step0/rank0", workspace / "dump/step0/rank1"), how)
    assert workspace.run(*words.split(), "-i", "dump") in (2, 3)
    assert "rank1" in workspace.out + workspace.err or "explains the errors" in workspace.out


def test_a_broken_call_of_the_operator_index_is_no_lost_part_of_a_dump(workspace):
    def tensor(**more):
        return {"dtype": "fp32", "shape": [2], "file": "x.npy", **more}

    def update(*ids):
        broken = {"op": "index", "inputs": {"input": tensor(file="missing.npy")}, "outputs": [tensor()]}
        sound = {"op": "clone", "inputs": {"input": tensor()}, "outputs": [tensor()]}
        calls = [{"record": "call", "id": name, **(broken if name == "broken" else sound)} for name in ids]
        records = [{"format": "opcheck-dump", "version": 1}, *calls, {"record": "end"}]
        (workspace / "own/opcheck.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        assert (
            workspace.run(
                "regress", "own", "--baseline", "own.json", "--update-baseline", "--reason", "known"
            )
            == 0
        )
        return {
            entry["id"]: entry["verdict"]
            for entry in json.loads((workspace / "own.json").read_text())["entries"]
        }

    (workspace / "own").mkdir()
    np.save(workspace / "own/x.npy", np.ones(2, np.float32))
    assert update("broken", "kept", "dropped") == {"broken": "error", "kept": "pass", "dropped": "pass"}
    assert update("broken", "kept") == {"broken": "error", "kept": "pass"}


def test_a_rank_that_is_not_asked_for_may_be_missing(workspace):
    (workspace / "dump/step0/rank1").symlink_to("unmounted")
    assert workspace.run("-i", "dump", "--op", "linear", "--rank", "0") == 0


def test_no_choice_of_steps_hides_that_a_capture_is_cut_short(workspace):
    assert workspace.run(*command("extract")) == 0
    index = workspace / "repro/opcheck.jsonl"
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:-1]))
    assert workspace.run("-i", "repro", "--step", "0", "--standard", "tolerance", "--set", "atol=1") == 3


@pytest.mark.parametrize("how", ["loop", "dangling", "locked"])
def test_a_suite_that_cannot_be_read_takes_nothing_from_the_baseline(workspace, how):
    (workspace / "cases/more").mkdir()
    more = workspace / "cases/more/suite.json"
    shutil.copy(workspace / "cases/suite.json", more)
    assert workspace.run(*command("regress"), "--update-baseline") == 0
    before = (workspace / "baseline.json").read_text()
    spoil(more, how)
    assert workspace.run("-i", "cases") == 3
    assert workspace.run(*command("regress"), "--update-baseline", "--reason", "any") == 2
    assert "cases/more/suite.json" in workspace.err and (workspace / "baseline.json").read_text() == before


@pytest.mark.parametrize("how", ["loop", "dangling", "locked"])
def test_atb_outputs_that_cannot_be_reached_are_not_replayed_instead(workspace, how):
    operation = workspace / "atb/0_ActivationOperation"
    header = (
        "$Version=1.0\n$Object.Count=1\n$Object.Length=16\nformat=2\ndtype=0\ndims=4\n$Object.data=0,16\n"
    )
    for file in (operation / "before/intensor0.bin", operation / "after/outtensor0.bin"):
        file.parent.mkdir(parents=True)
        file.write_bytes(f"{header}$End=1\n".encode() + bytes(16))
    (operation / "op_param.json").write_text('{"activationType": 1}')
    assert workspace.run("-i", "atb") == 0
    spoil(operation / "after", how)
    assert workspace.run("-i", "atb") == 3
    assert "after: cannot list it" in workspace.out


def test_a_monitor_names_what_it_did_not_read(workspace):
    (workspace / "log/rank1").symlink_to("unmounted")
    workspace.run(*command("monitor"))
    assert "log/rank1 was not searched" in workspace.out
    (workspace / "log/rank2").mkdir(0o000)
    assert workspace.run(*command("monitor")) == 2
    assert "log/rank2: cannot list it" in workspace.err


def test_history_that_cannot_be_read_costs_no_verdict(workspace):
    (workspace / "nights").mkdir(0o000)
    assert workspace.run(*command("regress"), "--history", "nights", "--html", "page.html") == 0
    assert "nights: cannot list it" in workspace.out


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("sweep", "ops", "thresholds")])
def test_loops_of_links_are_read_once_or_refused(workspace, name):
    inputs = ["dump", "cases", "log", "shards", "saved.json"]
    expected = workspace.run(*command(name))
    shutil.rmtree(workspace / "repro", ignore_errors=True)
    for folder in inputs[:-1]:
        (workspace / folder / "again").symlink_to(".")
    assert workspace.run(*command(name)) == expected
    shutil.rmtree(workspace / "repro", ignore_errors=True)
    for each in inputs:
        spoil(workspace / each, "loop")
    assert workspace.run(*command(name)) == 2
    assert "Too many levels of symbolic links" in workspace.err


@pytest.mark.parametrize("name", NAMES)
def test_any_name_gives_valid_reports_and_a_rerun_that_works(workspace, name):
    (workspace / "dump/step0").rename(workspace / "dump" / name)
    (workspace / "dump").rename(workspace / name)
    files = [f"--{kind}={name}.{kind}" for kind in ("json", "csv", "html", "junit", "resume")]
    for _ in ("afresh", "resumed"):
        assert workspace.run(f"--input={name}", *files) == 1
    printed = next(
        line.split(None, 1)[1] for line in workspace.out.splitlines() if line.lstrip().startswith("rerun")
    )
    ElementTree.parse(workspace / f"{name}.junit")
    for kind in ("csv", "html"):
        assert "gelu" in (workspace / f"{name}.{kind}").read_text(encoding="utf-8")
    (failure,) = (
        result for result in workspace.json(f"{name}.json")["results"] if result["verdict"] == "fail"
    )
    assert failure["rerun"] == printed
    again = subprocess.run(["bash", "-c", f"{printed} --json -"], cwd=workspace.path, capture_output=True)
    assert json.loads(again.stdout)["results"] == [failure]
    assert workspace.run("extract", f"--input={name}", f"--output={name}.repro") == 0
    assert workspace.run(f"--input={name}.repro") == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_names_that_are_not_utf8(workspace, name):
    expected = workspace.run(*command(name))
    (workspace / GBK).symlink_to(".")
    shutil.rmtree(workspace / "repro", ignore_errors=True)
    words = [f"{GBK}/{word}" if (workspace / word).exists() else word for word in command(name)]
    assert workspace.run(*words, "--json", f"{GBK}.json") == expected
    assert workspace.json(f"{GBK}.json")
