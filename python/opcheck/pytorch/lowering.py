"""What a narrower type does to a call, as `opcheck advise` takes it: the same on every device."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .narrow import IntegerFormat, NarrowFormat
from .schemas import Schema, leaves

# Kernels keep these in fp32 beside narrow operands.
STATISTICS = {"logsumexp", "mean", "rstd", "save_mean", "save_invstd", "running_mean", "running_var"}

HUGE_MASK = -0.99e9
MASK_GAP = 16


def _mask_cutoff(lowest: float) -> float | None:
    """If this value hides scores, the bound of such values. src/ops/masks.cpp agrees."""

    def is_near(value: float, share: float) -> bool:
        return abs(lowest / value - 1) < share

    if lowest < -0.99e30:
        return HUGE_MASK
    if lowest < HUGE_MASK:
        power = -(10.0 ** round(math.log10(-lowest)))
        if is_near(power, 1e-3) or is_near(2 * power, 1e-3):
            return HUGE_MASK
    return 0.9 * lowest if is_near(-1e4, 1e-2) or is_near(-65504, 1e-2) else None


def _masked(tensor: torch.Tensor) -> torch.Tensor | None:
    """Which elements are mask values, if any are."""
    if tensor.numel() == 0 or not (lowest := tensor.min().item()) < -9e3:
        return None
    cutoff = _mask_cutoff(tensor.nan_to_num(neginf=0.0).min().item())
    if cutoff is not None:
        hidden = tensor <= cutoff
        if cutoff == HUGE_MASK or tensor.masked_fill(hidden, 0).abs().max().item() * MASK_GAP < -cutoff:
            return hidden
    return tensor.isneginf() if math.isinf(lowest) else None


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def carries_mask(arguments: dict[str, Any]) -> bool:
    return any(
        _masked(item) is not None if _is_float(item) else isinstance(item, float) and item < HUGE_MASK
        for _, item in leaves("", list(arguments.values()))
    )


def _rounded_along_terms(
    narrow: NarrowFormat | IntegerFormat, schema: Schema, name: str, factor: torch.Tensor
) -> torch.Tensor:
    """Blocks run along the axis that a product sums over. For a convolution, the channels stand for it.

    Integers take a convolution's filters and images whole instead.
    """
    is_right_factor = name in ("mat2", "batch2", "other")
    if isinstance(narrow, IntegerFormat):
        if narrow.is_weight_only and not is_right_factor and name != "weight":
            return factor
        if "convolution" in schema.name:
            return narrow.rounded_in_blocks(factor.flatten(1)).reshape(factor.shape)
    axis = 1 if "convolution" in schema.name else -2 if is_right_factor else -1
    return narrow.rounded_in_blocks(factor.transpose(axis, -1)).transpose(axis, -1)


class Lowering:
    """Rounds a call's inputs, computes in fp32, and rounds its results. fp8 rounds only factors."""

    def __init__(self, dtype: torch.dtype | NarrowFormat | IntegerFormat, scaled: bool) -> None:
        self.scaled = scaled
        self._format = dtype if isinstance(dtype, NarrowFormat) else None
        has_blocks = isinstance(dtype, IntegerFormat) or (self._format is not None and self._format.block > 0)
        self._blocks = dtype if has_blocks and not isinstance(dtype, torch.dtype) else None
        self.dtype = dtype if isinstance(dtype, torch.dtype) else torch.float32
        self.factors_only = not isinstance(dtype, torch.dtype) or dtype.itemsize == 1

    def concerns(self, schema: Schema) -> bool:
        name = schema.name.removesuffix("_")
        is_product = name.endswith("mm") or any(part in name for part in ("matmul", "convolution"))
        return not self.factors_only or is_product or name in ("linear", "linear_backward")

    def argument(self, schema: Schema, name: str, value: Any) -> Any:
        """Takes an argument that is already in fp32."""
        if name in STATISTICS:
            return value
        if self.factors_only:
            is_addend = "add" in schema.name and name == "self"
            if not _is_float(value) or value.dim() < 2 or is_addend:
                return value
            if self._blocks is not None:
                return _rounded_along_terms(self._blocks, schema, name, value)
            return self._rounded(value)
        return tree_map(self._rounded, value)

    def result(self, schema: Schema, value: Any) -> Any:
        if self.factors_only:
            return value
        saves = "backward" not in schema.name and ("norm" in schema.name or "attention" in schema.name)
        if saves and isinstance(value, tuple):
            return (self._rounded(value[0]), *value[1:])
        return tree_map(self._rounded, value)

    def _rounded(self, value: Any) -> Any:
        """Mask values stay, since a model in the narrower type would use its own."""
        if not _is_float(value) or value.numel() == 0:
            return value
        hidden = _masked(value)
        data = value if hidden is None else value.masked_fill(hidden, 0)
        scale = 1.0
        if self.scaled and 0 < (largest := data.abs().max().item()) < math.inf:
            limit = torch.finfo(self.dtype).max if self._format is None else self._format.largest
            scale = 2.0 ** min(math.floor(math.log2(limit / largest)), 126)
        data = data * scale
        data = (data.to(self.dtype).float() if self._format is None else self._format.rounded(data)) / scale
        return data if hidden is None else torch.where(hidden, value, data)
