"""`opcheck compare` is inconclusive where much of the work is unpaired or unchecked."""

import subprocess

import pytest
import torch
from built import PROGRAM

import opcheck as package


@torch.library.custom_op("coverage::experts", mutates_args=())
def experts(x: torch.Tensor, choice: torch.Tensor) -> torch.Tensor:
    return x[choice.argsort(stable=True)]


@torch.library.custom_op("coverage::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@pytest.fixture
def sides(tmp_path):
    """Captures a function of whether it runs on the device, and gives the command that compares the two."""

    def run(program):
        for name in "device", "golden":
            torch.manual_seed(0)
            a, b = torch.randn(2, 64, 64)
            with package.capture(tmp_path / name):
                program(name == "device", a, b)
        return ["compare", "--input", tmp_path / "device", "--golden", tmp_path / "golden"]

    return run


@pytest.mark.parametrize("on_device", [True, False])
def test_one_large_unpaired_product_among_many_small_pairs(opcheck, sides, tmp_path, on_device):
    def program(is_device, a, b):
        for _ in range(16):
            a = a.tanh()
        if is_device == on_device:
            a @ b

    command = sides(program)
    found = opcheck(*command, "--html", tmp_path / "page.html")
    assert (found["outcome"], found["exit_status"]) == ("inconclusive", 3)
    assert found["summary"]["work_compared"] == pytest.approx(16 * 64**2 / (16 * 64**2 + 64**3), 1e-3)
    assert [(item["reason"], item["op"], item["calls"]) for item in found["left_out"]] == [
        ("unpaired", "mm", 1)
    ]
    assert opcheck(*command, "--allow", "unchecked")["exit_status"] == 0
    done = subprocess.run([PROGRAM, *command], capture_output=True, text=True)
    assert done.returncode == 3
    for text in done.stdout, (tmp_path / "page.html").read_text():
        assert "80.0% is unpaired" in text
        assert "--mapping" in text


def test_a_little_unpaired_work_is_only_counted(opcheck, sides):
    def program(is_device, a, b):
        (a @ b).tanh()
        if is_device:
            a.exp()

    found = opcheck(*sides(program))
    assert found["exit_status"] == 0
    assert found["summary"]["work_compared"] == pytest.approx(65 / 66, 1e-3)


def test_a_step_that_the_golden_run_lacks_counts_until_it_is_left_out(opcheck, sides):
    def program(is_device, a, b):
        for _ in range(1 + is_device):
            a @ b
            package.step()

    command = sides(program)
    found = opcheck(*command)
    assert found["exit_status"] == 3
    assert "--step" in found["notes"][-1]
    assert opcheck(*command, "--step", 0)["exit_status"] == 0


def test_a_near_tie_does_not_clear_a_kernel_that_cannot_be_checked(opcheck, sides):
    def program(is_device, a, b):
        x = a.to(torch.bfloat16 if is_device else torch.float32)
        x @ x @ x @ x
        experts(x, (x / 8 + 4).argmax(-1))

    found = opcheck(*sides(program))
    assert (found["outcome"], found["exit_status"]) == ("inconclusive", 3)
    assert "experts" in found["notes"][-1]


def test_a_custom_kernel_whose_results_agree_needs_no_check(opcheck, sides):
    found = opcheck(*sides(lambda is_device, a, _: twice(a.bfloat16() if is_device else a)))
    assert (found["outcome"], found["exit_status"], found["left_out"]) == ("explained", 0, [])
