"""Casts, integers, mixed dtypes and modules, against PyTorch."""

import itertools

import pytest
import torch
from draw import call
from msprobe_dump import Dump
from test_operators import expect, record, replayed
from torch import nn

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


def test_every_cast_is_exact(opcheck, tmp_path, seed):
    torch.manual_seed(seed)
    values = (torch.randn(5000, dtype=torch.float64) * torch.logspace(-9, 1.3, 5000)).abs()
    calls = [call("Tensor.to", values.to(a), b) for a, b in itertools.permutations(FLOATS + INTEGERS, 2)]
    document = opcheck(
        "--input", record(tmp_path, calls, lambda c: c.run()), "--backend", "captured,onednn,eigen"
    )
    # oneDNN 3 rounds twice on its way to fp8.
    document["results"] = [
        r for r in document["results"] if r["backend"] != "onednn" or "fp8" not in str(r["dtype"])
    ]
    expect({"pass"}, replayed(document))
    assert all(r["verdict"] == "pass" for r in document["results"] if r["backend"] == "captured")


@pytest.mark.parametrize("dtype", INTEGERS[:-1], ids=str)
@pytest.mark.parametrize("off_by", [0, 1])
def test_integers_wrap_and_must_be_exact(opcheck, tmp_path, seed, dtype, off_by):
    torch.manual_seed(seed)
    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min, limits.max, (2, 9, 9), dtype=dtype)
    calls = [call(f"Torch.{name}", a, b) for name in ["add", "sub", "mul", "matmul"]]
    calls += [call("Torch.div", a, b | 1, rounding_mode=mode) for mode in ["floor", "trunc"]]
    calls += [
        call("Torch.sum", a, 0),
        call("Torch.cumsum", a, 1),
        call("Torch.pow", a % 7, 2),
        call("Torch.relu", a),
    ]
    calls += [call("Tensor.int", a), call("Tensor.__rsub__", a, 5)]

    def compute(c):
        y = c.run()
        y.view(-1)[4] ^= off_by
        return y

    expect({"fail" if off_by else "pass"}, opcheck("--input", record(tmp_path, calls, compute)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_and_mixed_operands_pass(opcheck, tmp_path, seed, dtype):
    torch.manual_seed(seed)
    x, w, q = torch.randn(40, 64), torch.randn(200, 64), torch.randn(1, 2, 9, 16)
    calls = [
        call("Functional.linear", x, w, w[:, 0]),
        call("Functional.linear", x.to(dtype), w),
        call("Torch.addmm", w[:, 0], x, w.T),
        call("Functional.conv1d", x[None], torch.randn(5, 40, 3), torch.randn(5)),
        call("Functional.scaled_dot_product_attention", q, q + 1, q * 2, torch.randn(9, 9)),
        call("Functional.softmax", x, -1, dtype=dtype),
        call("Torch.softmax", x.to(dtype), -1, torch.float32),
        call("Torch.sum", x, 1, dtype=dtype),
        call("Tensor.__mul__", x.to(dtype), torch.tensor(0.123)),
        call("Tensor.__iadd__", x.to(dtype), x),
        call("Tensor.__add__", x.to(dtype), torch.randint(0, 5000, (64,))),
        call("Torch.sqrt", torch.arange(50)),
    ]
    with torch.autocast("cpu", dtype):
        dump = record(tmp_path, calls, lambda c: c.run())
    expect({"pass"}, opcheck("--input", dump))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_input_of_pytorchs_functions(opcheck, tmp_path, dtype):
    x = torch.arange(-32768, 32768, dtype=torch.int16).view(dtype)
    calls = [call(f"Torch.{name}", x) for name in ["exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "relu"]]
    calls += [call("Functional.gelu", x[x.abs() < 1e30]), call("Functional.silu", x[x.isfinite()])]
    # Where the processor converts to bf16, as PyTorch's GELU then does, it flushes subnormal results.
    allowed = ["--allow", "flush-to-zero"] if dtype == torch.bfloat16 else []
    expect({"pass"}, opcheck("--input", record(tmp_path, calls, lambda c: c.run()), *allowed))


@pytest.mark.parametrize(
    ("module", "variant"),
    [
        (nn.GELU(), "approximate=erf"),
        (nn.GELU("tanh"), "approximate=tanh"),
        (nn.LayerNorm(12, eps=1e-12), "eps=1e-12"),
        (nn.LayerNorm([6, 12], elementwise_affine=False), "eps=1e-05, normalized_shape=[6,12]"),
        (nn.RMSNorm(12, eps=1e-6), "eps=1e-06"),
        (nn.GroupNorm(3, 6), "eps=1e-05, num_groups=3"),
        (nn.Softmax(1), "dim=-2"),
        (nn.Linear(12, 5), None),
    ],
    ids=str,
)
def test_a_module_says_which_variant_matched(opcheck, tmp_path, module, variant):
    torch.manual_seed(0)
    x = torch.randn(4, 6, 12) * (1e-3 if "Norm" in str(module) else 2)
    dump = Dump(tmp_path)
    dump.add_module("sound", module, [x], module(x))
    dump.add_module("faulty", module, [x], module(x) * 1.01)
    dump.save()
    sound, faulty = opcheck("--input", tmp_path)["results"]
    assert (sound["verdict"], sound["variant"], faulty["verdict"]) == ("pass", variant, "fail")
