"""Grouped products, counting, shifts, triangular solves and complex numbers."""

import itertools
import random

import pytest
import torch
from test_aten import index_of, spoil_outputs
from torch import randint, randn
from written_cases import Case, assert_all, hold, verdicts

from opcheck import capture


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def grouped(a, b, ends):
    """One product for each group, in float64."""
    a, b, cuts = a.double(), b.double(), ends[:-1].tolist()
    if a.ndim == b.ndim == 3:
        return a @ b
    if a.ndim == b.ndim:
        return torch.stack([x @ w for x, w in zip(a.tensor_split(cuts, 1), b.tensor_split(cuts, 0))])
    if a.ndim == 2:
        return torch.cat([x @ w for x, w in zip(a.tensor_split(cuts, 0), b)])
    return torch.cat([x @ w for x, w in zip(a, b.tensor_split(cuts, 1))], 1)


def layouts(dtype, multiple=1):
    """The factors and the ends of the groups, of which one is empty."""
    sizes = randint(1, 60 // multiple, (7,)) * multiple
    sizes[random.randrange(7)] = 0
    ends, total = sizes.cumsum(0).int(), int(sizes.sum())
    m, k, n = (random.randint(2, 6) * 8 for _ in range(3))
    for a, b in [
        ((total, k), (7, k, n)),
        ((7, m, k), (k, total)),
        ((m, total), (total, n)),
        ((7, m, k), (7, k, n)),
    ]:
        yield randn(a).to(dtype), randn(b).to(dtype), ends


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_grouped_products_and_their_gradients(opcheck, tmp_path, dtype):
    cases = []
    for a, b, ends in layouts(dtype):
        inputs = {"input": a, "mat2": b} | ({} if a.ndim == b.ndim == 3 else {"offs": ends})
        factors = [a.double().requires_grad_(), b.double().requires_grad_()]
        y = grouped(*factors, ends)
        g = randn(y.shape).to(dtype)
        gradients = [x.to(dtype) for x in torch.autograd.grad(y, factors, g.double())]
        cases.append(Case("grouped_mm", inputs, [y.detach().to(dtype)]))
        cases.append(
            Case("grouped_mm", inputs | {"grad_output": g}, gradients, members={"direction": "backward"})
        )
    hold(opcheck, tmp_path, cases)


def test_a_row_given_to_the_wrong_expert_fails_and_unused_rows_are_free(opcheck, tmp_path):
    a, b, ends = randn(40, 16), randn(3, 16, 8), torch.tensor([9, 20, 33], dtype=torch.int32)
    inputs, garbage = {"input": a, "mat2": b, "offs": ends}, randn(7, 8) * 1e30
    garbage[0, :2] = torch.tensor([torch.nan, torch.inf])
    results = [torch.cat([grouped(a[:33], b, cuts).float(), garbage]) for cuts in (ends, ends + 1)]
    falling = Case("grouped_mm", inputs | {"offs": ends.flip(0)}, results[:1])
    found = verdicts(opcheck, tmp_path, [*(Case("grouped_mm", inputs, [y]) for y in results), falling])
    assert [r["verdict"] for r in found] == ["pass", "fail", "error"]


def pytorchs_own_calls():
    for a, b, ends in layouts(torch.bfloat16, 8):
        b = b.mT.contiguous().mT
        torch._grouped_mm(a, b, None if a.ndim == b.ndim == 3 else ends)
    experts = randint(0, 8, (300,))
    torch.histc(experts.float(), 8, 0, 7), torch.histc(experts.float(), 8, 0, 8), torch.histc(randn(900), 13)
    torch.histc(torch.arange(101) / 100, 10, 0, 1), torch.histc(randn(900).double(), 5, -1, 0.3)
    torch.bincount(experts, minlength=11), torch.bincount(experts, randn(300))
    torch.isin(experts, experts[:3]), torch.isin(experts, 2, invert=True), torch.isin(3, experts)
    torch.isin(torch.tensor([0.1, 0.2]), 0.1)
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        x = randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (70,), dtype=dtype)
        counts = torch.arange(-2, 68).to(dtype)
        x << counts, x >> counts, x << 3, torch.bitwise_right_shift(x, 5)
    for upper, left, unit in itertools.product([False, True], repeat=3):
        a = randn(2, 24, 24) / 4 + torch.ones(24, 24).tril().triu()
        b = randn(3, 1, 24, 5)
        torch.linalg.solve_triangular(a, b if left else b.mT, upper=upper, left=left, unitriangular=unit)
    turns = torch.polar(torch.ones(9, 1, 4), randn(9, 1, 4) * 100)
    z = torch.view_as_complex(randn(2, 9, 3, 4, 2)) * (turns * 0.5).conj()
    (z * randn(4) - z).sum(-1), torch.cat([z, torch.complex(z.imag, z.real)], -1), z[:, experts[:5]]
    z.abs(), z.angle()


def checked_calls(opcheck, folder):
    return [r for r in opcheck("--input", folder)["results"] if "are random" not in str(r["message"])]


def test_pytorchs_own_kernels_pass_and_fail_once_spoiled(opcheck, tmp_path):
    with capture(tmp_path):
        pytorchs_own_calls()
    results = checked_calls(opcheck, tmp_path)
    assert_all("pass", results)
    expected = "grouped_mm histc bincount isin bitwise_left_shift solve_triangular polar complex complex_mul"
    assert {r["op"] for r in results} >= set(expected.split())
    spoil_outputs(index_of(tmp_path), lambda record: record["outputs"][0])
    assert_all("fail", checked_calls(opcheck, tmp_path))


def test_counts_that_are_one_bin_off_fail(opcheck, tmp_path):
    experts = randint(0, 8, (300,)).float()
    counts = torch.histc((experts - 1).clamp(min=0), 8, 0, 8)
    assert_all(
        "fail",
        verdicts(opcheck, tmp_path, [Case("histc", {"input": experts}, [counts], {"bins": 8, "max": 8})]),
    )


def test_solutions_in_float64_pass_and_lost_ones_fail(opcheck, tmp_path):
    a, b = randn(64, 64), randn(64, 9)
    x = torch.linalg.solve_triangular(a.double(), b.double(), upper=False, unitriangular=True).float()
    inputs, form = {"input": a, "other": b}, {"upper": False, "unitriangular": True}
    cases = [Case("solve_triangular", inputs, [y], form) for y in (x, x * 0, x * torch.nan, b)]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["pass", "fail", "fail", "fail"]


def test_other_complex_operators_are_not_taken_for_real_ones(opcheck, tmp_path):
    z = torch.view_as_complex(randn(4, 4, 2))
    with capture(tmp_path):
        z.exp(), z @ z, z / z, z + 1, z * 2j, z.sum()
    assert_all("skip", opcheck("--input", tmp_path)["results"])


def test_no_cause_rests_on_rows_that_no_group_holds(opcheck, tmp_path):
    x, w = randn(20, 16), randn(4, 16, 8)
    experts = torch.tensor([0] * 3 + [1] + [2] * 7 + [3] * 9)  # The second group is empty, but takes a row
    inputs = {"input": x, "mat2": w, "offs": torch.tensor([3, 3, 11, 20]).int()}
    (result,) = verdicts(opcheck, tmp_path, [Case("grouped_mm", inputs, [(x[:, None] @ w[experts])[:, 0]])])
    assert result["verdict"] == "fail" and "'offs' from the first position" not in result["message"]
