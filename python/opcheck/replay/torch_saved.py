"""ATen's own kernels, for calls that give or take what is saved for a gradient, such as a norm's mean.

The checker takes saved tensors as given. Autograd, which would compute them anew, answers another question.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .adapter import Declined
from .frameworks import listed, normalized_shape

aten = torch.ops.aten
REDUCTIONS = ["none", "mean", "sum"]

Arguments = dict[str, Any]  # None for any that is absent
Kernel = Callable[[Arguments], dict[str, Tensor]]

AFFINE = ("input", "weight", "bias")


def _mask(a: Arguments, names: Sequence[str]) -> list[bool]:
    return [name in a["wrt"].split(",") for name in names]


def _layer_norm(a: Arguments) -> dict[str, Tensor]:
    shape = normalized_shape(a["input"], a["normalized_shape"], a["weight"])
    operands = a["grad_output"], a["input"], shape, a["saved.mean"], a["saved.rstd"], a["weight"], a["bias"]
    return dict(zip(AFFINE, aten.native_layer_norm_backward(*operands, _mask(a, AFFINE))))


def _rms_norm(a: Arguments) -> dict[str, Tensor]:
    if not hasattr(aten, "_fused_rms_norm_backward"):
        raise Declined("this version has no fused gradient of the RMS norm")
    shape = normalized_shape(a["input"], a["normalized_shape"], a["weight"])
    operands = a["grad_output"], a["input"], shape, a["saved.rstd"], a["weight"]
    return dict(zip(AFFINE, aten._fused_rms_norm_backward(*operands, _mask(a, AFFINE[:2]))))


def _group_sizes(a: Arguments) -> tuple[int, ...]:
    return *a["input"].shape[:2], math.prod(a["input"].shape[2:]), a["num_groups"]


def _group_norm(a: Arguments) -> dict[str, Tensor]:
    x = a["input"].contiguous()
    operands = a["grad_output"].contiguous(), x, a["saved.mean"], a["saved.rstd"], a["weight"]
    return dict(zip(AFFINE, aten.native_group_norm_backward(*operands, *_group_sizes(a), _mask(a, AFFINE))))


def _batch_norm(a: Arguments) -> dict[str, Tensor]:
    names = "grad_output input weight running_mean running_var saved.mean saved.rstd training eps"
    return dict(zip(AFFINE, aten.native_batch_norm_backward(*map(a.get, names.split()), _mask(a, AFFINE))))


def _max_pool(rank: int) -> Kernel:
    def kernel(a: Arguments) -> dict[str, Tensor]:
        window = a["kernel_size"], a["stride"] or a["kernel_size"], a["padding"], a["dilation"]
        backward = getattr(aten, f"max_pool{rank}d_with_indices_backward")
        settings = *(listed(each, rank) for each in window), a["ceil_mode"]
        return {"input": backward(a["grad_output"], a["input"], *settings, a["saved.indices"])}

    return kernel


def _adaptive_max_pool(rank: int) -> Kernel:
    backward = getattr(aten, f"adaptive_max_pool{rank}d_backward")
    return lambda a: {"input": backward(a["grad_output"], a["input"], a["saved.indices"])}


def _nll_loss(a: Arguments) -> dict[str, Tensor]:
    backward = aten.nll_loss2d_backward if a["input"].dim() == 4 else aten.nll_loss_backward
    reduction = REDUCTIONS.index(a["reduction"])
    operands = a["grad_output"], a["input"], a["target"], a["weight"]
    return {"input": backward(*operands, reduction, a["ignore_index"], a["saved.total_weight"])}


def _is_cpu_attention(op: str, a: Arguments, device: torch.device) -> bool:
    """Whether the CPU's fused kernel takes the call."""
    if op != "scaled_dot_product_attention" or device.type != "cpu":
        return False
    if not hasattr(aten, "_scaled_dot_product_flash_attention_for_cpu"):  # Before PyTorch 2.3
        return False
    return bool(a["query"].dim() == 4 and a["query"].shape[-1] == a["value"].shape[-1])


def _cpu_attention(a: Arguments) -> dict[str, Tensor]:
    if "attn_mask" in a["wrt"]:
        raise Declined("the CPU's fused attention gives no gradient of its mask")
    names = "grad_output query key value saved.output saved.logsumexp dropout_p is_causal"
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *map(a.get, names.split()), attn_mask=a["attn_mask"], scale=a["scale"]
    )
    return dict(zip(("query", "key", "value"), gradients))


KERNELS: dict[str, Kernel] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "nll_loss": _nll_loss,
    **{f"max_pool{rank}d": _max_pool(rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive_max_pool(rank) for rank in (2, 3)},
}


def _saves_its_own_way(op: str, device: torch.device) -> bool:
    """Ascend's kernels may save a variance or a mask, where the checker has a scale or indices."""
    return device.type == "npu" and op in ("batch_norm", "max_pool2d")


def gradients_from_saved(op: str, arguments: Arguments, device: torch.device) -> list[Tensor] | None:
    """Those that "wrt" lists. None where nothing was saved, or the device picks its own kernel."""
    kernel = _cpu_attention if _is_cpu_attention(op, arguments, device) else KERNELS.get(op)
    if (
        kernel is None
        or _saves_its_own_way(op, device)
        or not any(name.startswith("saved.") for name in arguments)
    ):
        return None
    gradients = kernel(defaultdict(lambda: None, arguments))
    return [gradients[name] for name in arguments["wrt"].split(",")]


def results_with_saved(op: str, arguments: Arguments, device: torch.device) -> Sequence[Tensor] | None:
    """A forward call's result and statistics. None where no kernel here gives these."""
    a: Arguments = defaultdict(lambda: None, arguments)
    x, affine = a["input"], (a["weight"], a["bias"])
    results: Sequence[Tensor] | None = None
    if op == "layer_norm":
        shape = normalized_shape(x, a["normalized_shape"], a["weight"])
        results = aten.native_layer_norm(x, shape, *affine, a["eps"])
    elif op == "group_norm":
        results = aten.native_group_norm(x.contiguous(), *affine, *_group_sizes(a), a["eps"])
    elif op == "batch_norm" and not _saves_its_own_way(op, device):
        running = [None if a[name] is None else a[name].clone() for name in ("running_mean", "running_var")]
        results = aten.native_batch_norm(x, *affine, *running, True, a["momentum"], a["eps"])
        results = [*results, *(each for each in running if each is not None)]
    elif op == "nll_loss" and x.dim() in (1, 2, 4):
        forward = aten.nll_loss2d_forward if x.dim() == 4 else aten.nll_loss_forward
        results = forward(x, a["target"], a["weight"], REDUCTIONS.index(a["reduction"]), a["ignore_index"])
    elif _is_cpu_attention(op, a, device):
        results = aten._scaled_dot_product_flash_attention_for_cpu(
            a["query"], a["key"], a["value"], 0, a["is_causal"], attn_mask=a["attn_mask"], scale=a["scale"]
        )
    return results
