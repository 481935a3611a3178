"""`opcheck compare` on differences that sound kernels make gross, and on those that healthy runs have."""

import pytest
import torch
from torch import nn

from opcheck import capture

F = nn.functional


@pytest.fixture
def twins(opcheck, tmp_path):
    """Compares a function of a dtype with its fp32 twin."""

    def run(program, dtype=torch.bfloat16, swapped=False, **options):
        for name, own in ("narrow", dtype), ("wide", torch.float32):
            torch.manual_seed(0)
            with capture(tmp_path / name, **options):
                program(own)
        device, golden = ("wide", "narrow") if swapped else ("narrow", "wide")
        return opcheck("compare", "--input", tmp_path / device, "--golden", tmp_path / golden)

    return run


def rotary(dtype, length=2048):
    angles = torch.arange(length)[:, None].to(dtype) * (1e4 ** -(torch.arange(8) / 8)).to(dtype)
    return angles.cos()


def rotary_from_rounded_frequencies(dtype):
    frequencies = (1e4 ** -(torch.arange(8) / 8)).to(dtype)
    return (torch.arange(8192)[:, None] * frequencies.float()).sin()


def variance_from_moments(dtype):
    x = (torch.randn(32, 64) + 40).to(dtype)
    return (x * x).mean(-1) - x.mean(-1) ** 2


def one_variance_scales_the_data(dtype):
    x = (torch.randn(64) + 40).to(dtype)
    moments = torch.stack([(x * x).mean(), -(x.mean() ** 2)])
    return x / (moments.sum().abs() + 0.01)


def exp_of_large(dtype):
    return ((torch.rand(256) + 80).to(dtype)).exp()


def softmax_of_large(dtype):
    return (torch.randn(16, 32) + 1000).to(dtype).softmax(-1)


def log_near_one(dtype):
    return (1 + 1e-3 * torch.rand(256)).to(dtype).log()


def division_by_near_zero(dtype):
    x = torch.rand(256) + 1
    x[0] = 1.0045
    return 1 / (x.to(dtype) - 1.00390625)


def causal_mask_from_positions(dtype):
    positions = torch.arange(2040, 2100).to(dtype)
    return positions[:, None] >= positions


def index_from_a_product(dtype):
    return (torch.rand(64).to(dtype) * 5000).long()


def position_in_a_window(dtype):
    return torch.arange(4000, 4100).to(dtype) % 8


def argmax_of_rounded(dtype):
    return (torch.randn(64, 32) + 3000).to(dtype).argmax(-1)


def saturated_gradient(dtype):
    x = (torch.rand(256) + 4).to(dtype).requires_grad_()
    x.tanh().sum().backward()


@pytest.mark.parametrize(
    ("program", "call"),
    [
        (rotary, "cos.0"),
        (lambda dtype: rotary(dtype, 300), "cos.0"),
        (variance_from_moments, "sub.0"),
        (one_variance_scales_the_data, "sum.0"),
        (exp_of_large, "exp.0"),
        (softmax_of_large, "_softmax.0"),
        (log_near_one, "log.0"),
        (division_by_near_zero, "reciprocal.0"),
        (causal_mask_from_positions, "ge.0"),
        (index_from_a_product, "_to_copy."),
        (position_in_a_window, "remainder.0"),
        (argmax_of_rounded, "argmax.0"),
        (saturated_gradient, "tanh_backward.0"),
    ],
)
def test_the_call_that_makes_a_difference_gross_is_named_with_the_dtype(twins, program, call):
    found = twins(program)
    assert (found["exit_status"], found["blamed"]) == (1, [])
    [finding] = found["findings"]
    assert finding["id"].startswith(f"step0/rank0/{call}")
    assert finding["role"] == "amplifies"
    assert "is bf16 on the device, where the golden run has fp32" in finding["message"]


def test_a_rounded_input_does_not_hide_the_call_that_amplifies_it(twins):
    findings = twins(rotary_from_rounded_frequencies)["findings"]
    assert [finding["role"] for finding in findings] == ["input", "amplifies"]
    assert findings[1]["id"] == "step0/rank0/sin.0.forward"
    assert all("is bf16 on the device" in finding["message"] for finding in findings)


def test_the_golden_run_may_be_the_narrow_one(twins):
    [finding] = twins(rotary, torch.float16, swapped=True)["findings"]
    assert "is fp16 in the golden run, where the device has fp32" in finding["message"]


def test_statistics_show_angles_that_are_too_coarse(twins):
    assert twins(rotary, statistics=True)["first_divergence"] == "step0/rank0/cos.0.forward"


def test_a_short_sequence_keeps_its_angles(twins):
    assert twins(lambda dtype: rotary(dtype, 32))["exit_status"] == 0


@pytest.mark.parametrize("statistics", [False, True], ids=["tensors", "statistics"])
def test_a_count_that_stops_growing_is_gross_without_a_single_culprit(twins, statistics):
    def count(dtype):
        total = torch.full([4], 200, dtype=dtype)
        for _ in range(200):
            total = total + 1

    found = twins(count, statistics=statistics)
    [finding] = found["findings"]
    # bf16 stays at 256. That is over a tenth short of 288, where 32 additions in a row have differed.
    assert (finding["role"], finding["id"]) == ("accumulates", "step0/rank0/add.87.forward")
    assert found["blamed"] == []
    assert all(pair["role"] != "rounding" for pair in found["pairs"] if pair["distance"] > 0.25)


def test_a_near_tie_elsewhere_excuses_nothing(twins):
    def program(dtype):
        scores = torch.randn(512, 16).to(dtype)
        F.one_hot(scores.argmax(-1), 16) * scores
        rotary(dtype)

    found = twins(program)
    assert any(pair["op"] == "argmax" and pair["role"] != "same" for pair in found["pairs"])
    assert [finding["id"] for finding in found["findings"]] == ["step0/rank0/cos.0.forward"]


def test_gradients_that_underflow_as_a_whole_are_a_finding(twins):
    def program(dtype):
        layer = nn.Linear(32, 32).to(dtype)
        (layer(torch.randn(16, 32).to(dtype)).float() * 1e-8).sum().backward()

    assert twins(program, torch.float16)["exit_status"] == 1


def attention_with_a_key_bias(dtype):
    query, key = nn.Linear(32, 32).to(dtype), nn.Linear(32, 32).to(dtype)
    x = F.layer_norm(F.layer_norm(torch.randn(24, 32).to(dtype), [32]), [32])
    ((query(x) @ key(x).T / 6).softmax(-1) @ x).square().sum().backward()


def routed_experts(dtype):
    x, router = torch.randn(2048, 16).to(dtype), (torch.randn(16, 8) / 50).to(dtype).requires_grad_()
    gates, experts = (x @ router).softmax(-1).topk(2)
    order = experts.flatten().argsort(stable=True)
    (x[order // 2] * gates.flatten()[order, None]).square().sum().backward()


def deep_relu_network(dtype):
    layers = [layer for _ in range(24) for layer in (nn.Linear(48, 48), nn.LayerNorm(48), nn.ReLU())]
    nn.Sequential(*layers).to(dtype)(torch.randn(32, 48).to(dtype)).square().sum().backward()


@pytest.mark.parametrize(
    ("program", "dtype", "kind"),
    [
        (attention_with_a_key_bias, torch.bfloat16, "negligible"),
        (attention_with_a_key_bias, torch.float16, "negligible"),
        (routed_experts, torch.bfloat16, "near_ties"),
        (routed_experts, torch.float16, "near_ties"),
        (deep_relu_network, torch.bfloat16, "near_ties"),
    ],
)
def test_near_ties_and_results_that_are_zero_are_no_finding(twins, program, dtype, kind):
    found = twins(program, dtype)
    assert (found["findings"], found["exit_status"]) == ([], 0)
    assert kind in {pair.get("gross") for pair in found["pairs"]}
