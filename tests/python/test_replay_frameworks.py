"""The backends torch, onnxruntime and tvm, through the program."""

import importlib
import sys

import pytest
import torch
from calls import random_calls
from draw import call
from test_aten import captured
from test_gradients import record_gradients
from test_operators import expect, record, replayed, without_skips
from torch import rand, randn

from opcheck.dump import DumpWriter
from opcheck.pytorch.tensors import to_array

# For whether each library is called rightly. Some of their kernels do miss the budget.
LOOSE = ["--standard", "tolerance", "--set", "rtol=1e-3", "--set", "atol=1e-3"]


@pytest.fixture
def replay(opcheck):
    def run(backend, dump, *flags):
        return opcheck(
            "--input", dump, "--backend", backend, "--python", sys.executable, "--threads", 1, *flags
        )

    return run


def offered(backend):
    return set(importlib.import_module(f"opcheck.replay.{backend}_backend").open_adapter("").operators)


def passed(document):
    """A call written by `write` has its operator as its id."""
    return {
        r["id"].rpartition("/")[2]
        if "written/" in r["id"]
        else r["op"] + "_backward" * (r["direction"] == "backward")
        for r in document["results"]
        if r["verdict"] == "pass"
    }


def write(root, calls):
    dump = DumpWriter(root / "written", {})
    for op, arguments in calls.items():
        inputs = {name: dump.tensor(to_array(x)) for name, x in arguments.items() if torch.is_tensor(x)}
        attributes = {name: x for name, x in arguments.items() if name not in inputs}
        dump.call(id=op, op=op, inputs=inputs, attributes=attributes)
    dump.close()
    return root


def rare_calls():
    """Operators that the seeded calls lack, or report under another name."""
    torch.manual_seed(0)
    x, g, angles, image = randn(4, 6), randn(4, 6), randn(4, 3).repeat(1, 2), randn(2, 3, 6)
    fp8 = {"input": randn(16, 32).to(torch.float8_e4m3fn), "mat2": randn(32, 16).to(torch.float8_e4m3fn)}
    calls = {
        "cast": dict(input=x, dtype="fp16"),
        "logit": dict(input=rand(4, 6)),
        "repeat_interleave_backward": dict(grad_output=g, input=x[:2], repeats=2, dim=0),
        "safe_softmax": dict(input=x),
        "rotary_embedding": dict(input=x, cos=angles.cos(), sin=angles.sin()),
        "scaled_mm": dict(fp8, scale_a=rand(()), scale_b=rand(()), dtype="fp32"),
        "dropout_backward_data": dict(grad_output=g, mask=x > 0, scale=2.0),
        "prelu_backward_data": dict(grad_output=g, input=x, weight=randn(6)),
        "einsum_backward": {"grad_output": g, "equation": "ij,j->ij", "operands.0": x, "operands.1": x[0]},
        "outer_backward": dict(grad_output=g, input=randn(4), other=randn(6)),
        "instance_norm_backward": dict(grad_output=randn(2, 3, 6), input=image),
        "max_pool1d_backward": dict(grad_output=randn(2, 3, 3), input=image, kernel_size=2),
        "avg_pool1d_backward": dict(grad_output=randn(2, 3, 3), input=image, kernel_size=2),
        "adaptive_max_pool1d_backward": dict(grad_output=randn(2, 3, 4), input=image, output_size=4),
        "adaptive_avg_pool1d_backward": dict(grad_output=randn(2, 3, 4), input=image, output_size=4),
    }
    for op in ["tanh", "sigmoid", "elu", "softmax", "log_softmax"]:
        calls[f"{op}_backward_data"] = dict(grad_output=g, output=x.tanh())
    others = {
        "cast": {},
        "clone": {},
        "normalize": {},
        "rms_norm": dict(weight=randn(6), eps=1e-5),
        "prelu": dict(weight=randn(6)),
        "linear": dict(weight=randn(6, 6), bias=randn(6)),
        "l1_loss": dict(target=rand(4, 6), reduction="none"),
        "kl_div": dict(target=rand(4, 6), reduction="none"),
        "threshold": dict(threshold=0.5, value=2.0),
    }
    return calls | {f"{op}_backward": dict(more, grad_output=g, input=x) for op, more in others.items()}


def test_torch_replays_every_operator_and_gradient_that_it_offers(replay, tmp_path):
    record(tmp_path / "forward", random_calls(0, torch.float32), lambda c: c.run())
    record_gradients(tmp_path / "backward", 1, torch.float32, wide=False)
    captured(tmp_path / "dispatcher", 0, torch.float32)
    document = replay("torch", write(tmp_path, rare_calls()))
    expect({"pass"}, without_skips(replayed(document), "every exact value is NaN"))
    assert offered("torch") - passed(document) == set()


def test_torch_runs_the_kernel_that_a_call_of_mixed_dtypes_ran(replay, tmp_path):
    dtype = torch.bfloat16
    torch.manual_seed(0)
    x, w, q = randn(40, 64), randn(20, 64), randn(1, 2, 9, 16)
    narrow = x.to(dtype)
    calls = [
        call("Functional.linear", x, w, w[:, 0]),
        call("Functional.linear", narrow, w),
        call("Functional.scaled_dot_product_attention", q, q + 1, q * 2, randn(9, 9)),
        call("Functional.layer_norm", narrow, [64], w[0], w[1]),
        call("Functional.mse_loss", narrow, x),
        call("Torch.softmax", narrow, -1, torch.float32),
        call("Torch.sum", x, 1, dtype=dtype),
        call("Tensor.__mul__", narrow, torch.tensor(0.123)),
        call("Tensor.__iadd__", narrow, x),
        call("Tensor.__add__", narrow, torch.randint(0, 5000, (64,))),
        call("Torch.sqrt", torch.arange(50)),
    ]
    with torch.autocast("cpu", dtype):
        record(tmp_path, calls, lambda c: c.run())
    document = replay("captured,torch", tmp_path)
    expect({"pass"}, document)
    errors = [(r["id"], r["metrics"]["rms"]) for r in document["results"]]
    assert errors[::2] == errors[1::2]


def test_onnxruntime_replays_every_operator_that_it_offers(replay, tmp_path):
    record(tmp_path / "fp32", random_calls(0, torch.float32), lambda c: c.run())
    for dtype in [torch.float16, torch.bfloat16]:
        record(tmp_path / str(dtype), [c for c in random_calls(0, dtype)[::3] if c.runs()], lambda c: c.run())
    document = replay("onnxruntime:cpu", write(tmp_path, rare_calls()), *LOOSE)
    assert [r["message"] for r in document["results"] if r["verdict"] == "error"] == []
    expect(
        {"pass"},
        {"results": [r for r in replayed(document)["results"] if r["dtype"] not in ("fp16", "bf16")]},
    )
    assert offered("onnxruntime") - passed(document) == set()
    ran = {(r["op"], r["dtype"]): r["implementation"] for r in document["results"] if r["verdict"] == "pass"}
    assert ran["linear", "fp32"] == "Gemm on CPUExecutionProvider"
    assert "expanded to" in ran["mish", "fp32"]
    assert any("inserted casts" in kernel for (_, dtype), kernel in ran.items() if dtype == "fp16")
    assert any(dtype == "bf16" for _, dtype in ran)


@pytest.mark.slow
def test_tvm_replays_every_operator_that_it_offers(opcheck, replay, tmp_path):
    # Compiling is slow, so each operator gets just the first of its calls that TVM takes.
    calls = random_calls(0, torch.float32)
    names = [
        r["op"] for r in opcheck("--input", record(tmp_path / "all", calls, lambda c: c.run()))["results"]
    ]
    chosen = {}
    for op, each in zip(names, calls, strict=True):
        if "adaptive" in op:
            chosen[op] = each  # The last has windows of one size
        chosen.setdefault(op, each)
    record(tmp_path / "few" / "seeded", chosen.values(), lambda c: c.run())
    document = replay("tvm", write(tmp_path / "few", {"cast": rare_calls()["cast"]}), *LOOSE)
    expect({"pass"}, replayed(document))
    assert offered("tvm") - passed(document) == set()
