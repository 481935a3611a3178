"""ONNX's own node tests against opcheck's references. docs/onnx.md gives the counts."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import calls, read, spoil

import opcheck as package

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
ROUNDED_BY_HAND = "test_averagepool_2d_ceil_last_window_starts_on_pad"

# A skip may name what a dump cannot hold, or an operator that is not supported at all; never a form of one.
EXCUSES = (
    "operator is not supported|of the namespace|are not captured|cannot hold its attribute|result is empty"
    "|peepholes"
)


def convert_all(folder):
    for case in sorted(NODE_TESTS.iterdir()):
        if len(onnx.load(case / "model.onnx").graph.node) == 1:
            assert not package.convert_onnx(folder / case.name, case).failures
    return folder


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, opcheck):
    folder = convert_all(tmp_path_factory.mktemp("node"))
    results = {result["id"].split("/")[0]: result for result in opcheck("--input", folder)["results"]}
    rounded = calls(folder / ROUNDED_BY_HAND)[0]
    tensors = [read(folder / ROUNDED_BY_HAND, r) for r in (rounded["inputs"]["0"], rounded["outputs"][0])]
    for name, result in results.items():
        if result["verdict"] != "skip":
            spoil(folder / name)
    spoiled = [r for r in opcheck("--input", folder)["results"] if not r["id"].endswith("forward")]
    return results, spoiled, tensors


def test_every_supported_node_test_agrees(outcome):
    results = outcome[0]
    assert sum(result["verdict"] == "pass" for result in results.values()) >= 1000
    for name, result in results.items():
        if result["verdict"] == "skip":
            assert re.search(EXCUSES, result["message"]), (name, result["message"])
        elif result["verdict"] == "warn":
            assert "no_saturate" in name and result["cause"] == "range", (name, result["message"])
        else:
            assert result["verdict"] == "pass" or name == ROUNDED_BY_HAND, (name, result["message"])


def test_the_files_given_directly_get_the_same_verdicts(outcome, opcheck):
    direct = {result["id"].split("/")[0]: result for result in opcheck("--input", NODE_TESTS)["results"]}
    # Only the conversion widens the types that opcheck lacks.
    assert [
        (name, direct[name]["message"])
        for name, result in outcome[0].items()
        if direct[name]["verdict"] != result["verdict"] and "element type" not in direct[name]["message"]
    ] == []


def test_the_one_exception_was_written_to_four_digits(outcome):
    results, _, (x, expected) = outcome
    exact = x.astype(np.float64).sum((2, 3), keepdims=True) / 9
    assert results[ROUNDED_BY_HAND]["verdict"] == "fail"
    assert np.allclose(expected, exact, rtol=0, atol=1e-4) and not np.allclose(
        expected, exact, rtol=1e-5, atol=0
    )


def test_one_spoiled_element_of_any_output_fails(outcome):
    spoiled = outcome[1]
    assert len(spoiled) >= 1100
    assert [(r["id"], r["verdict"], r["message"]) for r in spoiled if r["verdict"] != "fail"] == []
