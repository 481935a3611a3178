"""scripts/check_determinism.py on small inputs."""

import json

import pytest
from check_determinism import differences
from workspace import COMMANDS, PROGRAM

# Each has several tiles, so that threads share one call.
CASES = [
    {"name": "rows", "op": ["softmax", "sum"], "attributes": {"dim": 0}, "inputs": {"input": [300, 500]}},
    {"name": "flat", "op": ["exp", "gelu"], "inputs": {"input": [150_000]}},
    {"name": "product", "op": "matmul", "inputs": {"input": [300, 100], "other": [100, 400]}},
]


@pytest.mark.parametrize(
    "words",
    [
        "-i cases --backend onednn,eigen,kernels.so",
        "-i dump --details",
        "sweep --op gelu --dtype bf16 --backend eigen --range 0.5:64",
        *(COMMANDS[name][0] for name in ("compare", "overflow", "advise")),
    ],
)
def test_threads_change_no_result_and_instruction_sets_no_verdict(workspace, monkeypatch, words):
    (workspace / "cases/suite.json").write_text(
        json.dumps({**workspace.json("cases/suite.json"), "cases": CASES})
    )
    monkeypatch.chdir(workspace.path)
    monkeypatch.setenv("KERNELS", "last=9000")
    assert differences(str(PROGRAM), words.split()) == []
