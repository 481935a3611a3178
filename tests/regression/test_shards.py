"""--shard and `opcheck merge`."""

import re
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUITE = ("--input", "cases", "--backend", "kernels.so")
DEMO = ("--input", ROOT / "cases/demo")
FORMATS = ("json", "csv", "html", "junit")


def run_shards(team, count, *flags, **settings):
    for index in range(1, count + 1):
        yield team.run(*flags, "--shard", f"{index}/{count}", "--json", "parts/{shard}.json", **settings)


def outputs(team, *command, **settings):
    """All that a command writes, less its times."""
    status = team.run(*command, *(f"--{kind}=all.{kind}" for kind in FORMATS), **settings)
    texts = [team.out, *((team.path / f"all.{kind}").read_text() for kind in FORMATS)]
    return status, [re.sub(r'("seconds"|"started"):.*|time="[\d.]+"|[\d.]+ s\n', "", text) for text in texts]


@pytest.mark.parametrize(
    ("count", "flags", "kernels"),
    [
        (3, SUITE, "exp=20000 softmax=9000"),
        (4, (*SUITE, "--unique", "--exclude", "nothing,softmax"), "broken=1"),
        (2, (*DEMO, "--backend", "captured,eigen", "--details"), ""),
        (9, (*DEMO, "--repeat", "2"), ""),
        (2, (*SUITE, "--op", "sigmoid"), "absent=1"),
    ],
)
def test_merged_shards_are_one_run_in_every_format(team, count, flags, kernels):
    assert 2 not in list(run_shards(team, count, *flags, kernels=kernels)), team.err
    assert outputs(team, "merge", "parts") == outputs(team, *flags, kernels=kernels)


def test_the_split_ignores_threads_and_the_mount_point(team):
    shutil.copytree(team.path / "cases", team.path / "mounted/else where")
    assert team.run(*SUITE, "--shard", "1/2", "--threads", "1", "--json", "1.json") == 0
    moved = ("--input", team.path / "mounted/else where", "--backend", "kernels.so")
    assert team.run(*moved, "--shard", "2/2", "--threads", "3", "--json", "2.json") == 0
    assert team.run("merge", "2.json", "1.json") == 0, team.err


def test_shards_are_even_by_cost_not_by_count(team):
    team.edit(team.suite, "[255, 1000, 4096]", "[255, 4000000]")
    team.edit(team.suite, '["exp", "sigmoid"]', '["exp"]')
    team.edit(team.suite, "[1, 64]", "[1]")
    assert team.run(*SUITE, "--shard", "2/2", "--json", "2.json") == 0
    part = team.read("2.json")
    assert len(part["results"]) == part["shard"]["calls"] - 1


def test_merge_refuses_missing_doubled_and_mismatched_shards(team):
    assert list(run_shards(team, 3, *SUITE)) == [0, 0, 0]
    two = ("merge", "parts/1.json", "parts/3.json")
    assert team.run(*two) == 2 and "shard 2 of 3 is missing" in team.err
    assert team.run("merge", "parts", "parts/3.json") == 2 and "both shard 3/3" in team.err
    assert team.run("merge", "parts", "--json", "parts/2.json") == 2 and "never changes" in team.err

    def refusal(*flags, **settings):
        team.run(*SUITE, *flags, "--json", "odd.json", **settings)
        assert team.run(*two, "odd.json") == 2
        return team.err

    assert "not the report of a shard" in refusal()
    assert "4 shards, not 3" in refusal("--shard", "2/4")
    assert "--seed 1, not 0" in refusal("--shard", "2/3", "--seed", "1")
    assert "other thresholds" in refusal("--shard", "2/3", "--set", "final_ulp=2")
    assert "selection of 3 calls" in refusal("--shard", "2/3", "--op", "exp")
    assert "2.0, not 1.0" in refusal("--shard", "2/3", kernels="version=2")
    assert "other calls" in refusal("--shard", "2/3", "--unique")
    team.edit(team.suite, '"std": 1', '"std": 0.9')
    assert "other calls" in refusal("--shard", "2/3")


def test_stored_shards_still_merge(team):
    assert team.run("merge", ROOT / "tests/fixtures/shards-1", "--json", "all.json") == 1
    assert [result["op"] for result in team.read("all.json")["results"]] == ["linear", "gelu"]


def test_shards_make_and_meet_a_baseline(night):
    whole = night.baseline.read_bytes()
    night.baseline.unlink()
    assert list(run_shards(night, 3, *SUITE)) == [0, 0, 0]
    assert night.run("merge", "parts", "--baseline", "baseline.json", "--update-baseline") == 0
    assert night.baseline.read_bytes() == whole

    night.edit(night.suite, '["exp", "sigmoid"]', '["exp"]')
    flags = (*SUITE, "--exclude", "sum")
    assert 1 in list(run_shards(night, 3, "regress", *flags, "--baseline", "baseline.json", kernels="exp=10"))
    assert night.run("merge", "parts", "--baseline", "baseline.json", "--json", "all.json") == 1
    assert night.changes_in("all.json") == {"drift": night.ids("exp"), "lost": night.ids("sigmoid")}
    assert night.run("merge", "all.json", "--baseline", "baseline.json", "--update-baseline") == 0
    assert night.regress(kernels="exp=10") == 0 and night.ids("sum")


def test_a_killed_shard_resumes(night):
    flags = (*SUITE, "--resume", "journal-{shard}.jsonl")
    journal = night.path / "journal-2.jsonl"
    process = night.start(*flags, "--shard", "2/2", "--json", "parts/2.json", kernels="wait=200")
    while process.poll() is None and (not journal.exists() or journal.read_text().count("\n") < 3):
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert not (night.path / "parts/2.json").exists()
    assert list(run_shards(night, 2, *flags)) == [0, 0]
    assert night.run("merge", "parts", "--baseline", "baseline.json", "--json", "all.json") == 0
    merged = night.read("all.json")
    assert merged["summary"]["resumed"] >= 2 and night.changes_in("all.json") == {}
    assert merged["results"] == night.read("last.json")["results"]


def array(task, first, last, count, step=1):
    values = {"ID": task, "MIN": first, "MAX": last, "COUNT": count, "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


BATCH = {"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0, "SLURM_NTASKS": 4}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (array(0, 0, 3, 4), "1 of 4"),
        (array(25, 5, 35, 4, 10), "3 of 4"),
        (array(3, 2, 9, 3), "2 of 3"),
        (array(7, 7, 7, 1), "1 of 1"),
        ({**BATCH, **array(2, 1, 2, 2)}, "2 of 2"),
        ({**BATCH, **array(2, 1, 2, 2), "SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 3}, "5 of 6"),
        ({"SLURM_PROCID": 2, "SLURM_NTASKS": 3}, "3 of 3"),
        ({**BATCH, "OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2}, "2 of 2"),
        ({"PMI_RANK": 0, "PMI_SIZE": 5}, "1 of 5"),
    ],
)
def test_auto_reads_the_launcher(team, variables, expected):
    assert team.run(*DEMO, "--shard", "auto", "--json", "{shard} of {shards}.json", **variables) in (0, 1)
    shard = team.read(f"{expected}.json")["shard"]
    assert f"{shard['index']} of {shard['count']}" == expected


@pytest.mark.parametrize(
    ("shard", "variables", "message"),
    [
        *((text, {}, "I from 1 to N") for text in ("0/4", "5/4", "2", "1/0", "a/b", "1/2/3")),
        ("auto", {}, "no Slurm array"),
        ("auto", BATCH, "no Slurm array"),
        ("auto", array(1, 1, 9, 4), "Submit a range"),
        ("auto", {"PMI_RANK": 1}, "PMI_SIZE is not set"),
        ("auto", {"PMI_RANK": 2, "PMI_SIZE": 2}, "PMI_RANK is 2"),
        ("auto", {"PMI_RANK": 1, "PMI_SIZE": 2}, "Put {shard} in the name"),
    ],
)
def test_an_unclear_shard_is_refused(team, shard, variables, message):
    assert team.run(*DEMO, "--shard", shard, "--json", "same.json", **variables) == 2
    assert message in team.err
