"""The weights of PyTorch's quantized linear layers, which its operators get as an opaque object."""

from __future__ import annotations

from typing import Any

import torch


def with_weights_unpacked(arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, with plain tensors in the place of a packed int8 weight."""
    packed = arguments.get("W_prepack")
    # Only the dynamic int8 operators have reduce_range.
    if not isinstance(packed, torch.ScriptObject) or "reduce_range" not in arguments:
        return arguments
    weight, bias = torch.ops.quantized.linear_unpack(packed)
    by_channel = weight.qscheme() == torch.per_channel_affine
    return {
        **{name: value for name, value in arguments.items() if value is not packed},
        "weight": weight.int_repr(),
        "weight_scale": weight.q_per_channel_scales() if by_channel else weight.q_scale(),
        "weight_zero_point": weight.q_per_channel_zero_points() if by_channel else weight.q_zero_point(),
        "bias": bias,
        "engine": torch.backends.quantized.engine,
    }
