#!/usr/bin/env python3
"""Captures single kernels and small models on a GPU, and packs the dumps to be checked on any machine.

It needs PyTorch, NumPy and this repository, and no network. docs/device-forms.md says how to use it.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

from opcheck import capture  # noqa: E402
from opcheck.dump import DumpWriter  # noqa: E402
from opcheck.pytorch.environment import describe  # noqa: E402
from opcheck.pytorch.tensors import to_array  # noqa: E402

ARCHIVE_BYTES = 15_000_000
SIXTEEN_BITS = (torch.float16, torch.bfloat16)
aten = torch.ops.aten
tl: Any = None  # triton.language, which a kernel must find among its globals


class Experiment:
    """One dump. Its inputs are made outside the capture, so that the dump holds only the kernels."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.recording = capture(folder)
        torch.manual_seed(0)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32, scale: float = 1) -> Tensor:
        return (torch.randn(shape) * scale).to(self.device).to(dtype)

    def forward(self, function: Callable[..., Any], *inputs: Any, **options: Any) -> None:
        with self.recording, torch.no_grad():
            function(*inputs, **options)

    def both_ways(self, function: Callable[..., Tensor], *inputs: Tensor, **options: Any) -> None:
        leaves = [x.detach().requires_grad_() for x in inputs]
        with self.recording:
            result = function(*leaves, **options)
        # Equal shapes get equal gradients, which the dump stores once.
        incoming = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
        with self.recording:
            torch.autograd.grad(result, leaves, incoming)

    def train(self, model: nn.Module, x: Tensor, dtype: torch.dtype) -> None:
        """One step under autocast. In fp16, a GradScaler scales the loss."""
        model.to(self.device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler(self.device.type, init_scale=256, enabled=dtype == torch.float16)
        labels = torch.randint(10, x.shape[:1]).to(self.device)
        with self.recording:
            with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                loss = F.cross_entropy(model(x), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


@contextlib.contextmanager
def switched(owner: Any, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def tf32(e: Experiment) -> None:
    x, weight, bias = e.normal(96, 512), e.normal(64, 512), e.normal(64)
    for allowed in (False, True):
        with switched(torch.backends.cuda.matmul, "allow_tf32", allowed):
            e.both_ways(F.linear, x, weight, bias)
            e.forward(torch.mm, x.abs(), weight.abs().T)


def split_k(e: Experiment) -> None:
    """cuBLAS splits a long sum for a small result. A weight's gradient has such a sum over many tokens."""
    for dtype, switch in zip(SIXTEEN_BITS, ("fp16", "bf16")):
        x, weight = e.normal(16, 8192, dtype=dtype), e.normal(8192, 16, dtype=dtype, scale=0.1)
        small = e.normal(16, 16, dtype=dtype)
        for allowed in (True, False):
            with switched(torch.backends.cuda.matmul, f"allow_{switch}_reduced_precision_reduction", allowed):
                e.forward(torch.mm, x, weight)
                e.forward(torch.mm, x.abs(), weight.abs())
                e.both_ways(F.linear, weight, small)


def fp16_accumulation(e: Experiment) -> None:
    with switched(torch.backends.cuda.matmul, "allow_fp16_accumulation", True):
        e.forward(torch.mm, e.normal(64, 512).half(), e.normal(512, 64).half())


def fp32_results(e: Experiment) -> None:
    for dtype in SIXTEEN_BITS:
        x, weight = e.normal(32, 2048, dtype=dtype), e.normal(2048, 32, dtype=dtype)
        e.forward(torch.mm, x, weight, out_dtype=torch.float32)
        e.forward(torch.mm, x.abs(), weight.abs(), out_dtype=torch.float32)


def fp8(e: Experiment) -> None:
    x, weight = (e.normal(64, 4096, dtype=torch.float8_e4m3fn) for _ in range(2))
    one, rows = e.normal().abs(), e.normal(64, 1).abs()
    for fast, dtype in itertools.product((False, True), (torch.bfloat16, torch.float32)):
        e.forward(torch._scaled_mm, x, weight.T, one, one, out_dtype=dtype, use_fast_accum=fast)
    e.forward(torch._scaled_mm, x, weight.T, rows, rows.T.contiguous(), out_dtype=torch.bfloat16)


def epilogues(e: Experiment) -> None:
    for dtype, use_gelu in itertools.product((torch.float32, torch.bfloat16), (False, True)):
        bias, x, weight = (e.normal(*shape, dtype=dtype, scale=0.3) for shape in ([64], [32, 128], [128, 64]))
        e.forward(torch._addmm_activation, bias, x, weight, use_gelu=use_gelu)


def convolutions(e: Experiment) -> None:
    """With `benchmark`, cuDNN also tries its Winograd and FFT kernels."""
    x, weight = e.normal(2, 32, 14, 14), e.normal(32, 32, 3, 3, scale=0.1)
    cudnn = torch.backends.cudnn
    for allowed, benchmark in itertools.product((True, False), repeat=2):
        with switched(cudnn, "allow_tf32", allowed), switched(cudnn, "benchmark", benchmark):
            e.both_ways(F.conv2d, x, weight, padding=1)
    for dtype in SIXTEEN_BITS:
        e.both_ways(F.conv2d, x.to(dtype, memory_format=torch.channels_last), weight.to(dtype), stride=2)
    e.both_ways(F.conv2d, x, e.normal(32, 1, 5, 5), groups=32)
    e.both_ways(F.conv2d, e.normal(2, 3, 32, 32), e.normal(8, 3, 7, 7), padding=3)
    e.both_ways(F.conv_transpose2d, x, e.normal(32, 8, 4, 4), stride=2)


def norms(e: Experiment) -> None:
    for dtype in (torch.float32, *SIXTEEN_BITS):
        x, weight, bias = e.normal(4, 16, 8, 16, dtype=dtype) + 1, e.normal(16), e.normal(16)
        running = {"running_mean": e.normal(16), "running_var": e.normal(16).abs()}
        for training in (True, False):
            options = {**running, "training": training}
            e.both_ways(
                lambda x, w, b, **more: F.batch_norm(x, weight=w, bias=b, **more), x, weight, bias, **options
            )
        affine = weight.to(dtype), bias.to(dtype)
        e.both_ways(lambda x, w, b: F.layer_norm(x, [16], w, b), x, *affine)
        e.both_ways(lambda x, w, b: F.group_norm(x, 4, w, b), x, *affine)
        e.both_ways(lambda x, w: F.rms_norm(x, [16], w), x, affine[0])


def rows(e: Experiment) -> None:
    tokens = torch.randint(20, [512]).to(e.device)
    for dtype in (torch.float32, *SIXTEEN_BITS):
        x = e.normal(1, 4, 16, 64, dtype=dtype, scale=3)
        for function in (
            F.gelu,
            F.silu,
            F.leaky_relu,
            F.dropout,
            lambda x: x.softmax(-1),
            lambda x: x.sum(-1),
        ):
            e.both_ways(function, x)
        e.both_ways(F.max_pool2d, x, kernel_size=3, stride=2)
        e.both_ways(F.interpolate, x, scale_factor=1.5, mode="bilinear")
        e.both_ways(lambda table: F.embedding(tokens, table), e.normal(20, 32, dtype=dtype))
        e.forward(x.to, "cpu", non_blocking=True)


def attention_kernel(backend: str, *dtypes: torch.dtype) -> Callable[[Experiment], None]:
    def run(e: Experiment) -> None:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with sdpa_kernel(getattr(SDPBackend, backend)):
            for dtype in dtypes:
                q, k, v = (
                    e.normal(1, 2, 136 if backend != "MATH" else 40, 64, dtype=dtype) for _ in range(3)
                )
                for is_causal in (False, True):
                    e.both_ways(F.scaled_dot_product_attention, q, k, v, is_causal=is_causal)
            if backend != "FLASH_ATTENTION":
                mask = e.normal(q.shape[2], q.shape[2], dtype=q.dtype)
                e.both_ways(F.scaled_dot_product_attention, q, k, v, attn_mask=mask)

    return run


def packed_attention(e: Experiment) -> None:
    q, k, v = (e.normal(100, 2, 64, dtype=torch.bfloat16) for _ in range(3))
    ends = torch.tensor([0, 30, 37, 100], dtype=torch.int32).to(e.device)

    def attend(*operands: Tensor, **window: int) -> Any:
        return aten._flash_attention_forward(*operands, ends, ends, 63, 63, 0.0, True, False, **window)[0]

    e.both_ways(attend, q, k, v)
    e.both_ways(attend, q, k, v, window_size_left=16, window_size_right=0)


def convolutional_model(e: Experiment) -> None:
    for dtype in (torch.float32, torch.float16):
        stem = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        body = nn.Conv2d(16, 32, 3, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        e.train(nn.Sequential(*stem, *body, nn.Flatten(), nn.Linear(32, 10)), e.normal(4, 3, 16, 16), dtype)


def transformer_model(e: Experiment) -> None:
    for dtype in (torch.float32, torch.bfloat16):
        layer = nn.TransformerEncoderLayer(64, 2, 128, 0, "gelu", batch_first=True)
        model = nn.Sequential(nn.Embedding(50, 64), layer, nn.Flatten(), nn.Linear(16 * 64, 10))
        e.train(model, torch.randint(50, [2, 16]).to(e.device), dtype)


def triton_kernels(e: Experiment) -> None:
    """The calls are written as the operators that they compute."""
    global tl
    import triton
    import triton.language as language

    tl = language

    def softmax(x, y):  # type: ignore[no-untyped-def]
        places = tl.program_id(0) * 512 + tl.arange(0, 512)
        row = tl.load(x + places).to(tl.float32)
        weights = tl.exp(row - tl.max(row, 0))
        tl.store(y + places, weights / tl.sum(weights, 0))

    def mm(x, w, y):  # type: ignore[no-untyped-def]
        lines = tl.arange(0, 32)
        total = tl.zeros((32, 32), tl.float32)
        for start in range(0, 512, 32):
            left = tl.load(x + lines[:, None] * 512 + start + lines[None, :])
            total += tl.dot(left, tl.load(w + (start + lines[:, None]) * 32 + lines[None, :]))
        tl.store(y + lines[:, None] * 32 + lines[None, :], total)

    writer = DumpWriter(e.folder, describe(e.device, 1))

    def record(op: str, result: Tensor, attributes: dict[str, int], **inputs: Tensor) -> None:
        stored = {name: writer.tensor(to_array(x)) for name, x in inputs.items()}
        call = {"id": f"{op}.{result.dtype}", "op": op, "device": str(e.device), "attributes": attributes}
        writer.call(**call, inputs=stored, outputs=[writer.tensor(to_array(result))])

    for dtype in (torch.float32, torch.float16):
        x, weight = e.normal(32, 512, dtype=dtype), e.normal(512, 32, dtype=dtype)
        weights, product = torch.empty_like(x), x.new_empty(32, 32)
        triton.jit(softmax)[32,](x, weights)
        triton.jit(mm)[1,](x, weight, product)
        record("softmax", weights, {"dim": -1}, input=x)
        record("mm", product, {}, input=x, other=weight)
    writer.close()


def compiled(e: Experiment) -> None:
    def block(x: Tensor, weight: Tensor) -> Tensor:
        return F.gelu(F.linear(F.layer_norm(x, [128]), weight)).softmax(-1)

    for dtype in (torch.float32, torch.bfloat16):
        inputs = e.normal(32, 128, dtype=dtype), e.normal(64, 128, dtype=dtype, scale=0.1)
        e.both_ways(torch.compile(block), *inputs)


# A group has an archive, and a process of its own, since an error of the device spoils all later calls.
GROUPS: dict[str, dict[str, Callable[[Experiment], None]]] = {
    "products": {
        each.__name__: each for each in (tf32, split_k, fp16_accumulation, fp32_results, fp8, epilogues)
    },
    "layers": {each.__name__: each for each in (convolutions, norms, rows)},
    "attention": {
        "flash_attention": attention_kernel("FLASH_ATTENTION", *SIXTEEN_BITS),
        "efficient_attention": attention_kernel("EFFICIENT_ATTENTION", torch.float32, *SIXTEEN_BITS),
        "cudnn_attention": attention_kernel("CUDNN_ATTENTION", *SIXTEEN_BITS),
        "math_attention": attention_kernel("MATH", torch.float32, torch.bfloat16),
        "packed_attention": packed_attention,
    },
    "models": {
        each.__name__: each for each in (convolutional_model, transformer_model, triton_kernels, compiled)
    },
}


def run_experiments(group: str, names: list[str], folder: Path, device: torch.device) -> None:
    """Leaves a file with the outcome of each one that ends."""
    for name in names:
        try:
            GROUPS[group][name](Experiment(folder / name, device))
            outcome = "captured"
        except Exception as error:  # Most often, this device or this version lacks the kernel
            first_line = str(error).strip().partition("\n")[0]
            outcome = f"stopped: {type(error).__name__}: {first_line[:200]}"
        (folder / f"{name}.outcome").write_text(outcome, encoding="utf-8")


def pack(names: list[str], folder: Path, archive: Path) -> list[str]:
    """Returns a line on each experiment. The calls before an error are kept."""
    lines, room = [], ARCHIVE_BYTES - 10_000
    with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as packed:
        for name in names:
            ended = folder / f"{name}.outcome"
            files = [path for path in sorted((folder / name).rglob("*")) if path.is_file()]
            size = sum(path.stat().st_size * 1.001 + 500 for path in files)  # Deflating never adds more
            if not ended.exists():
                outcome = "left out: it ran out of time, or its process ended"
            elif size > room:
                outcome = "left out: the archive is full"
            else:
                outcome = ended.read_text(encoding="utf-8")
                if any(path.suffix == ".safetensors" for path in files):
                    room -= int(size)
                    for path in files:
                        packed.write(path, path.relative_to(folder))
            lines.append(f"{name}: {outcome}")
        packed.writestr(f"{archive.stem}.txt", "\n".join(lines) + "\n")
    return lines


def main() -> int:
    everything = [name for group in GROUPS.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the archives go")
    parser.add_argument("--device", default="cuda", help="as PyTorch names it (default: cuda)")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=everything,
        default=everything,
        metavar="NAME",
        help=", ".join(everything),
    )
    parser.add_argument(
        "--seconds", type=float, default=280, help="the limit for all captures (default: 280)"
    )
    parser.add_argument("--group", choices=GROUPS, help=argparse.SUPPRESS)  # For this script's own processes
    options = parser.parse_args()
    try:
        device = torch.device(options.device)
        if not getattr(torch, device.type).is_available():
            parser.error(f"this PyTorch has no {device.type} device. Choose another with --device")
    except (RuntimeError, AttributeError):
        parser.error(f"'{options.device}' is not a device of this PyTorch")
    if options.group:
        run_experiments(options.group, options.only, options.folder, torch.empty(0, device=device).device)
        return 0

    chosen = {group: names for group in GROUPS if (names := [n for n in GROUPS[group] if n in options.only])}
    if taken := [archive for group in chosen if (archive := options.folder / f"{group}.zip").exists()]:
        parser.error(f"{taken[0]} exists. Remove it, or choose another folder")
    options.folder.mkdir(parents=True, exist_ok=True)
    deadline, lines = time.monotonic() + options.seconds, []
    for number, (group, names) in enumerate(chosen.items()):
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, __file__, scratch, "--device", options.device, "--group", group]
            variables = {**os.environ, "TORCHINDUCTOR_COMPILE_THREADS": "1"}  # Its workers outlive a kill
            share = (deadline - time.monotonic()) / (len(chosen) - number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run([*command, "--only", *names], env=variables, timeout=max(share, 0))
            archive = options.folder / f"{group}.zip"
            outcomes = pack(names, Path(scratch), archive)
        print(f"{archive}, {archive.stat().st_size / 1e6:.1f} MB", *outcomes, sep="\n  ", flush=True)
        lines += outcomes
    return 0 if any(line.endswith(": captured") for line in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
