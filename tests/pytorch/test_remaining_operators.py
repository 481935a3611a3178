"""Operators that no family of random calls draws, against their definitions in float64."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn, rand, randn
from written_cases import Case, hold, narrow


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def test_creation_and_the_gradient_of_copysign(opcheck, tmp_path):
    start, end = randn(2).tolist()
    line = start + (end - start) * torch.arange(23).double() / 22
    x, other, g = randn(3, 5, 7)
    cases = [
        Case("linspace", {}, [line.float()], {"start": start, "end": end, "steps": 23}),
        Case("eye", {}, [(torch.arange(3)[:, None] == torch.arange(5)).float()], {"n": 3, "m": 5}),
        Case(
            "copysign_backward",
            {"grad_output": g, "input": x, "other": other},
            [g * x.sign() * other.sign()],
            {"wrt": "input"},
        ),
    ]
    hold(opcheck, tmp_path, cases)


def test_onnxs_casts_to_scales_and_int4(opcheck, tmp_path):
    x, small = (randn(40) * 9).exp(), rand(40) * 14 - 7
    below = x.double().log2().floor().exp2()
    scales = {"down": below, "up": 2 * below, "nearest": torch.where(x < 1.5 * below, below, 2 * below)}
    cases = [
        Case("onnx_cast_to_scale", {"input": x}, [narrow(y, "fp8_e8m0")], {"round_mode": mode})
        for mode, y in scales.items()
    ]
    cases.append(Case("onnx_cast_to_int4", {"input": small}, [narrow(small.trunc(), "int4")]))
    hold(opcheck, tmp_path, cases)


@pytest.mark.parametrize("cell, order", [("lstm", [0, 3, 1, 2]), ("gru", [1, 0, 2]), ("tanh", [0])])
def test_onnxs_recurrent_layers(opcheck, tmp_path, cell, order):
    layer, x = {"lstm": nn.LSTM, "gru": nn.GRU, "tanh": nn.RNN}[cell](5, 6), randn(4, 3, 5)
    weight, recurrence, *biases = (
        each.detach().unflatten(0, (-1, 6))[order].flatten(0, 1)[None] for each in layer.parameters()
    )
    y = layer.double()(x.double())[0].detach().float()
    inputs = {"input": x, "weight": weight, "recurrence": recurrence, "bias": torch.cat(biases, 1)}
    form = {"cell": cell, "linear_before_reset": 1}
    hold(opcheck, tmp_path, [Case("onnx_recurrent", inputs, [y[:, None], y[-1:]], form)])


def attended(q, k, v, is_causal=False):
    """Of [batch, token, heads·8]."""
    q, k, v = (x.double().unflatten(-1, (-1, 8)).transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal).transpose(1, 2).flatten(2).float()


def test_onnx_runtimes_attention(opcheck, tmp_path):
    (q, k, v), weights, bias = randn(3, 2, 7, 32), randn(32, 96) / 6, randn(96)
    biased = (torch.cat([q, k, v], -1).double() + bias).chunk(3, -1)
    projected = (q.double() @ weights.double() + bias).chunk(3, -1)
    grouped = {"query": q, "key": k[..., :16], "value": v[..., :16]}
    heads = {"num_heads": 4}
    cases = [
        Case(
            "onnx_multi_head_attention",
            {"query": q, "key": k, "value": v, "bias": bias},
            [attended(*biased)],
            heads,
        ),
        Case(
            "onnx_projected_attention",
            {"input": q, "weights": weights, "bias": bias},
            [attended(*projected, is_causal=True)],
            heads | {"unidirectional": True},
        ),
        Case(
            "onnx_group_query_attention",
            grouped | {"seqlens_k": torch.tensor([6, 6]).int()},
            [attended(*grouped.values(), is_causal=True)],
            heads | {"kv_num_heads": 2},
        ),
    ]
    hold(opcheck, tmp_path, cases)
