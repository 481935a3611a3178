"""The published schemas and the program's own readers accept and refuse the same files."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
from built import PROGRAM

jsonschema = pytest.importorskip("jsonschema")

ROOT = Path(__file__).parents[2]
SUITE = {
    "$schema": "suite.schema.json",
    "format": "opcheck-suite",
    "version": 1,
    "note": "Every key, once",
    "distributions": {
        "a": {"kind": "normal", "mean": 1, "std": 2, "outlier_share": 0.5, "outlier_scale": 3},
        "b": {"kind": "log-uniform", "low": 0.5, "high": 1, "scale": "largest", "signed": True},
        "c": {"kind": "list", "of": [1], "planted": ["NaN"], "planted_share": 0.5},
    },
    "defaults": {"direction": ["forward"], "seed": 1},
    "cases": [
        {
            "name": "x",
            "op": "exp",
            "dtype": "fp32",
            "layout": "sliced",
            "values": "a",
            "result_dtype": "fp32",
            "attributes": {},
            "sizes": {"n": [3]},
            "inputs": {"input": {"shape": ["n"], "dtype": "fp32", "layout": "dense", "values": "b"}},
        }
    ],
}
THRESHOLDS = {
    "schema": 1,
    "dtypes": {"rtol": 1, "bf16": {"atol": 1}},
    "operators": {"exp": {"all": {"max_ulp": 2}}},
}


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def places(value, path=()):
    if isinstance(value, dict):
        for key, member in value.items():
            yield (*path, key)
            yield from places(member, (*path, key))
    elif isinstance(value, list):
        yield from places(value[0], (*path, 0))


def mutants(document, free_names):
    """The document, then each member with another type, and with a misspelt key."""
    yield "unchanged", document
    for path in places(document):
        for change in ("type", "key"):
            parent = mutant = copy.deepcopy(document)
            for step in path[:-1]:
                parent = parent[step]
            if change == "type":
                parent[path[-1]] = "yes" if parent[path[-1]] is True else True
            elif path[-1] in free_names:
                continue
            else:
                parent[path[-1] + "x"] = parent.pop(path[-1])
            yield f"{change} of {path}", mutant


@pytest.mark.parametrize(
    ("name", "document", "free_names", "command"),
    [
        ("suite", SUITE, {"a", "b", "c", "n", "input"}, ["--threads", "1", "--backend", "eigen", "--input"]),
        ("thresholds", THRESHOLDS, {"exp"}, ["thresholds", "--thresholds"]),
    ],
)
def test_schema_and_reader_agree(name, document, free_names, command, tmp_path):
    schema, file = validator(name), tmp_path / "file.json"
    for change, mutant in mutants(document, free_names):
        file.write_text(json.dumps(mutant, indent=1))
        done = subprocess.run([PROGRAM, *command, file], capture_output=True, text=True)
        assert schema.is_valid(mutant) == (done.returncode != 2) == (change == "unchanged"), (
            change,
            done.stderr,
        )
        assert change == "unchanged" or f"{file}:" in done.stderr


def test_shipped_and_written_files_are_valid(opcheck):
    suites = validator("suite")
    for file in [*ROOT.glob("cases/*/*.json"), ROOT / "tests/fixtures/suite-1.json"]:
        suites.validate(json.loads(file.read_text()))
    validator("thresholds").validate(opcheck("thresholds"))
