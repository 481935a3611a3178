"""Attention that is long enough for the fused screens, against the formula alone."""

import random

import pytest
import torch
import torch.nn.functional as F
from msprobe_dump import Dump
from test_aten import index_of, spoil_outputs
from test_operators import NARROW, expect, spoil

from opcheck import capture


def random_attention(dtype):
    queries, keys = random.choice([(130, 130), (70, 300), (300, 70)])
    width, key_heads, sharpness = (
        random.choice([16, 40]),
        random.choice([1, 2, 4]),
        random.choice([0.3, 1, 4]),
    )
    q = torch.randn(2, queries, 4, width).transpose(1, 2) * sharpness
    k, v = torch.randn(2, 2, key_heads, keys, width)
    masks = [torch.randn(queries, keys).to(dtype), torch.rand(2, 1, 1, keys) < 0.8]
    keywords = random.choice([{}, {"is_causal": True}, {"scale": -0.2}, *({"attn_mask": m} for m in masks)])
    leaves = [x.to(dtype).requires_grad_() for x in (q, k, v)]
    return leaves, {**keywords, "enable_gqa": True}, torch.randn(q.shape).to(dtype)


def differentiated(leaves, keywords, g):
    y = F.scaled_dot_product_attention(*leaves, **keywords)
    return y.detach(), list(torch.autograd.grad(y, leaves, g))


@pytest.fixture(autouse=True)
def seeded(seed):
    random.seed(seed)
    torch.manual_seed(seed)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_one_wrong_element_of_any_gradient_fails(opcheck, tmp_path, dtype):
    dump = Dump(tmp_path)
    for spoiled in [None, 0, 1, 2] * 2:
        leaves, keywords, g = random_attention(dtype)
        wide = {
            k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for k, v in keywords.items()
        }
        y, gradients = differentiated([x.double() for x in leaves], wide, g.double())
        if spoiled is not None:
            (gradients[spoiled],) = spoil([gradients[spoiled]])
        entry = dump.add("Functional.scaled_dot_product_attention", leaves, keywords, y.to(dtype))
        dump.add_backward(entry, [g], [x.to(dtype) for x in gradients])
    dump.save()
    verdicts = [r["verdict"] for r in opcheck("--input", tmp_path)["results"] if r["direction"] == "backward"]
    assert verdicts == ["pass", "fail", "fail", "fail"] * 2


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_pytorchs_fused_kernel_gets_the_verdicts_of_the_formula(opcheck, tmp_path, dtype):
    calls = [random_attention(dtype) for _ in range(4)]
    with capture(tmp_path):
        for call in calls:
            differentiated(*call)
    words = ["--input", tmp_path, "--id", "*attention*"]
    fused, plain = (opcheck(*words, "--reference", name)["results"] for name in ["auto", "fp64"])
    assert len(fused) == 8
    assert [r["verdict"] for r in fused] == [r["verdict"] for r in plain]
    spoil_outputs(
        index_of(tmp_path), lambda record: record["outputs"][1] if "attention" in record["op"] else None
    )
    expect({"fail"}, opcheck(*words))


def test_the_largest_error_is_found_among_many_blocks_that_all_fail(opcheck, tmp_path):
    q, k, v = torch.randn(3, 1, 8, 256, 16).bfloat16()
    y = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    y = y + (torch.rand(y.shape) < 0.05)
    place = [0, random.randrange(8), random.randrange(256), 3]
    y[tuple(place)] += 8
    dump = Dump(tmp_path)
    dump.add("Functional.scaled_dot_product_attention", [q, k, v], {"is_causal": True}, y.bfloat16())
    dump.save()
    fused, plain = (opcheck("--input", tmp_path, "--reference", r)["results"][0] for r in ["auto", "fp64"])
    assert fused["verdict"] == "fail" and fused["worst"]["index"] == place
    assert fused["metrics"]["beyond"] == plain["metrics"]["beyond"]


@pytest.mark.parametrize("reference", ["auto", "fp64"])
@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
def test_gradients_need_spread_a_nan_only_if_a_query_sees_it(opcheck, tmp_path, reference, operand):
    leaves = [torch.randn(1, heads, n, 16).requires_grad_() for heads, n in [(4, 70), (2, 90), (2, 90)]]
    keywords, g = {"is_causal": True, "enable_gqa": True}, torch.randn(1, 4, 70, 16)
    y, gradients = differentiated(leaves, keywords, g)
    dump = Dump(tmp_path)
    for token, outputs in [(80, gradients), (80, spoil(gradients)), (60, gradients)]:
        operands = [x.detach().clone() for x in leaves]
        operands[operand][0, 1, token, 3] = torch.nan
        inputs = [x.requires_grad_() for x in operands]
        dump.add_backward(
            dump.add("Functional.scaled_dot_product_attention", inputs, keywords, y), [g], outputs
        )
    dump.save()
    results = opcheck("--input", tmp_path, "--reference", reference, "--id", "*.backward")["results"]
    assert [r["verdict"] for r in results] == ["pass", "fail", "fail"]
