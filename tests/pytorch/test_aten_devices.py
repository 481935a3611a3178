"""The spellings of CUDA's and torch_npu's kernels, in records made by hand from their definitions."""

import json

import pytest
import torch
import torch.nn.functional as F
from test_aten import spoil_outputs
from test_operators import expect
from torch import randn

from opcheck.dump import DumpWriter
from opcheck.pytorch.tensors import to_array

STATE = torch.zeros(2, dtype=torch.int64)


def with_gradients(function, **inputs):
    leaves = [x.clone().requires_grad_() for x in inputs.values()]
    y = function(*leaves)
    g = torch.randn_like(y)
    return y.detach(), g, list(torch.autograd.grad(y, leaves, g))


def attention_records():
    operands = {name: randn(2, 3, 5, 8) for name in ["query", "key", "value"]}
    bias, causal = randn(2, 3, 5, 5), torch.full([5, 5], -torch.inf).triu(1)

    def attend(q, k, v, added):
        return (q @ k.mT * 0.3 + added).softmax(-1) @ v

    def rows(added):
        return (operands["query"] @ operands["key"].mT * 0.3 + added).logsumexp(-1)

    name = "aten::_scaled_dot_product_{}_attention"
    given = {**operands, "dropout_p": 0.0, "scale": 0.3, "is_causal": True}
    state = {"philox_seed": STATE, "philox_offset": STATE}
    y, g, gradients = with_gradients(lambda *x: attend(*x, causal), **operands)
    for kernel, saved, more in [
        ("flash", rows(causal), {}),
        ("cudnn", rows(causal)[..., None], {"attn_bias": None, "compute_log_sumexp": True}),
    ]:
        forward = {**given, **more, "return_debug_mask": False}
        yield name.format(kernel), forward, [y, saved, None, None, STATE, STATE, randn(0)], 2
        lengths = {"cum_seq_q": None, "cum_seq_k": None, "max_q": 5, "max_k": 5}
        backward = {**given, **state, **lengths, "grad_out": g, "out": y, "logsumexp": saved}
        yield name.format(kernel) + "_backward", backward, gradients, 3

    y, g, gradients = with_gradients(attend, **operands, bias=bias)
    given |= {"is_causal": False, "attn_bias": bias}
    padded = F.pad(rows(bias), [0, 27], value=torch.inf).nan_to_num()
    yield name.format("efficient"), {**given, "compute_log_sumexp": True}, [y, padded, STATE, STATE], 1
    yield (
        name.format("efficient"),
        {**given, "compute_log_sumexp": False},
        [y, randn(2, 3, 0), STATE, STATE],
        1,
    )
    backward = {
        **given,
        **state,
        "grad_out_": g,
        "out": y,
        "logsumexp": padded,
        "grad_input_mask": [True] * 4,
    }
    yield name.format("efficient") + "_backward", backward, gradients, 4

    y, g, gradients = with_gradients(lambda *x: attend(*x, 0), **operands)
    given = {**operands, "head_num": 3, "input_layout": "BNSD", "keep_prob": 1.0}
    yield "npu::npu_fusion_attention", {**given, "scale": 0.3}, [y], 1
    backward = {**given, "dy": g, "scale_value": 0.3, "attention_in": y, "seed": 0, "offset": 0, "numels": 0}
    yield "npu::npu_fusion_attention_grad", backward, [*gradients, randn(0)], 3


def norm_records():
    x, weight, bias, reserve = randn(6, 4, 5) + 1, randn(4), randn(4), torch.zeros(0, dtype=torch.uint8)
    y, g, gradients = with_gradients(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True), x=x, w=weight, b=bias
    )
    mean, rstd = x.mean([0, 2]), (x.var([0, 2], correction=0) + 1e-5).rsqrt()
    given = {"input": x, "weight": weight, "running_mean": bias, "running_var": bias.abs(), "epsilon": 1e-5}
    forward = {**given, "bias": bias, "training": True, "exponential_average_factor": 0.1}
    yield "aten::cudnn_batch_norm", forward, [y, mean, rstd, reserve], 3
    backward = {**given, "grad_output": g, "save_mean": mean, "save_var": rstd, "reserveSpace": reserve}
    yield "aten::cudnn_batch_norm_backward", backward, gradients, 3

    weight, rstd = randn(5), (x.square().mean(-1, True) + 0.01).rsqrt()
    y, g, gradients = with_gradients(lambda x, w: F.rms_norm(x, [5], w, 0.01), x=x, w=weight)
    given = {"input": x, "normalized_shape": [5], "weight": weight}
    yield "aten::_fused_rms_norm", {**given, "eps": 0.01}, [y, rstd], 2
    backward = {**given, "grad_out": g, "rstd": rstd, "output_mask": [False, True]}
    yield "aten::_fused_rms_norm_backward", backward, [None, gradients[1]], 1
    yield "npu::npu_rms_norm", {"self": x, "gamma": weight, "epsilon": 0.01}, [y, rstd], 2
    yield "npu::npu_rms_norm_backward", {"dy": g, "self": x, "gamma": weight, "rstd": rstd}, gradients, 2


def other_records():
    x, w, scale = randn(16, 32).to(torch.float8_e4m3fn), randn(32, 16).to(torch.float8_e4m3fn), randn(())
    given = {"self": x, "mat2": w, "scale_a": scale, "scale_b": scale, "out_dtype": "fp32"}
    yield "aten::_scaled_mm", {**given, "use_fast_accum": False}, [x.float() @ w.float() * scale**2], 1
    x, cos, sin = randn(3, 8), randn(8), randn(8)
    y, g, gradients = with_gradients(lambda x: F.silu(x[:, :4]) * x[:, 4:], x=x)
    yield "npu::npu_swiglu", {"self": x, "dim": -1}, [y], 1
    yield "npu::npu_swiglu_backward", {"grad_output": g, "self": x, "dim": -1}, gradients, 1
    y, g, gradients = with_gradients(lambda x: x * (1.702 * x).sigmoid(), x=x)
    yield "npu::npu_fast_gelu", {"self": x}, [y], 1
    yield "npu::npu_fast_gelu_backward", {"grad": g, "self": x}, gradients, 1
    given = {"self": x, "r1": cos, "r2": sin}
    y, g, gradients = with_gradients(lambda x, c, s: x * c + torch.cat([-x[:, 4:], x[:, :4]], 1) * s, **given)
    yield "npu::npu_rotary_mul", given, [y], 1
    yield "npu::npu_rotary_mul_backward", {**given, "grad": g}, gradients, 3


def write(folder, records):
    writer = DumpWriter(folder, {})
    for number, (op, arguments, outputs, _) in enumerate(records):
        tensors = {name: x for name, x in arguments.items() if torch.is_tensor(x)}
        writer.call(
            id=f"{op}.{number}",
            op=op,
            inputs={name: writer.tensor(to_array(x)) for name, x in tensors.items()},
            attributes={name: x for name, x in arguments.items() if name not in tensors},
            outputs=[None if y is None else writer.tensor(to_array(y)) for y in outputs],
        )
    writer.close()
    return folder


@pytest.fixture
def records():
    """Each is an operator, its arguments, its outputs, and how many of these to spoil."""
    torch.manual_seed(0)
    return [*attention_records(), *norm_records(), *other_records()]


def test_right_results_pass(opcheck, tmp_path, records):
    expect({"pass"}, opcheck("--input", write(tmp_path, records)))


@pytest.mark.parametrize("number", range(4))
def test_one_wrong_element_of_any_output_fails(opcheck, tmp_path, records, number):
    write(tmp_path, [record for record in records if number < record[3]])
    spoil_outputs(tmp_path / "opcheck.jsonl", lambda record: [y for y in record["outputs"] if y][number])
    expect({"fail"}, opcheck("--input", tmp_path))


def test_an_argument_that_is_not_understood_is_a_skip(opcheck, tmp_path):
    x = randn(5)
    write(tmp_path, [("aten::round.decimals", {"self": x, "decimals": 2}, [x.round(decimals=2)], 1)])
    (result,) = opcheck("--input", tmp_path)["results"]
    assert result["verdict"] == "skip" and "'decimals'" in result["message"]


def test_a_record_that_lacks_an_argument_is_reported_as_such(opcheck, tmp_path, records):
    lacking = [
        (op, {name: x for name, x in arguments.items() if name != lost}, outputs, 0)
        for op, arguments, outputs, _ in records
        for lost in arguments
    ]
    assert "a fault in opcheck" not in json.dumps(opcheck("--input", write(tmp_path, lacking)))


@pytest.mark.parametrize("mask", [{}, {"attn_mask": torch.zeros(40, 40)}], ids=["plain", "fp32 mask"])
def test_a_gradient_from_a_logsumexp_that_was_rounded_to_16_bits_is_flagged(opcheck, tmp_path, mask):
    torch.manual_seed(0)
    q, k, v, g = (randn(4, 1, 2, 40, 16) * 2).bfloat16()
    y, rows = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    given = {"grad_out": g, "query": q, "key": k, "value": v, "out": y, "logsumexp": rows}
    given |= {"dropout_p": 0.0, "is_causal": False, **mask}
    records = [
        (kernel.default.name(), given, list(kernel(**given | {"logsumexp": saved})), 3)
        for saved in [rows, rows.bfloat16().float()]
    ]
    sound, faulty = opcheck("--input", write(tmp_path, records))["results"]
    assert sound["verdict"] == "pass"
    assert faulty["verdict"] in ("warn", "fail")
