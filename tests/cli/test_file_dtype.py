"""Every command that reads tensor files takes --file-dtype."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

X = np.array([-1.5, 0.25, 2, 448]).astype(ml_dtypes.float8_e4m3fn)


@pytest.mark.parametrize(
    "command",
    [
        "check -i a --op neg",
        "extract -i a --op neg -o repro",
        "regress a --op neg --baseline b.json --update-baseline",
        "compare -i a --golden b --op neg",
        "compare -i a/output_0.npy --golden b/output_0.npy",
        "overflow -i a --op neg",
        "env a b --op neg",
        "show a --op neg --tensor input",
        "show a/input_0.npy",
    ],
)
def test_untyped_bytes_need_it(program, tmp_path, command):
    for case in "ab":
        (tmp_path / case).mkdir()
        np.save(tmp_path / case / "input_0.npy", X)
        np.save(tmp_path / case / "output_0.npy", -X)

    def run(*more):
        return subprocess.run(
            [program, *command.split(), *more], cwd=tmp_path, capture_output=True, text=True
        )

    assert run().returncode != 0
    misspelt = run("--file-dtype", "fp8_e4m3,imput_0=fp8_e4m3")
    assert misspelt.returncode == 2
    assert "matches no plain tensor file" in misspelt.stderr
    stated = run("--file-dtype", "fp8_e4m3")
    assert stated.returncode == 0, stated.stdout + stated.stderr
