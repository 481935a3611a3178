"""Quantizers, against NumPy and ml_dtypes: their scales, saturation and ties."""

import random

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import randn
from written_cases import Case, assert_all, hold, narrow, numpy_dtype, verdicts, wide

ELEMENTS = ["fp8_e4m3", "fp8_e5m2", "fp6_e2m3", "fp6_e3m2", "fp4_e2m1"]


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def largest(dtype):
    return 127.0 if dtype == "int8" else float(ml_dtypes.finfo(numpy_dtype(dtype)).max)


def saturated(quotient, dtype):
    quotient = quotient.clamp(-largest(dtype), largest(dtype))
    return quotient.round().char() if dtype == "int8" else narrow(quotient, dtype)


def mx(x, dtype, rule="floor", spoil=lambda quotient: quotient):
    blocks = x.double().unflatten(-1, (-1, 32))
    size = blocks.abs().amax(-1, keepdim=True)
    exponent = (
        (size / largest(dtype)).log2().ceil()
        if rule == "rceil"
        else size.log2().floor() - np.floor(np.log2(largest(dtype)))
    )
    elements = saturated(spoil(blocks / exponent.exp2()).flatten(-2), dtype)
    return Case(
        "quantize_mx",
        {"input": x},
        [elements, narrow(exponent.exp2()[..., 0], "fp8_e8m0")],
        {"scale_rounding": rule},
    )


def test_mx_formats(opcheck, tmp_path):
    x = (randn(random.randint(2, 9), 96) * 30).bfloat16()
    hold(opcheck, tmp_path, [mx(x, dtype, rule) for dtype in ELEMENTS for rule in ("floor", "rceil")])


def test_wrong_ties_scales_and_saturation_fail(opcheck, tmp_path):
    x = randn(16, 128).bfloat16()
    away = [mx(x, dtype, spoil=lambda q: q * (1 + 2**-20)) for dtype in ELEMENTS]
    other_rule = mx(x, "fp4_e2m1", "rceil")
    other_rule.attributes = {}
    unsaturated = mx(x, "fp8_e4m3")
    unsaturated.outputs[0] = narrow(x / wide(unsaturated.outputs[1]).repeat_interleave(32, 1), "fp8_e4m3")
    halves = torch.arange(-20, 20) / 4
    integers = Case(
        "onnx_quantize", {"input": halves, "scale": torch.tensor(0.5)}, [(halves * 2.001).round().char()]
    )
    results = verdicts(opcheck, tmp_path, [*away, other_rule, unsaturated, integers])
    assert_all("fail", results)
    assert [r["cause"] for r in results[: len(away)]] == ["rounding"] * len(away)


def symmetric(x, dtype, rows, columns):
    """In fp32, and by a reciprocal, as kernels do it."""
    size = torch.nn.functional.max_pool2d(x.float().abs()[None], (rows, columns), ceil_mode=True)[0]
    scales = size * (1 / largest(dtype))
    inverse = (
        (1 / scales).repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: x.shape[0], : x.shape[1]]
    )
    return Case(
        "quantize_symmetric",
        {"input": x},
        [saturated(x * inverse, dtype), scales],
        {"block_size": [rows, columns]},
    )


def test_scales_for_tensors_rows_and_blocks(opcheck, tmp_path):
    x = randn(140, 300).bfloat16()
    blocks = [(140, 300), (1, 300), (1, 128), (128, 128)]
    cases = [
        symmetric(x, dtype, *block) for dtype in ("int8", "fp8_e4m3", "fp8_e4m3fnuz") for block in blocks
    ]
    codes, scales = cases[1].outputs
    hold(opcheck, tmp_path, [*cases, Case("npu::npu_dynamic_quant", {"input": x}, [codes, scales.flatten()])])


def test_nvfp4(opcheck, tmp_path):
    x = randn(8, 64).bfloat16()
    whole = x.float().abs().max() / (6 * 448)
    scales = narrow(x.float().view(8, 4, 16).abs().amax(-1) / 6 / whole, "fp8_e4m3")
    elements = saturated(x / (wide(scales).float().repeat_interleave(16, 1) * whole), "fp4_e2m1")
    hold(
        opcheck,
        tmp_path,
        [
            Case(
                "quantize_symmetric",
                {"input": x, "global_scale": whole},
                [elements, scales],
                {"block_size": 16},
            )
        ],
    )


def test_a_block_of_zeros_may_have_any_scale_but_no_nan(opcheck, tmp_path):
    x = randn(2, 32)
    x[0] = 0
    divided_by_zero, sound = symmetric(x, "fp8_e4m3", 1, 32), symmetric(x, "fp8_e4m3", 1, 32)
    sound.outputs[0].data[0], sound.outputs[1][0] = 0, 1
    cases = [sound, divided_by_zero]
    for scale in (torch.nan, torch.inf):
        cases.append(
            Case(sound.op, sound.inputs, [sound.outputs[0], sound.outputs[1].clone()], sound.attributes)
        )
        cases[-1].outputs[1][0] = scale
    cases.append(mx(x + (x == 0), "fp8_e4m3"))
    cases[-1].inputs["input"], cases[-1].outputs[0].data[0], cases[-1].outputs[1].data[0] = x, 0, 255
    results = verdicts(opcheck, tmp_path, cases)
    assert [r["verdict"] for r in results] == ["pass"] + ["fail"] * 4
    assert not any("a choice between" in r["message"] for r in results[1:])


def test_the_nan_that_a_quantizer_writes_for_its_scales_is_checked(opcheck, tmp_path):
    attributes = {"size": [1], "fill_value": {"float": "NaN"}}
    cases = [Case("full", {}, [torch.tensor([y])], attributes) for y in (torch.nan, 0.0)]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["pass", "fail"]
