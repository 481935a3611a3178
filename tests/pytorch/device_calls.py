"""Calls as CUDA's and Ascend's kernels give them, made on the CPU from their definitions."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from test_aten_devices import STATE, with_gradients
from test_fused import fusion_attention, rms_norm
from torch import rand, randn

from opcheck.dump import DumpWriter
from opcheck.pytorch.tensors import to_array


class Form(NamedTuple):
    op: str
    arguments: dict
    outputs: list
    checked: tuple = (0,)  # The outputs that must be right
    is_own: bool = False  # No other device may give this


def write(folder, forms, device, **environment):
    writer = DumpWriter(folder, {"device": device, **environment})
    for number, form in enumerate(forms):
        tensors = {name: x for name, x in form.arguments.items() if torch.is_tensor(x)}
        writer.call(
            id=f"{form.op}.{number}",
            op=form.op,
            device=f"{device}:0",
            inputs={name: writer.tensor(to_array(x)) for name, x in tensors.items()},
            attributes={name: x for name, x in form.arguments.items() if name not in tensors},
            outputs=[None if y is None else writer.tensor(to_array(y)) for y in form.outputs],
        )
    writer.close()
    return folder


def unwritten(like):
    return torch.full_like(like, math.nan)


def banded(q, k, v, before=math.inf, after=math.inf, aligns_ends=True, bias=0):
    """Of [..., token, head, width]: the result, the logsumexp and the peak."""
    q, k, v = (x.transpose(-2, -3) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * 0.3 + bias
    rows, columns = scores.shape[-2:]
    ahead = torch.arange(columns) - torch.arange(rows)[:, None] - (columns - rows) * aligns_ends
    scores = scores.masked_fill((ahead > after) | (-ahead > before), -math.inf)
    return (scores.softmax(-1) @ v).transpose(-2, -3), scores.logsumexp(-1), scores.amax(-1)


QUERIES, KEYS = [3, 1, 5], [4, 6, 5]


def by_sequence(q, k, v, used=KEYS, **band):
    parts = zip(q.split(QUERIES), k.split(KEYS), v.split(KEYS), used, strict=True)
    return list(zip(*(banded(q, k[:n], v[:n], **band) for q, k, v, n in parts), strict=True))


def packed_operands():
    return {
        "query": randn(sum(QUERIES), 4, 8),
        "key": randn(sum(KEYS), 2, 8),
        "value": randn(sum(KEYS), 2, 8),
    }


def flash_forms():
    batch = {"query": randn(2, 5, 4, 8), "key": randn(2, 7, 2, 8), "value": randn(2, 7, 2, 8)}
    ends = [torch.tensor([0, *itertools.accumulate(each)], dtype=torch.int32) for each in (QUERIES, KEYS)]
    lengths = dict(zip(("cum_seq_q", "cum_seq_k"), ends, strict=True))
    common = {"max_q": 5, "max_k": 7, "dropout_p": 0.0, "scale": 0.3}

    def packed(*operands, **band):
        results, rows, _ = by_sequence(*operands, **band)
        return torch.cat(results), torch.cat(rows, -1)

    for options, band in [
        ({"is_causal": False, "window_size_left": -1}, {}),
        ({"is_causal": True}, {"after": 0}),
        ({"is_causal": False, "window_size_left": 2, "window_size_right": 1}, {"before": 2, "after": 1}),
    ]:
        for operands, more, attend in [(batch, {}, banded), (packed_operands(), lengths, packed)]:
            y, g, gradients = with_gradients(lambda *x, f=attend, band=band: f(*x, **band)[0], **operands)
            rows, given = attend(*operands.values(), **band)[1], {**operands, **more, **common, **options}
            yield Form("aten::_flash_attention_forward", given, [y, rows, STATE, STATE, randn(0)], (0, 1))
            saved = {"grad_out": g, "out": y, "logsumexp": rows, "rng_state": STATE, "unused": STATE}
            yield Form("aten::_flash_attention_backward", given | saved, gradients, (0, 1, 2))
    operands, used = packed_operands(), [3, 2, 5]
    given = {**operands, **lengths, **common, "is_causal": True, "seqused_k": torch.tensor(used)}
    y, _ = packed(*operands.values(), used=used, after=0)
    yield Form("aten::_flash_attention_forward", given, [y, unwritten(randn(3, 4, 5)), STATE, STATE])

    batch["bias"] = randn(2, 4, 5, 7)
    for kind in range(3):
        band = {"after": 0, "aligns_ends": kind == 2} if kind else {}
        y, g, gradients = with_gradients(lambda *x, band=band: banded(*x[:3], **band, bias=x[3])[0], **batch)
        rows = banded(batch["query"], batch["key"], batch["value"], **band, bias=batch["bias"])[1]
        rows = F.pad(rows, [0, 27], value=math.inf)
        given = {**batch, "dropout_p": 0.0, "scale": 0.3, "custom_mask_type": kind}
        forward = given | {"compute_log_sumexp": True}
        yield Form("aten::_efficient_attention_forward", forward, [y, rows, STATE, STATE], (0, 1))
        saved = {
            "grad_out_": g,
            "out": y,
            "logsumexp": rows,
            "philox_seed": STATE,
            "bias_requires_grad": True,
        }
        yield Form("aten::_efficient_attention_backward", given | saved, gradients, (0, 1, 2, 3))


def batch_norm_forms(op, saves_variance=False, reserve=()):
    x, weight, bias = randn(6, 4, 5) * 2 + 1, randn(4), randn(4)
    running = {"running_mean": randn(4), "running_var": rand(4)}
    updated = [each.clone() for each in running.values()]
    y, g, gradients = with_gradients(
        lambda *a: F.batch_norm(a[0], *updated, *a[1:], True, 0.2), x=x, w=weight, b=bias
    )
    variance, mean = torch.var_mean(x, [0, 2], correction=0)
    third = variance if saves_variance else (variance + 1e-5).rsqrt()
    given, last = {"input": x, "weight": weight, **running, "eps": 1e-5}, 4 + len(reserve)
    forward = given | {"bias": bias, "training": True, "momentum": 0.2}
    yield Form(op, forward, [y, mean, third, *reserve, *updated], (0, 1, 2, last - 1, last), saves_variance)
    saved = {"grad_out": g, "save_mean": mean, "save_invstd": third, "train": True, "output_mask": [1, 1, 0]}
    outputs = [*gradients[:2], unwritten(bias)]
    yield Form("aten::native_batch_norm_backward", given | saved, outputs, (0, 1), saves_variance)


def cuda_forms():
    yield from flash_forms()
    yield from batch_norm_forms("aten::cudnn_batch_norm", reserve=[torch.randint(9, [16], dtype=torch.uint8)])
    yield from batch_norm_forms("aten::miopen_batch_norm")

    given = {"self": randn(6), "mat1": randn(5, 9) / 2, "mat2": randn(9, 6), "beta": 1, "alpha": 1}
    y = given["self"] + given["mat1"] @ given["mat2"]
    yield Form("aten::_addmm_activation", given | {"use_gelu": False}, [y.relu()])
    yield Form(
        "aten::_addmm_activation", given | {"use_gelu": True}, [F.gelu(y, approximate="tanh")], is_own=True
    )
    addend, x, w = randn(2, 5, 6), randn(2, 5, 9).bfloat16(), randn(2, 9, 6).bfloat16()
    y, wide = x.float() @ w.float(), {"out_dtype": "fp32"}
    yield Form("aten::mm.dtype", {"self": x[0], "mat2": w[0], **wide}, [y[0]])
    yield Form("aten::bmm.dtype", {"self": x, "mat2": w, **wide}, [y])
    yield Form(
        "aten::addmm.dtype", {"self": addend[0], "mat1": x[0], "mat2": w[0], **wide}, [(y + addend)[0]]
    )
    yield Form("aten::baddbmm.dtype", {"self": addend, "batch1": x, "batch2": w, **wide}, [y + addend])

    x, w, bias, z = randn(2, 4, 6, 6), randn(4, 4, 3, 3), randn(4), randn(2, 4, 6, 6)
    window = {"stride": [1, 1], "padding": [1, 1], "dilation": [1, 1]}
    given, y = {"self": x, "weight": w, "bias": bias, **window, "groups": 1}, F.conv2d(x, w, bias, padding=1)
    yield Form("aten::miopen_convolution", given | {"benchmark": False, "deterministic": False}, [y])
    yield Form("aten::cudnn_convolution_relu", given, [y.relu()])
    yield Form("aten::cudnn_convolution_add_relu", given | {"z": z, "alpha": 0.5}, [(y + z / 2).relu()])
    given = {"self": x, "weight": w[:, :1], "bias": bias, **window}
    y = F.conv2d(x, w[:, :1], bias, padding=1, groups=4)
    yield Form("aten::miopen_depthwise_convolution", given | {"groups": 4}, [y])
    yield Form("aten::_conv_depthwise2d", given | {"kernel_size": [3, 3]}, [y])


def npu_attention_forms():
    new = {"softmax_layout": "", "sink": None, "keep_prob": 1.0, "gen_mask_parallel": True, "sync": False}
    operands = {name: randn(2, 2, 5, 8) for name in ("query", "key", "value")}
    given = {**operands, **new, "head_num": 2, "input_layout": "BNSD"}
    causal = {"atten_mask": torch.ones(16, 16).triu(1).bool(), "sparse_mode": 2}

    def attend(*x):
        return fusion_attention(*x, 2, "BNSD", scale=0.3, **causal)

    y, g, gradients = with_gradients(lambda *x: attend(*x)[0], **operands)
    _, peak, total = attend(*operands.values())
    saved = {"dy": g, "softmax_max": peak, "softmax_sum": total, "softmax_in": randn(0), "attention_in": y}
    for version, state in [
        ("", {"seed": 0, "offset": 0}),
        (
            "_v2",
            {"seed": 0, "offset": 0, "pse_type": 1, "pre_tokens": 99, "next_tokens": 0, "query_rope": None},
        ),
        ("_v3", {}),
    ]:
        forward, outputs = given | causal | state | {"scale": 0.3}, [y, peak, total, randn(0)]
        yield Form(
            f"npu::npu_fusion_attention{version}", forward, outputs + [STATE] * 2 * (not state), (0, 1, 2)
        )
        backward = given | causal | saved | (state or {"seed": STATE, "offset": STATE}) | {"scale_value": 0.3}
        yield Form(
            f"npu::npu_fusion_attention_grad{version}", backward, [*gradients, randn(0), randn(0)], (0, 1, 2)
        )

    operands = packed_operands()
    ends = [list(itertools.accumulate(each)) + [0] for each in (QUERIES, KEYS)]
    window = {"atten_mask": torch.ones(5, 6).triu(2).bool(), "sparse_mode": 0}
    for version, kind, order, options, band in [
        ("", list, "", causal | {"sparse_mode": 3}, {"after": 0}),
        ("", list, "", window, {"after": 1, "aligns_ends": False}),
        ("_v3", torch.tensor, "TND", {}, {}),
    ]:
        given = {**operands, **new, **options, "head_num": 4, "input_layout": "TND", "softmax_layout": order}
        given |= {"actual_seq_qlen": kind(ends[0]), "actual_seq_kvlen": kind(ends[1])}
        y, g, gradients = with_gradients(
            lambda *x, band=band: torch.cat(by_sequence(*x, **band)[0]), **operands
        )
        _, rows, peaks = by_sequence(*operands.values(), **band)
        totals = [(row - peak).exp() for row, peak in zip(rows, peaks, strict=True)]
        statistics = [
            torch.cat([(each.T if order else each).flatten() for each in parts])
            .reshape(-1, 4, 1)
            .repeat(1, 1, 8)
            for parts in (peaks, totals)
        ]
        yield Form(f"npu::npu_fusion_attention{version}", given | {"scale": 0.3}, [y, *statistics], (0, 1, 2))
        backward = given | {"dy": g, "scale_value": 0.3}
        yield Form(f"npu::npu_fusion_attention_grad{version}", backward, gradients, (0, 1, 2))


def dropout_forms(dtype):
    x, g, kept = (rand(9, 70) + 0.5).to(dtype), randn(9, 70).to(dtype), rand(9, 70) > 0.48
    padded = torch.cat([kept.flatten(), rand(10) > 0.5])
    bits = torch.from_numpy(np.packbits(padded.numpy(), bitorder="little"))
    share = torch.tensor(0.52).to(dtype)
    y, gradient = x * kept / share, g * kept / share
    yield Form("aten::native_dropout", {"input": x, "p": 0.48, "train": True}, [y, bits], (0, 1), True)
    given = {"grad_output": g, "mask": bits}
    yield Form("aten::native_dropout_backward", given | {"scale": 1 / 0.52}, [gradient], is_own=True)
    yield Form("npu::_npu_dropout", {"self": x, "p": 0.48}, [y, bits], (0, 1))
    yield Form("npu::npu_dropout_backward", given | {"p": 0.48}, [gradient])


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def ascend_forms():
    yield from npu_attention_forms()
    yield from batch_norm_forms("aten::native_batch_norm", saves_variance=True)
    for dtype in (torch.float32, torch.bfloat16):
        yield from dropout_forms(dtype)

    x, mask = randn(2, 3, 8, 8).relu(), torch.randint(-99, 99, [2, 3, 9, 64], dtype=torch.int8)
    y, g, gradients = with_gradients(lambda x: F.max_pool2d(x, 3, 2, 1), x=x)
    given = {"self": x, "kernel_size": [3, 3], "stride": [2, 2], "padding": [1, 1], "dilation": [1, 1]}
    yield Form("aten::max_pool2d_with_indices", given, [y, mask], is_own=True)
    backward = given | {"grad_output": g, "indices": mask}
    yield Form("aten::max_pool2d_with_indices_backward", backward, gradients, is_own=True)

    for a, b, g in [
        (randn(1, 4, 5, 6), randn(2, 1, 6, 7), randn(2, 4, 5, 7)),
        (randn(6), randn(6, 7), randn(7)),
    ]:
        rows, incoming = (each if each.dim() > 1 else each[None] for each in (a, g))
        given = {"grad": g, "self": a, "other": b, "mask": [1, 1]}
        yield Form("aten::matmul_backward", given, [incoming @ b.mT, rows.mT @ incoming], (0, 1), True)

    x = randn(50) * 2
    y, g, gradients = with_gradients(lambda x: F.gelu(x, approximate="tanh"), x=x)
    for space, prefix, form in [("aten", "", "none"), ("npu", "npu_", "tanh")]:
        given = {"self": x, "approximate": form}
        yield Form(f"{space}::{prefix}gelu", given, [y], is_own=not prefix)
        yield Form(
            f"{space}::{prefix}gelu_backward", given | {"grad_output": g}, gradients, is_own=not prefix
        )
    y, g, gradients = with_gradients(F.silu, x=x)
    yield Form("npu::npu_silu_backward", {"grad_output": g, "x0": x, "x1": y}, gradients)
    y, g, gradients = with_gradients(F.mish, x=x)
    yield Form("npu::npu_mish_backward", {"grad": g, "input": x}, gradients)
    yield Form("npu::npu_dtype_cast", {"self": x, "dtype": 15, "input_dtype": None}, [x.bfloat16()])
    yield Form("npu::_npu_dtype_cast_backward", {"grad": x, "dtype": "fp16"}, [x.half()])
    yield Form("npu::npu_format_cast", {"self": x, "acl_format": 29}, [x])
    yield from npu_fused_forms()


def npu_fused_forms():
    given = {"self": randn(2, 3, 40, 16), "r1": randn(1, 1, 40, 16), "r2": randn(1, 1, 40, 16)}
    y, g, gradients = with_gradients(rotated, **given)
    backward = given | {"grad": g, "rotary_mode": "half"}
    yield Form(
        "npu::npu_rotary_mul_backward", backward, [gradients[0], *map(unwritten, gradients[1:])], is_own=True
    )
    yield Form("npu::npu_rotary_mul_backward", backward | {"output_mask": [1, 1, 1]}, gradients, (0, 1, 2))
    x, cos, sin = given.values()
    y = rotated(x.bfloat16(), cos.bfloat16(), sin.bfloat16())
    yield Form("npu::npu_rotary_mul", given | {"self": x.bfloat16(), "rotate": None}, [y])
    given = {"query": x, "key": x[:, :1] + 1, "cos": cos, "sin": sin, "layout": "BNSD"}
    results = [rotated(given[name], cos, sin) for name in ("query", "key")]
    yield Form("npu::npu_apply_rotary_pos_emb", given, results, (0, 1))

    x, other, weight = randn(5, 8), randn(5, 8), randn(8)
    given = {"gamma": weight, "epsilon": 1e-3}
    results = [*rms_norm(x + other, weight, 1e-3), x + other]
    yield Form("npu::npu_add_rms_norm", {"x1": x, "x2": other, **given}, results, (0, 1, 2))
    yield Form("npu::npu_gemma_rms_norm", {"self": x, **given}, rms_norm(x, 1 + weight, 1e-3), (0, 1))
    mask = rand(5, 8) < 0.3
    y, g, gradients = with_gradients(lambda x: (x / 2).masked_fill(mask, -1e4).softmax(-1), x=x)
    given = {"y_grad": g, "y": y, "mask": mask, "scale": 0.5, "fixed_triu_mask": False}
    yield Form("npu::npu_scaled_masked_softmax_backward", given, gradients)
    given = {"input": x, "weight": other}
    _, g, gradients = with_gradients(F.linear, **given)
    yield Form("npu::npu_linear_backward", given | {"grad": g}, gradients, (0, 1))
    yield Form("npu::npu_transpose", {"self": x, "perm": [1, 0], "require_contiguous": True}, [x.T])

    operands = {"input": randn(2, 4, 6, 6), "weight": randn(4, 4, 3, 3), "bias": randn(4)}
    window = {"stride": [1, 1], "padding": [1, 1], "dilation": [1, 1], "groups": 1}
    for name, function, more in [
        ("conv2d", F.conv2d, {}),
        ("conv_transpose2d", F.conv_transpose2d, {"output_padding": [0, 0]}),
    ]:
        y, g, gradients = with_gradients(lambda *x, f=function: f(*x, padding=1), **operands)
        yield Form(f"npu::npu_{name}", operands | window | more, [y])
        given = {
            "input": operands["input"],
            "weight": operands["weight"],
            "grad_output": g,
            "output_mask": [1, 1, 1],
        }
        yield Form(f"npu::npu_{name}_backward", given | window | more, gradients, (0, 1, 2))
