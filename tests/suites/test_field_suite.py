"""Each case of the field suite catches the fault that it is there for, and passes a sound kernel."""

import sys
from pathlib import Path

HERE = Path(__file__).parent
ARGUMENTS = ["--input", HERE.parents[1] / "cases/quick/field.json", "--python", sys.executable]
ARGUMENTS += ["--backend", f"python:{HERE / 'field_kernels.py'}"]
CAUSES = {
    "field-taps": "accumulator-precision",
    "field-tanh-by-exp": "overflow",
    "field-near-largest": "overflow",
    "field-other-form": "approximation",
    "field-one-pass": "cancellation",
    "field-square": "overflow",
    "field-nan-row": "special-values",
    "field-narrow-sum": "overflow",
    "field-shift-order": "cancellation",
    "field-confident": "intermediate-precision",
    "field-accumulator": "accumulator-precision",
    "field-saved-mean": "intermediate-precision",
    "field-truncation": "truncation",
}


def test_each_fault_is_caught_and_named(opcheck):
    results = opcheck(*ARGUMENTS)["results"]
    assert {r["id"].split(".")[1]: r["cause"] for r in results if r["verdict"] in ("warn", "fail")} == CAUSES


def test_sound_kernels_pass(opcheck, monkeypatch):
    monkeypatch.setenv("SOUND", "1")
    results = opcheck(*ARGUMENTS)["results"]
    assert len(results) >= len(CAUSES)
    assert [(r["id"], r["message"]) for r in results if r["verdict"] != "pass"] == []
