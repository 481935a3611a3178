"""The script that captures kernels on a GPU, here on the CPU."""

import subprocess
import sys
import zipfile

import capture_on_gpu


def test_it_packs_dumps_that_are_checked_elsewhere(tmp_path, opcheck):
    command = [sys.executable, capture_on_gpu.__file__, tmp_path, "--device", "cpu"]
    chosen = ["--only", "math_attention", "packed_attention"]
    done = subprocess.run([*command, *chosen], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "math_attention: captured" in done.stdout and "packed_attention: stopped" in done.stdout
    with zipfile.ZipFile(tmp_path / "attention.zip") as archive:
        archive.extractall(tmp_path / "dumps")
    results = opcheck("--input", tmp_path / "dumps")["results"]
    assert {(r["direction"], r["verdict"]) for r in results} == {("forward", "pass"), ("backward", "pass")}


def test_an_archive_keeps_to_its_size_and_to_whole_dumps(tmp_path, monkeypatch):
    monkeypatch.setattr(capture_on_gpu, "ARCHIVE_BYTES", 100_000)
    for name, size in {"large": 95_000, "killed": 10, "small": 10}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.safetensors").write_bytes(bytes(size))
        if name != "killed":
            (tmp_path / f"{name}.outcome").write_text("captured")
    lines = capture_on_gpu.pack(["large", "killed", "small"], tmp_path, tmp_path / "all.zip")
    assert ["left out" in line for line in lines] == [True, True, False]
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert archive.namelist() == ["small/x.safetensors", "all.txt"]
