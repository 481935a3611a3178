"""Captures a model's operator calls for the opcheck program. Importing it loads no framework."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .onnx.capture import capture_onnx as capture_onnx
    from .onnx.convert import convert_onnx as convert_onnx
    from .pytorch.environment import seed_everything as seed_everything
    from .pytorch.monitoring import monitor as monitor
    from .pytorch.overriding import override as override
    from .pytorch.recorder import capture as capture
    from .pytorch.recorder import step as step
    from .pytorch.sensitivity import sensitivity as sensitivity

# Each public name's module, which is imported on first use.
_HOMES = {
    "capture": "pytorch.recorder",
    "capture_onnx": "onnx.capture",
    "convert_onnx": "onnx.convert",
    "monitor": "pytorch.monitoring",
    "override": "pytorch.overriding",
    "seed_everything": "pytorch.environment",
    "sensitivity": "pytorch.sensitivity",
    "step": "pytorch.recorder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opcheck' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
