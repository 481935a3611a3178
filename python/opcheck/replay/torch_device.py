"""Opens a PyTorch device, and keeps its work from moving to the CPU unseen."""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .adapter import Declined, Unavailable
from .frameworks import first_line, importing

# The module that registers a device, and pip's name for it.
PLUGINS = {"npu": ("torch_npu", "torch-npu"), "hpu": ("habana_frameworks.torch.core", "habana-torch-plugin")}

FALLBACK = re.compile(r"(\w+::\w+).* fall(?:ing)? back to run on the CPU", re.DOTALL)


def open_device(name: str) -> torch.device:
    kind = name.partition(":")[0]
    if kind in PLUGINS:
        with importing(PLUGINS[kind][1]):
            importlib.import_module(PLUGINS[kind][0])
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise Unavailable(
            f"PyTorch knows no device '{name}'. Name one such as cpu, cuda, cuda:1, npu, hpu, xpu or mps"
        ) from error
    try:
        torch.ones(1).to(device).cpu()
    except Exception as error:  # Each device has an exception of its own
        raise Unavailable(
            f"PyTorch {torch.__version__} cannot use the device '{name}' ({first_line(error)}). "
            "Check its driver and number, or name an interpreter whose PyTorch is built for it with --python"
        ) from error
    runtime = getattr(torch, kind, None)
    if device.index is not None and runtime is not None and hasattr(runtime, "set_device"):
        runtime.set_device(device)
    return device


def synchronize(device: torch.device) -> None:
    """Waits, so that a kernel's failure is laid at its own call."""
    wait = getattr(getattr(torch, device.type, None), "synchronize", None)
    if wait is not None:
        wait()


def describe(device: torch.device) -> str:
    """The version, the hardware, and the switches that change precision."""
    runtime: Any = getattr(torch, device.type, None)
    hardware = str(device)
    if hasattr(runtime, "get_device_name"):
        hardware += f" ({runtime.get_device_name(device.index or 0)})"
    switches: dict[str, Any] = {"float32_matmul_precision": torch.get_float32_matmul_precision()}
    if device.type == "cpu":
        hardware += f" ({torch.backends.cpu.get_cpu_capability()})"
    elif device.type == "cuda":
        matmul = torch.backends.cuda.matmul
        switches["matmul.allow_tf32"] = matmul.allow_tf32
        switches["cudnn.allow_tf32"] = torch.backends.cudnn.allow_tf32
        for name in ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"):
            switches[name] = getattr(matmul, name)
    elif device.type == "npu":
        for name in ("matmul", "conv"):
            switches[f"{name}.allow_hf32"] = getattr(getattr(runtime, name, None), "allow_hf32", None)
    elif device.type == "xpu":
        switches["mkldnn.allow_tf32"] = getattr(torch.backends.mkldnn, "allow_tf32", None)
    settings = (f"{name}={value}" for name, value in switches.items() if value is not None)
    return ", ".join([f"{torch.__version__} on {hardware}", *settings])


class FallbackWatch:
    """Declines a call of which the device left a part to the CPU.

    Devices warn of that just once for each ATen operator. After a first warning, the profiler tells which
    calls use the operator again.
    """

    def __init__(self) -> None:
        self._on_cpu: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        profiler: Any = torch.autograd.profiler.profile(enabled=bool(self._on_cpu))
        with warnings.catch_warnings(record=True) as caught, profiler:
            warnings.simplefilter("always")
            yield
        used = {event.name for event in profiler.function_events} if self._on_cpu else set()
        warned = {match[1] for each in caught if (match := FALLBACK.search(str(each.message)))}
        self._on_cpu |= warned
        if moved := warned | (used & self._on_cpu):
            raise Declined(f"the device leaves {', '.join(sorted(moved))} to the CPU")
