"""Rounding to the formats that PyTorch cannot cast to. src/analysis/advise/blocks.cpp agrees."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch


class NarrowFormat(NamedTuple):
    fraction_bits: int
    smallest_normal: float
    largest: float
    block: int = 0  # The number of elements that share a scale
    scales: NarrowFormat | None = None  # Powers of two, unless this is given

    def rounded(self, x: torch.Tensor) -> torch.Tensor:
        """To nearest with ties to even. It saturates."""
        x = x.clamp(-self.largest, self.largest)
        step = _binade(x.abs().clamp(min=self.smallest_normal)) / 2**self.fraction_bits
        return torch.round(x / step).mul(step)

    def rounded_in_blocks(self, x: torch.Tensor) -> torch.Tensor:
        """Along the last axis."""
        if x.numel() == 0:
            return x
        length = x.shape[-1]
        blocks = torch.nn.functional.pad(x, (0, -length % self.block)).unflatten(-1, (-1, self.block))
        peaks = blocks.abs().amax(-1, keepdim=True)
        if self.scales is None:
            scale = _binade((peaks / 2 ** math.floor(math.log2(self.largest))).clamp(min=2.0**-126))
        else:
            whole = peaks.max().item() / (self.largest * self.scales.largest) or 1
            wanted = (peaks / self.largest / whole).clamp(min=self.scales.smallest_normal)
            scale = self.scales.rounded(wanted) * whole
        return (self.rounded(blocks / scale) * scale).flatten(-2)[..., :length]


class IntegerFormat(NamedTuple):
    largest: int
    block: int = 0  # The number of elements that share a scale, or 0 for a whole row
    has_zero_point: bool = False
    is_weight_only: bool = False

    def rounded_in_blocks(self, x: torch.Tensor) -> torch.Tensor:
        """Along the last axis."""
        if x.numel() == 0:
            return x
        length = x.shape[-1]
        size = self.block or length
        blocks = torch.nn.functional.pad(x, (0, -length % size)).unflatten(-1, (-1, size))
        below, above = (side.amax(-1, keepdim=True).clamp(min=0) for side in (-blocks, blocks))
        span = below + above if self.has_zero_point else torch.maximum(below, above)
        scale = (span / self.largest).clamp(min=2.0**-126)
        codes = torch.round(blocks / scale)
        if self.has_zero_point:
            zero = torch.round(below / scale)
            codes = codes.clamp(-zero, self.largest - zero)
        return (codes * scale).flatten(-2)[..., :length]


def _binade(x: torch.Tensor) -> torch.Tensor:
    """The largest power of two that is at most x."""
    return x / (2 * torch.frexp(x)[0])


_E4M3, _E5M2 = NarrowFormat(3, 2.0**-6, 448), NarrowFormat(2, 2.0**-14, 57344)
_E2M3, _E3M2, _E2M1 = NarrowFormat(3, 1, 7.5), NarrowFormat(2, 0.25, 28), NarrowFormat(1, 1, 6)

NARROW_FORMATS: dict[str, NarrowFormat | IntegerFormat] = {
    "fp6_e2m3": _E2M3,
    "fp6_e3m2": _E3M2,
    "fp4_e2m1": _E2M1,
    "mxfp8": _E4M3._replace(block=32),
    "mxfp8_e5m2": _E5M2._replace(block=32),
    "mxfp6": _E2M3._replace(block=32),
    "mxfp6_e3m2": _E3M2._replace(block=32),
    "mxfp4": _E2M1._replace(block=32),
    "nvfp4": _E2M1._replace(block=16, scales=_E4M3),
    "int8": IntegerFormat(127),
    "int4": IntegerFormat(7, 32, is_weight_only=True),
    "int4_g128": IntegerFormat(7, 128, is_weight_only=True),
    "uint4": IntegerFormat(15, 32, has_zero_point=True, is_weight_only=True),
    "uint4_g128": IntegerFormat(15, 128, has_zero_point=True, is_weight_only=True),
}
