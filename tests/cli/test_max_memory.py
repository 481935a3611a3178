"""--max-memory, held against the kernel's own cap on memory that is not a mapped file (`ulimit -d`)."""

import itertools
import json
import os
import re
import resource
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from built import PROGRAM

ROOT = Path(__file__).parents[2]
LIMIT = "--max-memory=24M"
CAP = 44 << 20  # The kernel also counts the threads' stacks, and pages that were never written
REPLAY = ["--op", "relu", "--input", "large", "--backend"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each tensor is larger than the cap."""
    path = tmp_path_factory.mktemp("memory")
    x = np.tile(np.linspace(-3, 3, 4096, dtype=np.float32), (3000, 1))
    y = np.maximum(x, 0)
    cases = {"large": (x, y), "swapped": (x.astype(">f4"), y), "wrong": (x, y.copy())}
    cases["wrong"][1][-1, -1] = 7
    cases["argmin"] = (x, x.argmin(-1))
    for name, tensors in cases.items():
        (path / name).mkdir()
        for file, tensor in zip(("input_0", "output_0"), tensors):
            np.save(path / name / file, tensor)
    (path / "scratch").mkdir()
    return path


def run(folder, *arguments, cap=None, scratch="scratch"):
    return subprocess.run(
        [PROGRAM, *arguments],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / scratch), "OMP_NUM_THREADS": "1"},
        preexec_fn=cap and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))),
        capture_output=True,
        text=True,
    )


def results(done):
    return json.loads(done.stdout)["results"]


@pytest.mark.parametrize(
    "arguments", [[*REPLAY, "onednn"], [*REPLAY, "eigen"], ["--op", "relu", "--input", "swapped"]]
)
def test_a_tensor_beyond_the_limit_gets_the_same_result(folder, arguments):
    arguments = [*arguments, "--threads", "2", "--json", "-"]
    assert "out of memory" in results(run(folder, *arguments, "--max-memory=0", cap=CAP))[0]["message"]
    limited = run(folder, *arguments, LIMIT, cap=CAP)
    assert limited.returncode == 0
    assert results(limited) == results(run(folder, *arguments))
    assert not list((folder / "scratch").iterdir())


def test_an_operator_that_reads_all_its_values_stays_within_the_limit(folder):
    done = run(folder, "--op", "argmin", "--attr", "dim=-1", "-i", "argmin", "--threads", "1", LIMIT, cap=CAP)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_table_of_positions_beyond_the_limit_is_spilled(folder):
    (folder / "table").mkdir()
    x = np.random.default_rng(0).integers(0, 100, (1000, 4096), np.int8)
    y = np.sort(x)
    y[-1, -1] += 1
    np.save(folder / "table/input_0", x)
    np.save(folder / "table/output_0", y)
    (result,) = results(run(folder, "--op", "sort", "-i", "table", LIMIT, "--json", "-"))
    assert (result["verdict"], result["worst"]["index"]) == ("fail", [999, 4095])


def test_a_compressed_tensor_is_inflated_and_saved_within_the_limit(folder):
    torch = pytest.importorskip("torch")
    x = np.load(folder / "large/input_0.npy")
    torch.save(torch.from_numpy(x), folder / "stored.pt")
    with (
        zipfile.ZipFile(folder / "stored.pt") as stored,
        zipfile.ZipFile(folder / "deflated.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))
    done = run(folder, "show", "deflated.pt", "--save", "saved.npy", LIMIT, cap=CAP)
    assert done.returncode == 0, done.stderr
    assert np.array_equal(np.load(folder / "saved.npy"), x)


def test_a_fault_is_found_and_extracted_within_the_limit(folder):
    done = run(
        folder, "extract", "--op", "relu", "-i", "wrong", "-o", "repro", "--threads", "2", LIMIT, cap=CAP
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert results(run(folder, "--input", "repro", "--json", "-"))[0]["worst"]["got"] == 7


def test_without_a_place_for_temporary_files_the_call_is_an_error(folder):
    done = run(folder, *REPLAY, "onednn", LIMIT, "--json", "-", scratch="missing")
    assert done.returncode == 3
    assert "--max-memory" in results(done)[0]["message"]
    assert "TMPDIR" in results(done)[0]["message"]


def test_a_plugin_goes_from_memory_to_a_file_between_calls(folder):
    for name, count in (("1-small", 100), ("2-large", 1 << 20), ("3-small", 200)):
        (folder / "sizes" / name).mkdir(parents=True)
        np.save(folder / "sizes" / name / "input_0", np.linspace(-1, 1, count, dtype=np.float32))
    arguments = [
        "--op",
        "exp",
        "-i",
        "sizes",
        "--backend",
        PROGRAM.with_name("tunable_plugin.so"),
        "--json",
        "-",
    ]

    def verdicts(**settings):
        return [
            result["verdict"] for result in results(run(folder, *arguments, "--max-memory=48M", **settings))
        ]

    assert verdicts() == ["pass", "pass", "pass"]
    assert verdicts(scratch="missing") == ["pass", "error", "pass"]


@pytest.fixture(scope="module")
def many(folder):
    """An msProbe dump of 10,000 calls, of which every thousandth is wrong."""
    index = json.loads(next((ROOT / "cases/demo").rglob("dump.json")).read_text())
    entry = index["data"]["Functional.gelu.0.forward"]
    shutil.copytree(next((ROOT / "cases/demo").rglob("dump_tensor_data")), folder / "many/dump_tensor_data")
    right = entry | {"output": entry["input_args"]}
    entries = {f"Torch.clone.{n}.forward": right if n % 1000 else entry for n in range(10_000)}
    (folder / "many" / "dump.json").write_text(json.dumps(index | {"data": entries}))


@pytest.mark.parametrize("options", [[], ["--unique"], ["--shard", "1/8"]], ids=str)
def test_a_check_of_more_calls_than_fit_gives_the_same_reports(folder, many, options):
    def reports(*limit):
        files = {"--json": "m.json", "--csv": "m.csv", "--junit": "m.xml", "--html": "m.html"}
        arguments = ["--input", "many", "--threads", "2", *options, *itertools.chain(*files.items()), *limit]
        done = run(folder, *arguments)
        assert done.returncode == 1, done.stderr
        texts = [done.stdout, *(file.read_text() for file in sorted(folder.glob("m.*")))]
        return [re.sub(r'[\d.]+ s\n|time="[\d.]+"|"(seconds|started)": .*', "", text) for text in texts]

    assert reports(LIMIT) == reports()


def test_a_journal_of_more_calls_than_fit_is_resumed(folder, many):
    arguments = ["--input", "many", "--threads", "2", "--resume", "journal", "--json", "-", LIMIT]
    first, second = (json.loads(run(folder, *arguments).stdout)["summary"] for _ in range(2))
    assert (first["resumed"], second["resumed"]) == (0, 10_000)
    assert (first["fail"], second["fail"]) == (10, 10)


@pytest.mark.parametrize("command", [["overflow"], ["compare", "--golden", "many"]])
def test_an_analysis_of_more_calls_than_fit_is_refused(folder, many, command):
    arguments = [*command, "--input", "many", "--csv", "many.csv", "--threads", "2"]
    (folder / "many.csv").unlink(missing_ok=True)
    done = run(folder, *arguments, LIMIT)
    assert done.returncode == 2
    assert "needs more memory than --max-memory 24M" in done.stderr
    assert not (folder / "many.csv").exists()

    # Each call may take 10 KB, which keeps 200,000 of them within the default limit.
    assert run(folder, *arguments, "--max-memory=100M").returncode == 0


@pytest.mark.parametrize("size", ["64M", "64mb", "0.5GiB", "1T", "65536K", "0"])
def test_sizes(folder, size):
    assert run(folder, "ops", "--max-memory", size).returncode == 0


@pytest.mark.parametrize("size", ["2", "G", "2GX", "lots", "-1G", "1M", "nanG"])
def test_bad_sizes(folder, size):
    done = run(folder, "ops", f"--max-memory={size}")
    assert done.returncode == 2
    assert "--max-memory" in done.stderr
