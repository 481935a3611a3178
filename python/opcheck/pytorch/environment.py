"""The versions, seeds and switches that decide a run's numbers."""

from __future__ import annotations

import contextlib
import enum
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
    *("TORCH_NPU_USE_COMPATIBLE_IMPL", "TORCH_NPU_LEGACY_IMPL_LIST"),
    *("PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MPS_FAST_MATH"),
)

# The instructions with which a CPU multiplies 16-bit floats, as Linux names them. "bf16" is Arm's.
CPU_FEATURES = {"avx512_bf16", "avx512_fp16", "amx_bf16", "amx_fp16", "bf16"}

# Attributes and functions of `torch`. Those that this version or build lacks are left out.
SWITCHES = {
    "float32_matmul_precision": "get_float32_matmul_precision",
    "default_dtype": "get_default_dtype",
    "threads": "get_num_threads",
    "deterministic_algorithms": "are_deterministic_algorithms_enabled",
    "npu.matmul.allow_hf32": "npu.matmul.allow_hf32",
    "npu.matmul.cube_math_type": "npu.matmul.cube_math_type",
    "npu.conv.allow_hf32": "npu.conv.allow_hf32",
    "npu.compatible_impl": "npu.are_compatible_impl_enabled",
    **{
        name: f"backends.{name}"
        for name in (
            *("cuda.matmul.allow_tf32", "cuda.matmul.fp32_precision", "cuda.matmul.allow_fp16_accumulation"),
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
            "cuda.matmul.allow_fp16_reduced_precision_reduction_split_k",
            "cuda.matmul.allow_bf16_reduced_precision_reduction_split_k",
            *("cuda.flash_sdp_enabled", "cuda.mem_efficient_sdp_enabled", "cuda.cudnn_sdp_enabled"),
            "cuda.fp16_bf16_reduction_math_sdp_allowed",
            *("cudnn.enabled", "cudnn.allow_tf32", "cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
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
def _readers(has_npu: bool) -> dict[str, Callable[[], Any]]:
    """`has_npu` is the cache's key: torch_npu adds its switches when a script imports it."""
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
    for name, read in _readers("torch_npu" in sys.modules).items():
        try:
            value = read()
        except (AttributeError, AssertionError, RuntimeError):
            continue  # PyTorch also refuses to read an old TF32 switch once a new one is set
        if isinstance(value, torch.dtype):
            switches[name] = str(value).removeprefix("torch.")
        elif value is not None:
            switches[name] = value.name if isinstance(value, enum.Enum) else value
    return {"seeds": {"torch": torch.initial_seed(), **_seeds}, "switches": switches}


def _cpu_fact(*names: str) -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        for line in lines:
            if line.startswith(names):
                return line.partition(":")[2].strip()
    return ""


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return _cpu_fact("model name") or platform.processor() or platform.machine()
    name = getattr(getattr(torch, device.type, None), "get_device_name", None)
    return str(name(device)) if name else device.type


def describe_device(device: torch.device) -> dict[str, str]:
    members = {"device": device.type, "device_name": device_name(device)}
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        if not torch.version.hip:
            members["device_architecture"] = f"sm_{properties.major}{properties.minor}"
        elif name := getattr(properties, "gcnArchName", ""):  # Such as gfx942:sramecc+:xnack-
            members["device_architecture"] = name.partition(":")[0]
    return members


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
        "cpu_features": " ".join(sorted(CPU_FEATURES.intersection(_cpu_fact("flags", "Features").split()))),
        **describe_device(device),
        "world_size": world_size,
        **changeable(),
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
    }
