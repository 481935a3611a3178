"""The versions, seeds and switches that decide a run's numbers."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

PACKAGES = (
    *("torch", "numpy", "torch_npu", "habana_frameworks.torch", "intel_extension_for_pytorch", "triton"),
    *("transformers", "accelerate", "deepspeed", "megatron.core", "flash_attn", "transformer_engine", "vllm"),
)

# Dumps get shared, so no other variable is read. None of these holds a path, an address or a secret.
VARIABLES = (
    *("PYTHONHASHSEED", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "MKL_CBWR", "ATEN_CPU_CAPABILITY"),
    *("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE"),
    *("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG"),
    *("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "NCCL_ALGO", "NCCL_PROTO"),
    *("TRITON_F32_DEFAULT", "NVTE_ALLOW_NONDETERMINISTIC_ALGO", "HIPBLASLT_ALLOW_TF32"),
    *("HCCL_DETERMINISTIC", "LCCL_DETERMINISTIC", "ASCEND_LAUNCH_BLOCKING", "INF_NAN_MODE_ENABLE"),
    *("CLOSE_MATMUL_K_SHIFT", "ATB_MATMUL_SHUFFLE_K_ENABLE", "PT_HPU_LAZY_MODE"),
    *("PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MPS_FAST_MATH"),
)

# Attributes and functions of `torch`. Those that this version or build lacks are left out.
SWITCHES = {
    "float32_matmul_precision": "get_float32_matmul_precision",
    "default_dtype": "get_default_dtype",
    "threads": "get_num_threads",
    "deterministic_algorithms": "are_deterministic_algorithms_enabled",
    "npu.matmul.allow_hf32": "npu.matmul.allow_hf32",
    "npu.conv.allow_hf32": "npu.conv.allow_hf32",
    **{
        name: f"backends.{name}"
        for name in (
            *("cuda.matmul.allow_tf32", "cuda.matmul.fp32_precision", "cuda.matmul.allow_fp16_accumulation"),
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
            *("cuda.flash_sdp_enabled", "cuda.mem_efficient_sdp_enabled", "cuda.cudnn_sdp_enabled"),
            "cuda.fp16_bf16_reduction_math_sdp_allowed",
            *("cudnn.enabled", "cudnn.allow_tf32", "cudnn.conv.fp32_precision"),
            *("cudnn.benchmark", "cudnn.deterministic", "mkldnn.enabled", "mkldnn.deterministic"),
            *("mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"),
        )
    },
}

_seeds: dict[str, int] = {}


def seed_everything(seed: int = 0, *, deterministic: bool = False) -> None:
    """Seeds Python, NumPy and every device. `deterministic` also asks for repeatable kernels."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    os.environ["PYTHONHASHSEED"] = str(seed % 2**32)  # For the processes that this one starts
    _seeds.update(python=seed, numpy=seed % 2**32)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        os.environ.setdefault("HCCL_DETERMINISTIC", "true")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False


@functools.cache
def _readers() -> dict[str, Callable[[], Any]]:
    readers: dict[str, Callable[[], Any]] = {}
    for name, path in SWITCHES.items():
        *owners, last = path.split(".")
        with contextlib.suppress(AttributeError, AssertionError):
            owner = functools.reduce(getattr, owners, torch)
            readers[name] = functools.partial(getattr, owner, last)
            with contextlib.suppress(RuntimeError):
                if callable(readers[name]()):
                    readers[name] = readers[name]()
    return readers


def changeable() -> dict[str, dict[str, Any]]:
    """The parts of the environment that a script may change as it runs."""
    switches = {}
    for name, read in _readers().items():
        try:
            value = read()
        except (AttributeError, AssertionError, RuntimeError):
            continue  # PyTorch also refuses to read an old TF32 switch once a new one is set
        switches[name] = str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value
    return {"seeds": {"torch": torch.initial_seed(), **_seeds}, "switches": switches}


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
        return platform.processor() or platform.machine()
    name = getattr(getattr(torch, device.type, None), "get_device_name", None)
    return str(name(device)) if name else device.type


def describe(device: torch.device, world_size: int) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        if version := getattr(sys.modules.get(package), "__version__", None):
            versions[package] = str(version)
    versions.update({kit: str(v) for kit in ("cuda", "hip") if (v := getattr(torch.version, kit, None))})
    if device.type == "cuda":
        versions["cudnn"] = str(torch.backends.cudnn.version())
    return {
        "framework": "pytorch",
        "versions": versions,
        "platform": f"{platform.system()} {platform.machine()}",
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "device": device.type,
        "device_name": device_name(device),
        "world_size": world_size,
        **changeable(),
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
    }
