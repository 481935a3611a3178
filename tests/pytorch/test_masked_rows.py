"""Attention in which some queries see only keys with a huge finite mask, as left padding makes them."""

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

from opcheck import capture

F = torch.nn.functional


# The tokens, and whether the padding has a gradient. With 80, the fused screen does the work.
SIZES = [(12, False), (12, True), (80, False)]


def padded_case(dtype, mask_value, tokens, padding_has_gradient):
    q, k, v, g = (torch.randn(2, 2, tokens, 16).to(dtype) for _ in range(4))
    hidden = torch.ones(2, 1, tokens, tokens, dtype=torch.bool).triu(1)
    hidden[0, :, :, :3] = True
    if not padding_has_gradient:
        g[0, :, :3] = 0
    mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, max(mask_value, torch.finfo(dtype).min))
    return {"query": q, "key": k, "value": v, "attn_mask": mask, "grad_output": g}


def gradients(case):
    leaves = [case[name].clone().requires_grad_() for name in ("query", "key", "value")]
    y = F.scaled_dot_product_attention(*leaves, case["attn_mask"])
    return [g.contiguous() for g in torch.autograd.grad(y, leaves, case["grad_output"])]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mask_value", [-1e4, -1e9, -1e39])
def test_other_rows_gradients_keep_their_budget(opcheck, tmp_path, seed, dtype, mask_value):
    torch.manual_seed(seed)
    for kernel in (SDPBackend.MATH, SDPBackend.FLASH_ATTENTION):
        for tokens, padding_has_gradient in SIZES:
            case = padded_case(dtype, mask_value, tokens, padding_has_gradient)
            with sdpa_kernel(kernel):
                dq, dk, dv = gradients(case)
            versions = {"pass": [dq, dk, dv], "fail-dk": [dq, dk * 0, dv], "fail-dv": [dq, dk, dv * 1.25]}
            for name, outputs in versions.items():
                folder = tmp_path / f"{name}.{kernel.name}.{tokens}.{padding_has_gradient}"
                folder.mkdir()
                save_file(
                    case | {f"output_{i}": y for i, y in enumerate(outputs)}, folder / "call.safetensors"
                )
    results = opcheck("--input", tmp_path, "--op", "scaled_dot_product_attention_backward")["results"]
    assert len(results) == 18
    assert [(r["id"], r["verdict"]) for r in results] == [(r["id"], r["id"][:4]) for r in results]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_captured_padded_step_is_checked_in_full(opcheck, tmp_path, dtype):
    torch.manual_seed(0)
    cases = [padded_case(dtype, value, *size) for value in (-1e9, -1e39) for size in SIZES]
    with capture(tmp_path):
        for case in cases:
            gradients(case)
    results = opcheck("--input", tmp_path, "--op", "sdpa")["results"]
    assert [(r["verdict"], r["message"]) for r in results] == [("pass", None)] * 12
