"""Every operator against PyTorch in float64."""

import random

import pytest
import torch
from calls import random_calls
from msprobe_dump import Dump

NARROW = [torch.float32, torch.float16, torch.bfloat16]

# Only the dispatcher's spellings reach these, so test_aten.py checks them.
ATEN_ONLY = {"adam_step", "bernoulli", "index", "index_put", "logit", "safe_softmax", "threshold", "xlogy"}


def as_list(result):
    return [result] if torch.is_tensor(result) else list(result)


def record(folder, calls, compute):
    dump = Dump(folder)
    for call in calls:
        dump.add(call.api, call.args, call.kwargs, compute(call))
    dump.save()
    return folder


def rounded_once(call):
    """The float64 result in the call's own dtype. Indices and truth values are that dtype's own."""
    dtype = next((t.dtype for t in call.tensors() if t.is_floating_point()), None)
    results = as_list(call.to(torch.float64).run())
    if dtype is None:
        return results
    if not results[-1].is_floating_point():
        return as_list(call.run())
    return [y.to(dtype) for y in results]


def spoil(results):
    """Changes one element of the first result, by more than its largest."""
    y = results[0].clone(memory_format=torch.contiguous_format)
    at = random.randrange(y.numel())
    y.view(-1)[at] = ~y.view(-1)[at] if not y.is_floating_point() else y.view(-1)[at] + 2 + y.abs().max()
    return [y, *results[1:]]


def expect(verdicts, document):
    """A result that is out of range stands in for a pass, since the kernel is right."""
    assert "skip" not in verdicts and document["results"]
    wrong = [
        r for r in document["results"] if ("pass" if r["cause"] == "range" else r["verdict"]) not in verdicts
    ]
    fields = ["id", "backend", "verdict", "shape", "message", "worst"]
    assert not wrong, "\n".join(" ".join(str(r[field]) for field in fields) for r in wrong)


def without_skips(document, *reasons):
    """Leaves out the skips that have one of these reasons. Any other is as wrong as a wrong verdict."""
    results = document["results"]
    return {
        "results": [
            r for r in results if r["verdict"] != "skip" or not any(x in r["message"] for x in reasons)
        ]
    }


def replayed(document):
    """Leaves out the calls that a replay backend did not run. Each test also says which it must have run."""
    results = document["results"]
    return {
        "results": [
            r for r in results if r["verdict"] != "skip" or r["backend"] == "captured" or r["metrics"]
        ]
    }


@pytest.mark.parametrize("reference", ["auto", "fp64", "mpfr"])
def test_float64_results_pass(opcheck, tmp_path, seed, reference):
    dump = record(tmp_path, random_calls(seed, torch.float64), lambda call: call.run())
    expect({"pass"}, opcheck("--input", dump, "--reference", reference))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_references_agree_on_correctly_rounded_results(opcheck, tmp_path, seed, dtype):
    dump = record(tmp_path, random_calls(seed, dtype), rounded_once)
    for reference in ["auto", "fp32", "fp64", "mpfr"]:
        expect({"pass"}, opcheck("--input", dump, "--reference", reference))
    # Where a result cancels, float64 has an error of its own.
    rtol, tiny = 0.51 * torch.finfo(dtype).eps, torch.finfo(dtype).tiny
    one_rounding = ["--set", f"rtol={rtol}", "--set", f"atol={max(1e-12, rtol * tiny)}"]
    for isa in ["auto", "portable"]:
        strict = opcheck("--input", dump, "--standard", "tolerance", *one_rounding, "--isa", isa)
        expect({"pass"}, strict)


@pytest.mark.parametrize("dtype", [torch.float64, *NARROW], ids=str)
def test_one_wrong_element_fails(opcheck, tmp_path, seed, dtype):
    def spoiled(call):
        return spoil(rounded_once(call))

    dump = record(tmp_path, random_calls(seed, dtype), spoiled)
    document = opcheck("--input", dump)
    expect({"fail"}, document)
    assert {(r["reference"], r["metrics"]["beyond"]) for r in document["results"]} == {("mpfr", 1)}


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_pytorchs_own_kernels_pass(opcheck, tmp_path, seed, dtype):
    # On the CPU, these keep sums or statistics in 16 bits, or cancel, which opcheck is right to flag.
    lossy = (
        "erf",
        "log_softmax",
        "cross_entropy",
        "batch_norm",
        "instance_norm",
        "conv_transpose",
        "adaptive_avg_pool3d",
        "interpolate",
        "prod",
    )
    document = opcheck(
        "--input",
        record(tmp_path, [c for c in random_calls(seed, dtype) if c.runs()], lambda call: call.run()),
    )
    document["results"] = [
        r for r in document["results"] if dtype == torch.float32 or not r["op"].startswith(lossy)
    ]
    expect({"pass"}, document)


def test_backends_replay_every_operator_that_they_list(opcheck, tmp_path, seed):
    dump = record(tmp_path, random_calls(seed, torch.float32), lambda call: call.run())
    # This is about calling each library rightly. Some of their kernels do miss the budget.
    loose = ["--standard", "tolerance", "--set", "rtol=1e-4", "--set", "atol=1e-3"]
    document = opcheck("--input", dump, "--backend", "captured,onednn,eigen", *loose)
    expect({"pass"}, replayed(document))
    ran = {(r["op"], r["backend"]) for r in document["results"] if r["verdict"] == "pass"}
    listed = {(op["name"], backend) for op in opcheck("ops")["operators"] for backend in op["backends"]}
    elsewhere = ("cast", "npu_", "onnx_", "atb_", "scaled_mm", "swiglu", "rotary")
    elsewhere += ("grouped_mm", "histc", "bincount", "isin", "solve_triangular", "polar", "complex")
    elsewhere += ("bitwise_left_shift", "bitwise_right_shift", "scaled_grouped", "quantize", "fake_quantize")
    elsewhere += ("weight_only", "int4pack", "gptq", "awq", "dynamic_quantized", "cached_attention")
    elsewhere += ("amp_", "convolution_relu", "addmm_activation", "varlen_attention")
    elsewhere += ("lstm", "gru", "rnn_", "fused_", "all_reduce", "linspace", "eye")
    missed = {(op, b) for op, b in listed - ran if not op.startswith(elsewhere) and "backward" not in op}
    assert missed == {(op, "captured") for op in ATEN_ONLY}
