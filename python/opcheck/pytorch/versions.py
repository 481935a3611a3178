"""What the supported versions of PyTorch, from 2.1 on, spell differently."""

from __future__ import annotations

from collections.abc import Callable

import torch

# The module of the class that runs a graph which Inductor has compiled.
INDUCTOR_GRAPHS = f"torch._inductor.{'output_code' if torch.__version__ >= '2.6' else 'codecache'}"

# Dynamo knows each of these by its identity, so neither may be wrapped.
is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def dispatch_key_of(device: torch.device) -> str:
    if hasattr(torch._C, "_dispatch_key_for_device"):
        return torch._C._dispatch_key_for_device(device.type)
    keys = {torch._C._get_privateuse1_backend_name(): "PrivateUse1", "meta": "Meta", "lazy": "Lazy"}
    return keys.get(device.type, device.type.upper())
