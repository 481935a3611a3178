"""A fused kernel in Triton. With TRITON_INTERPRET=1 it runs on the CPU."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def _forward(x, residual, weight, y, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        at, inside = row * width + column, column < width
        h = tl.load(x + at, inside, 0).to(tl.float32) + tl.load(residual + at, inside, 0).to(tl.float32)
        squares += h * h
    scale = tl.rsqrt(tl.sum(squares) / width + eps)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        at, inside = row * width + column, column < width
        h = tl.load(x + at, inside).to(tl.float32) + tl.load(residual + at, inside).to(tl.float32)
        tl.store(y + at, h * scale * tl.load(weight + column, inside).to(tl.float32), inside)


def add_rms_norm(x, residual, weight, eps=1e-6):
    """The RMS norm of x + residual, over the last of two axes."""
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _forward[(len(x),)](x.contiguous(), residual.contiguous(), weight.contiguous(), y, x.shape[1], eps, BLOCK)
    return y
