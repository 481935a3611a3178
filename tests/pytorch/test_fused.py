"""Operators that PyTorch's CPU build lacks, against their definitions written out in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from msprobe_dump import Dump
from test_operators import NARROW, as_list, expect, spoil
from torch import rand, randn


def fusion_attention(q, k, v, heads, layout, pse=None, atten_mask=None, scale=1.0, sparse_mode=0, **band):
    order = {"BSH": (0, 2, 1, 3), "BSND": (0, 2, 1, 3), "SBH": (1, 2, 0, 3), "BNSD": (0, 1, 2, 3)}[layout]
    width = q.shape[-1] // heads if q.dim() == 3 else q.shape[-1]
    split = [(t.unflatten(-1, (-1, width)) if t.dim() == 3 else t).permute(order) for t in (q, k, v)]
    query, key, value = (t.repeat_interleave(heads // t.shape[1], 1) for t in split)
    scores = (query @ key.mT + (0 if pse is None else pse)) * scale
    rows, columns = scores.shape[-2:]
    ahead = torch.arange(columns) - torch.arange(rows)[:, None] - (columns - rows if sparse_mode > 2 else 0)
    if atten_mask is not None:
        outside = (ahead > band.get("next_tockens", 0)) | (-ahead > band.get("pre_tockens", math.inf))
        scores = scores.masked_fill(atten_mask if sparse_mode < 2 else outside, -math.inf)
    peak = scores.amax(-1, keepdim=True)
    y = (scores.softmax(-1) @ value).permute([order.index(axis) for axis in range(4)]).reshape(q.shape)
    statistics = peak, (scores - peak).exp().sum(-1, keepdim=True)
    return y, *(s.expand(-1, -1, -1, 8) for s in statistics)


def rms_norm(x, gamma, epsilon=1e-6):
    r = (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return x * r * gamma, r


def group_norm_silu(x, gamma, beta, groups, eps):
    variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), -1, correction=0)
    return F.silu(F.group_norm(x, groups, gamma, beta, eps)), mean, (variance + eps).rsqrt()


def gating(x, finished, k):
    values, experts = x.softmax(-1).topk(k)
    rows = torch.arange(k) * len(x) + torch.arange(len(x))[:, None]
    return values, experts.masked_fill(finished[:, None], x.shape[1]).int(), rows.int()


def adam(power1, power2, lr, beta1, beta2, eps, g, _locking, _nesterov, out):
    m, v = out[1] * beta1 + (1 - beta1) * g, out[2] * beta2 + (1 - beta2) * g * g
    return out[0] - lr * math.sqrt(1 - power2) / (1 - power1) * m / (v.sqrt() + eps), m, v


def adam_w(power1, power2, lr, decay, beta1, beta2, eps, g, _norm, _amsgrad, _maximize, out):
    """By PyTorch's own optimizer, at its second step."""
    parameter = out[0].clone()
    parameter.grad = g
    optimizer = torch.optim.AdamW([parameter], lr, (beta1, beta2), eps, decay)
    state = {"step": torch.tensor(1.0), "exp_avg": out[1].clone(), "exp_avg_sq": out[2].clone()}
    optimizer.state[parameter] = state
    optimizer.step()
    return parameter, state["exp_avg"], state["exp_avg_sq"]


def fused_calls():
    """(name, definition, arguments, keywords, how many leading arguments have gradients)"""
    x, mask = randn(2, 4, 6, 8), rand(2, 1, 6, 8) < 0.3
    hidden = (rand(5, 7) < 0.3) & (torch.arange(7) > 0)
    for layout in ["BSH", "SBH", "BSND"]:
        sizes = [{"B": 2, "S": n, "N": h, "D": 8, "H": 8 * h} for n, h in [(5, 4), (7, 2), (7, 2)]]
        q, k, v = (randn([size[letter] for letter in layout]) for size in sizes)
        yield (
            "npu_fusion_attention",
            fusion_attention,
            [q, k, v, 4, layout],
            {"atten_mask": hidden, "scale": 0.3},
            3,
        )
    qkv = [randn(2, 2, n, 8) for n in (5, 7, 7)] + [2, "BNSD"]
    yield "npu_fusion_attention", fusion_attention, qkv, {"pse": randn(2, 2, 5, 7), "scale": 0.3}, 3
    for mode, band in {2: {}, 3: {}, 4: {"pre_tockens": 2, "next_tockens": 1}}.items():
        keywords = {"atten_mask": torch.ones(16, 16).triu(1).bool(), "sparse_mode": mode} | band
        yield "npu_fusion_attention", fusion_attention, qkv, keywords, 3
    yield "npu_rms_norm", rms_norm, [x, randn(8)], {"epsilon": 1e-3}, 2
    rotate = lambda t: torch.cat([-t[..., 4:], t[..., :4]], -1)  # noqa: E731
    yield (
        "npu_rotary_mul",
        lambda t, c, s: t * c + rotate(t) * s,
        [x, randn(1, 1, 6, 8), randn(1, 1, 6, 8)],
        {},
        3,
    )
    yield "npu_swiglu", lambda t, dim: F.silu(t[:, :2]) * t[:, 2:], [x], {"dim": 1}, 1
    yield "npu_fast_gelu", lambda t: t * torch.sigmoid(1.702 * t), [x], {}, 1
    yield "npu_mish", F.mish, [x], {}, 1
    yield (
        "npu_scaled_masked_softmax",
        lambda t, m, s: (t * s).masked_fill(m, -1e4).softmax(-1),
        [x, mask, 0.5],
        {},
        1,
    )
    yield "npu_linear", F.linear, [x[0, 0], randn(3, 8), randn(3)], {}, 0
    yield (
        "npu_confusion_transpose",
        lambda t, p, s, _: t.permute(p).reshape(s),
        [x, [0, 2, 1, 3], [12, 32], True],
        {},
        1,
    )
    yield (
        "npu_confusion_transpose",
        lambda t, p, s, _: t.reshape(s).permute(p),
        [x, [1, 0], [12, 32], False],
        {},
        1,
    )
    yield "npu_layer_norm_eval", F.layer_norm, [x, [8], randn(8), randn(8), 1e-3], {}, 0
    yield "npu_group_norm_silu", group_norm_silu, [x, randn(4), randn(4), 2, 1e-5], {}, 0
    yield "npu_moe_gating_top_k_softmax", gating, [x[0, 0], rand(6) < 0.4, 3], {}, 0
    yield "npu_sort_v2", lambda t: t.sort().values, [x], {}, 0
    factors = [randn(6, 3), x[0, 0], randn(8, 3), [True, True]]
    yield "matmul_backward", lambda g, a, b, _: (g @ b.T, a.T @ g), factors, {}, 0
    state = {"out": [randn(9), randn(9), rand(9)]}
    yield "npu_apply_adam", adam, [0.5, 0.75, 0.125, 0.5, 0.75, 1e-3, randn(9), False, False], state, 0
    yield (
        "npu_apply_adam_w",
        adam_w,
        [0.5, 0.75, 0.125, 0.25, 0.5, 0.75, 1e-3, randn(9), None, False, False],
        state,
        0,
    )


def converted(value, dtype):
    if isinstance(value, list | dict):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        items = {key: converted(item, dtype) for key, item in pairs}
        return items if isinstance(value, dict) else list(items.values())
    return (
        value.detach().to(dtype, copy=True) if torch.is_tensor(value) and value.is_floating_point() else value
    )


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("faulty", [False, True])
def test_fused_operators_and_their_gradients(opcheck, tmp_path, seed, dtype, faulty):
    torch.manual_seed(seed)
    change = spoil if faulty else list
    dump = Dump(tmp_path)
    for name, define, arguments, keywords, differentiable in fused_calls():
        narrow = converted([arguments, keywords], dtype)
        wide, wide_keywords = converted(narrow, torch.float64)
        leaves = [t.requires_grad_() for t in wide[:differentiable]]
        results = as_list(define(*wide, **wide_keywords))
        entry = dump.add(f"NPU.{name}", *narrow, change(converted(results, dtype)))
        if leaves:
            g = randn(results[0].shape).to(dtype)
            gradients = list(torch.autograd.grad(results[0], leaves, g.double()))
            dump.add_backward(entry, [g], change(converted(gradients, dtype)))
    dump.save()
    for reference in ["auto", "fp32", "mpfr"]:
        expect({"fail" if faulty else "pass"}, opcheck("--input", tmp_path, "--reference", reference))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_row_statistics_of_attention_that_is_long_enough_for_the_fused_screen(opcheck, tmp_path, seed, dtype):
    torch.manual_seed(seed)
    q, k, v = (randn(2, heads, 150, 32).to(dtype) for heads in (4, 2, 2))
    keywords = {"atten_mask": torch.ones(150, 150).triu(1).bool(), "sparse_mode": 2, "scale": 0.3}
    y, *statistics = fusion_attention(q.float(), k.float(), v.float(), 4, "BNSD", **keywords)
    dump = Dump(tmp_path)
    for spoiled in [None, 0, 1]:
        outputs = [y.to(dtype), *(s.clone() for s in statistics)]
        if spoiled is not None:
            outputs[1 + spoiled][1, 2, 97, 5] *= 1.01
        dump.add("NPU.npu_fusion_attention", [q, k, v, 4, "BNSD"], keywords, outputs)
    dump.save()
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass", "fail", "fail"]


@pytest.mark.parametrize("rows", [False, True])
def test_scaled_fp8_products(opcheck, tmp_path, rows):
    torch.manual_seed(0)
    a, b = randn(6, 32).to(torch.float8_e4m3fn), randn(32, 16).to(torch.float8_e5m2)
    scale_a, scale_b = (rand(6, 1), rand(1, 16)) if rows else (rand(()), rand(()))
    bias = randn(16).bfloat16()
    y = (a.double() @ b.double() * scale_a * scale_b + bias).bfloat16()
    dump = Dump(tmp_path)
    for output in [y, spoil([y])]:
        dump.add("Torch._scaled_mm", [a, b, scale_a, scale_b], {"bias": bias, "out_dtype": y.dtype}, output)
    dump.save()
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass", "fail"]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_dropout_is_checked_for_its_scale_and_rate(opcheck, tmp_path, seed, dtype):
    torch.manual_seed(seed)
    x, g = randn(50, 80).relu().to(dtype).requires_grad_(), randn(50, 80).to(dtype)
    y = F.dropout(x, 0.3)
    dump = Dump(tmp_path)
    entry = dump.add("Functional.dropout", [x, 0.3], {}, y)
    dump.add_backward(entry, [g], [*torch.autograd.grad(y, x, g), None])
    unscaled, too_many = x * (y != 0), y * (rand(50, 80) < 0.8)
    for output in [unscaled, too_many]:
        dump.add("Functional.dropout", [x, 0.3], {}, output)
    dump.save()
    results = opcheck("--input", tmp_path)["results"]
    assert [r["verdict"] for r in results] == ["pass", "pass", "fail", "fail"]
    assert "were dropped" in results[3]["message"]
