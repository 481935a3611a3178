"""Real Triton kernels, each sound unless it is given one of the mistakes that kernel authors make."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, y, width, row_stride, column_stride, BLOCK: tl.constexpr, BUG: tl.constexpr):
    row = tl.program_id(0)
    x, y = x + row * row_stride, y + row * width
    padding = 0.0 if BUG == "pads with zeros" else -float("inf")
    highest = tl.full([], 0.0 if BUG == "starts its maximum at zero" else -float("inf"), tl.float32)
    total = tl.zeros([], tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + column * column_stride, column < width, padding).to(tl.float32)
        new = tl.maximum(highest, tl.max(values))
        if BUG == "subtracts no maximum":
            new = tl.zeros([], tl.float32)
        if BUG != "forgets to rescale":
            total *= tl.exp(highest - new)
        total, highest = total + tl.sum(tl.exp(values - new)), new
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + column * column_stride, column < width).to(tl.float32)
        stored = column < (start + BLOCK if BUG == "stores without a mask" else width)
        tl.store(y + column, tl.exp(values - highest) / total, stored)


def softmax(x, bug=None):
    y = torch.empty(x.shape, dtype=x.dtype)
    strides = (x.shape[1], 1) if bug == "ignores strides" else x.stride()
    _softmax[(len(x),)](x, y, x.shape[1], *strides, BLOCK=256, BUG=bug)
    return y


@triton.jit
def _product(a, b, c, m, n, k, BLOCK: tl.constexpr, BUG: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k - k % BLOCK if BUG == "drops the last part of a block" else k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, tl.maximum(total, 0), (rows < m) & (columns < n))


def relu_of_product(a, b, bug=None):
    assert a.is_contiguous() and b.is_contiguous(), "the operands must be contiguous"
    if a.shape[1] % 8 or max(b.shape) > 256:
        raise ValueError("K must be a multiple of 8, and K and N at most 256")
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    tiles = max(m // 64, 1) if bug == "rounds its grid down" else triton.cdiv(m, 64)
    _product[(tiles, triton.cdiv(n, 64))](a, b, c, m, n, k, BLOCK=64, BUG=bug)
    return c


@triton.jit
def _swiglu(gate, up, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g, u = tl.load(gate + at, at < count).to(tl.float32), tl.load(up + at, at < count).to(tl.float32)
    tl.store(y + at, g * tl.sigmoid(g) * u, at < count)


@triton.jit
def _swiglu_gradient(gate, up, dy, d_gate, d_up, count, BLOCK: tl.constexpr, BUG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g, u = tl.load(gate + at, at < count).to(tl.float32), tl.load(up + at, at < count).to(tl.float32)
    d, s = tl.load(dy + at, at < count).to(tl.float32), tl.sigmoid(g)
    slope = s if BUG == "loses a term of its gradient" else s * (1 + g * (1 - s))
    tl.store(d_gate + at, d * u * slope, at < count)
    tl.store(d_up + at, d * g * s, at < count)


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, bug):
        gate, up, ctx.bug = gate.contiguous(), up.contiguous(), bug
        ctx.save_for_backward(gate, up)
        y = torch.empty_like(gate)
        _swiglu[(triton.cdiv(y.numel(), 8192),)](gate, up, y, y.numel(), BLOCK=8192)
        return y

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        dy = dy if ctx.bug == "ignores the upstream gradient's strides" else dy.contiguous()
        slopes = torch.empty_like(gate), torch.empty_like(up)
        _swiglu_gradient[(triton.cdiv(dy.numel(), 8192),)](gate, up, dy, *slopes, dy.numel(), 8192, ctx.bug)
        return *slopes, None


def swiglu(gate, up, bug=None):
    return _Swiglu.apply(gate, up, bug)
