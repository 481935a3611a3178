"""How much of a run was checked, and what that does to the exit status."""

import csv
import ctypes
import io
import json
import os
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from msprobe_dump import Dump

from opcheck import capture
from opcheck.arrays import Array
from opcheck.dump import DumpWriter

F = torch.nn.functional
X = np.linspace(1, 2, 64 * 64, dtype=np.float32).reshape(64, 64)
PRODUCT = ("aten::mm", {"self": X, "mat2": X}, [(X.astype(np.float64) @ X).astype(np.float32)])
SMALL = X[:2]


def write(folder, *calls):
    with DumpWriter(folder, {}) as dump:

        def stored(x):
            return dump.tensor(Array("fp32", x))

        for number, (op, inputs, outputs, *more) in enumerate(calls):
            tensors = {name: stored(x) for name, x in inputs.items()}
            dump.call(
                id=f"call{number}", op=op, inputs=tensors, outputs=list(map(stored, outputs)), **dict(*more)
            )
    return folder


def status(program, *arguments):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, check=False).returncode


def test_products_count_their_multiply_adds_and_the_rest_its_elements(opcheck, tmp_path):
    x, weight = torch.randn(2, 3, 9, 9), torch.randn(4, 3, 3, 3, requires_grad=True)
    q = torch.randn(1, 2, 5, 8)
    with capture(tmp_path):
        F.conv2d(x, weight).backward(torch.ones(2, 4, 7, 7))
        F.scaled_dot_product_attention(q, q, q), x.sum(), x.relu(), q @ q.mT
    document = opcheck("--input", tmp_path)
    work = {(r["op"], r["direction"]): r["work"] for r in document["results"]}
    assert work["conv2d", "forward"] == work["conv2d", "backward"] == 2 * 4 * 7 * 7 * 27
    assert work["bmm", "forward"] == 2 * 5 * 5 * 8
    assert 2 <= work["scaled_dot_product_attention", "forward"] / work["bmm", "forward"] <= 3
    assert work["sum", "forward"] == work["relu", "forward"] == x.numel()
    assert (document["summary"]["work_checked"], document["unchecked"]) == (1, [])


def test_an_unknown_product_makes_the_check_incomplete(opcheck, program, tmp_path):
    experts = ("aten::_future_grouped_mm", {"self": X, "mat2": np.stack([X] * 4)}, [X])
    dump = write(tmp_path / "dump", ("aten::lgamma", {"self": SMALL}, [SMALL]), PRODUCT, experts)
    document = opcheck("--input", dump, "--junit", tmp_path / "r.xml", "--csv", tmp_path / "r.csv")
    assert document["summary"]["exit_status"] == 3
    assert document["summary"]["work_checked"] == pytest.approx(0.5, abs=0.001)
    assert [group["op"] for group in document["unchecked"]] == [experts[0], "aten::lgamma"]
    assert all(group["remedy"] for group in document["unchecked"])
    assert "work was checked" in ElementTree.parse(tmp_path / "r.xml").find(".//error").get("message")
    rows = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert [row["unchecked"] for row in rows] == ["true", "false", "true"]

    assert status(program, "-i", dump, "--allow", "unchecked") == 0
    assert status(program, "-i", dump, "--exclude", experts[0]) == 0
    assert status(program, "-i", dump, "--exclude", experts[0], "--fail-on", "skip") == 1
    assert status(program, "-i", dump, "--allow", "unchecked", "--fail-on", "skip") == 2
    (tmp_path / "saved.json").write_text(json.dumps(document))
    assert status(program, "report", "-i", tmp_path / "saved.json") == 3
    assert status(program, "report", "-i", tmp_path / "saved.json", "--allow", "unchecked") == 0


@pytest.mark.parametrize(
    ("call", "options", "concern"),
    [
        (("mylib::fused", {"x": SMALL}, [SMALL]), [], "custom"),
        (("compiled::graph", {}, [], {"skip": "it is compiled"}), [], "compiled"),
        (("aten::lgamma", {"self": SMALL}, [SMALL * np.nan]), [], "NaN"),
        (("aten::gelu", {"self": SMALL}, [SMALL], {"attributes": {"new": 1}}), ["--op", "gelu,mm"], "--op"),
        (("aten::lgamma", {"self": SMALL * np.nan}, [SMALL * np.nan]), [], None),
        (("aten::lgamma", {"self": SMALL}, [SMALL]), [], None),
    ],
)
def test_some_calls_matter_however_small_they_are(opcheck, tmp_path, call, options, concern):
    document = opcheck("--input", write(tmp_path, PRODUCT, call), *options)
    (group,) = document["unchecked"]
    assert 0.99 < document["summary"]["work_checked"] < 1
    assert document["summary"]["exit_status"] == (3 if concern else 0)
    assert concern in group["concern"] if concern else group["concern"] is None


def test_where_there_is_nothing_to_check_nothing_is_unchecked(opcheck, tmp_path):
    calls = [("aten::randn_like", {"self": X}, [X]), ("aten::relu", {"self": X[:0]}, [X[:0]])]
    calls += [("aten::relu", {"self": SMALL}, [SMALL])] * 2 + [("aten::cummax_", {"self": X}, [X])]
    dump = write(tmp_path, *calls, ("aten::flip", {"self": X}, [X[::-1]], {"attributes": {"dims": [0]}}))
    for backend in ("captured", "onednn"):
        document = opcheck(
            "-i", dump, "--unique", "--id", "call[!4]*", "--fail-on", "skip", "--backend", backend
        )
        assert document["summary"]["skip"] == (3 if backend == "captured" else 4)
        assert (document["summary"]["work_checked"], document["summary"]["exit_status"]) == (1, 0)


def test_a_module_is_unchecked_unless_its_calls_are_recorded(opcheck, tmp_path):
    x = torch.randn(4, 6)
    for name, inner in {
        "known": torch.nn.Linear(6, 6),
        "unknown": type("Conv1D", (torch.nn.Linear,), {})(6, 6),
    }.items():
        dump = Dump(tmp_path / name)
        dump.add_module("block.act", torch.nn.ReLU(), [x], x.relu())
        dump.add_module("block.proj", inner, [x], inner(x))
        dump.add_module("block", torch.nn.Sequential(), [x], inner(x))
        dump.save()
    assert opcheck("--input", tmp_path / "known")["summary"]["exit_status"] == 0
    document = opcheck("--input", tmp_path / "unknown")
    assert (document["summary"]["exit_status"], document["results"][1]["work"]) == (3, 4 * 6 * 6)
    assert "L1" in document["unchecked"][0]["remedy"]


@pytest.mark.parametrize("read", [lambda y: y.tolist(), lambda y: torch.save(y, io.BytesIO())])
def test_a_result_of_outside_code_counts_even_if_it_is_only_read_out(opcheck, tmp_path, read):
    def kernel(x):
        """No plain copy, whose very bytes the allocator may have left there."""
        y = torch.empty_like(x)
        ctypes.memmove(y.data_ptr(), os.urandom(y.nbytes), y.nbytes)
        ctypes.memmove(y.data_ptr(), x.data_ptr(), y.nbytes // 2)
        return y

    x = torch.randn(8, 64)
    with capture(tmp_path):
        read(kernel(x.relu()))
    assert [group["op"] for group in opcheck("--input", tmp_path)["unchecked"]] == ["unrecorded::write"]


def test_shards_leave_the_share_to_the_merge(opcheck, program, tmp_path):
    dump = write(tmp_path / "dump", PRODUCT, ("aten::lgamma", {"self": SMALL}, [SMALL]))
    for shard in ("1/2", "2/2"):
        assert status(program, "-i", dump, "--shard", shard, "--json", tmp_path / "{shard}.json") == 0
    merged = opcheck("merge", tmp_path / "1.json", tmp_path / "2.json")["summary"]
    assert merged["work_checked"] == opcheck("-i", dump)["summary"]["work_checked"] < 1


def test_a_regression_run_fails_on_unchecked_work_if_asked_to(program, tmp_path):
    dump = write(tmp_path / "dump", PRODUCT, ("aten::lgamma", {"self": SMALL}, [SMALL]))
    regress = ("regress", dump, "--baseline", tmp_path / "baseline.json")
    assert status(program, *regress, "--update-baseline") == status(program, *regress) == 0
    assert status(program, *regress, "--fail-on", "skip") == 1


def test_a_resumed_run_is_as_incomplete_as_the_first(opcheck, tmp_path):
    dump = write(tmp_path / "dump", PRODUCT, ("mylib::fused", {"x": SMALL}, [SMALL]))
    first, second = (opcheck("-i", dump, "--resume", tmp_path / "journal") for _ in range(2))
    assert (second["summary"]["resumed"], second["summary"]["exit_status"]) == (2, 3)
    assert second["unchecked"] == first["unchecked"]
