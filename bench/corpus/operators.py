"""The operators of the corpus, each with its sound and faulty kernels."""

import torch
import torch.nn.functional as F
from arithmetic import blocked_product, crude_exp, fast_exp, onnx_node, running_sum, serial_sum, tf32
from kernels import (
    BFLOAT,
    FLOAT,
    HALF,
    PRODUCT_FAULTY,
    PRODUCT_SOUND,
    Operator,
    about,
    activations,
    attention,
    convolve,
    gradients,
    layer_norm,
    logits,
    long_rows,
    narrow_sum,
    outliers,
    over_product,
    products,
    rows,
    softmax,
    stored,
    with_weights,
)
from torch import rand, randn

LINEAR = over_product(lambda product, x, w, b: product(x, w.T) + b)
CONV = over_product(convolve)

OPERATORS = [
    Operator(
        "Functional.gelu",
        F.gelu,
        activations,
        {
            "textbook": lambda t, x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5)),
            "onnxruntime": lambda t, x: onnx_node("Gelu", x),
        },
        {
            "tanh-form": ("approximation", lambda t, x: F.gelu(x, approximate="tanh")),
            "sigmoid-form": ("approximation", lambda t, x: x * torch.sigmoid(1.702 * x)),
            "16-bit-steps": (
                "intermediate-precision",
                lambda t, x: 0.5 * x.half() * (1 + torch.erf(x.half() * 0.5**0.5)),
            ),
        },
    ),
    Operator(
        "Functional.gelu",
        F.gelu,
        activations,
        {"textbook": lambda t, x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))},
        {
            "tanh-by-exp": (
                "overflow",
                lambda t, x: (
                    0.5 * x * (1 + ((e := (1.5957691216 * (x + 0.044715 * x**3)).exp()) - 1) / (e + 1))
                ),
            )
        },
        kwargs={"approximate": "tanh"},
    ),
    Operator(
        "Functional.silu",
        F.silu,
        activations,
        {"fast-exp": lambda t, x: x / (1 + fast_exp(-x))},
        {
            "crude-exp": ("approximation", lambda t, x: x / (1 + crude_exp(-x))),
            "exp-of-x": ("overflow", lambda t, x: x * x.exp() / (1 + x.exp())),
        },
    ),
    Operator(
        "Torch.tanh",
        torch.tanh,
        activations,
        {"onnxruntime": lambda t, x: onnx_node("Tanh", x)},
        {
            "by-exp": ("overflow", lambda t, x: (2 * x).expm1() / ((2 * x).exp() + 1)),
            "pade": ("approximation", lambda t, x: (x * (27 + x * x) / (27 + 9 * x * x)).clamp(-1, 1)),
        },
    ),
    Operator(
        "Torch.exp",
        torch.exp,
        lambda: [[randn(about(1500)) * 2], [-rand(about(1500)) * 16]],
        {"fast-exp": lambda t, x: fast_exp(x), "onnxruntime": lambda t, x: onnx_node("Exp", x)},
        {
            "crude-exp": ("approximation", lambda t, x: crude_exp(x)),
            "flushed": ("flush-to-zero", lambda t, x: x.exp() * (x.exp() >= 2**-14) if t == HALF else None),
        },
    ),
    Operator(
        "Torch.rsqrt",
        torch.rsqrt,
        lambda: [[rand(about(1500)) * 50 + 1e-3]],
        {"two-steps": lambda t, x: 1 / x.sqrt()},
        {"12-bit-estimate": ("approximation", lambda t, x: x.rsqrt() * (1 + 3e-4 * torch.sin(x * 37)))},
    ),
    Operator(
        "Tensor.__mul__",
        torch.mul,
        lambda: [[randn(8, n := about(200)) * s, randn(n) * s] for s in (1, 1e-2, 3e-3)],
        {},
        {
            "flushed": (
                "flush-to-zero",
                lambda t, a, b: a * b * ((a * b).abs() >= 2**-14) if t == HALF else None,
            )
        },
    ),
    Operator(
        "Tensor.__add__",
        torch.add,
        lambda: [[randn(8, n := about(200)) * s, randn(8, n) * s] for s in (1, 1e-4)],
        {},
        {
            "through-fp16": (
                "input-precision",
                lambda t, a, b: stored(a, HALF) + stored(b, HALF) if t == FLOAT else None,
            )
        },
    ),
    Operator(
        "Torch.div",
        torch.div,
        lambda: [[randn(n := about(1500)), rand(n) + 0.1]],
        {"by-reciprocal": lambda t, a, b: a * (1 / b)},
    ),
    Operator(
        "Torch.matmul",
        torch.matmul,
        lambda: [list(p) for p in products()],
        PRODUCT_SOUND | {"onnxruntime": lambda t, a, b: onnx_node("MatMul", a, b)},
        PRODUCT_FAULTY,
    ),
    Operator(
        "Functional.linear",
        F.linear,
        lambda: [[a, b.T.contiguous(), randn(b.shape[1]) * (a @ b).std() * 0.1] for a, b in products()],
        LINEAR[0] | {"bias-after-rounding": lambda t, x, w, b: stored(x @ w.T, t) + b},
        LINEAR[1] | {"no-bias": ("formula", lambda t, x, w, b: x @ w.T)},
    ),
    Operator(
        "Functional.conv2d",
        F.conv2d,
        lambda: [
            [randn(1, c, 9, 9).relu(), randn(8, c, 3, 3) * 0.05, randn(8) * 0.02, s, 1]
            for c, s in ((about(8), 1), (about(96), 2))
        ],
        CONV[0]
        | {
            "bias-after-rounding": lambda t, x, w, b, s, p: (
                stored(F.conv2d(x, w, None, s, p), t) + b[:, None, None]
            ),
            "onnxruntime": lambda t, x, w, b, s, p: onnx_node("Conv", x, w, b, strides=[s, s], pads=[p] * 4),
        },
        CONV[1],
    ),
    Operator(
        "Torch.softmax",
        torch.softmax,
        logits,
        {
            "textbook": lambda t, x, d: softmax(x),
            "fast-exp": lambda t, x, d: softmax(x, fast_exp),
            "onnxruntime": lambda t, x, d: onnx_node("Softmax", x),
        },
        {
            "no-shift": ("overflow", lambda t, x, d: softmax(x, shift=False)),
            "16-bit-sum": ("accumulator-precision", lambda t, x, d: softmax(x, total=narrow_sum(t))),
            "crude-exp": ("approximation", lambda t, x, d: softmax(x, crude_exp)),
        },
    ),
    Operator(
        "Torch.log_softmax",
        torch.log_softmax,
        logits,
        {"textbook": lambda t, x, d: (s := x - x.amax(-1, keepdim=True)) - serial_sum(s.exp()).log()},
        {"no-shift": ("overflow", lambda t, x, d: x - x.exp().sum(-1, keepdim=True).log())},
        widen_pytorch=True,
    ),
    Operator(
        "Functional.layer_norm",
        F.layer_norm,
        lambda: with_weights(rows() + [randn(6, about(256)) + m for m in (150, 900)], True, 1e-5),
        {"textbook": lambda t, x, s, w, b, e: layer_norm(x, w, b, e)},
        {
            "one-pass-variance": (
                "cancellation",
                lambda t, x, s, w, b, e: layer_norm(
                    x, w, b, e, lambda x, d: serial_sum(x * x) / s[0] - (serial_sum(x) / s[0]) ** 2
                ),
            ),
            "unbiased": (
                "formula",
                lambda t, x, s, w, b, e: layer_norm(x, w, b, e, lambda x, d: x.var(-1, keepdim=True)),
            ),
            "epsilon-outside": (
                "formula",
                lambda t, x, s, w, b, e: layer_norm(x, w, b, e, root=lambda v: v.sqrt() + e),
            ),
            "16-bit-sum": (
                "accumulator-precision",
                lambda t, x, s, w, b, e: (
                    layer_norm(x, w, b, e, lambda x, d: narrow_sum(t)(d * d / s[0])) if t == BFLOAT else None
                ),
            ),
        },
    ),
    Operator(
        "Functional.rms_norm",
        F.rms_norm,
        lambda: with_weights(rows()[:3] + [outliers(randn(6, about(512)) * 20)], False, 1e-6),
        {
            "weight-after-rounding": lambda t, x, s, w, e: (
                stored(x * (serial_sum(x * x) / s[0] + e).rsqrt(), t) * w
            )
        },
        {
            "fp16-squares": (
                "overflow",
                lambda t, x, s, w, e: (
                    x * (stored(x * x, t).mean(-1, keepdim=True) + e).rsqrt() * w
                    if x.abs().max() > 256
                    else None
                ),
            ),
            "no-epsilon": ("formula", lambda t, x, s, w, e: F.rms_norm(x, s, w, 0.0)),
        },
    ),
    Operator(
        "Torch.sum",
        torch.sum,
        long_rows,
        {"serial": lambda t, x, d: serial_sum(x)[..., 0]},
        {
            "16-bit-sum": ("accumulator-precision", lambda t, x, d: narrow_sum(t)(x)[..., 0]),
            "last-term-lost": ("formula", lambda t, x, d: x[..., :-1].sum(-1)),
        },
    ),
    Operator(
        "Torch.cumsum",
        torch.cumsum,
        lambda: [[rand(4, about(600)), -1], [randn(4, about(600)), -1]],
        {"serial": lambda t, x, d: running_sum(x)},
        {"16-bit-sum": ("accumulator-precision", lambda t, x, d: running_sum(x.to(t)))},
    ),
    Operator(
        "Functional.scaled_dot_product_attention",
        F.scaled_dot_product_attention,
        lambda: [
            [randn(1, 2, n := about(40), 32) * s, randn(1, 2, n, 32) * s, randn(1, 2, n, 32) * v]
            for s, v in ((1, 1), (4, 1), (1, 1e-3), (64, 1))
        ],
        {
            "textbook": lambda t, q, k, v: attention(q, k, v),
            "flash": lambda t, q, k, v: attention(q, k, v, weights=lambda p: stored(p, t)),
        },
        {
            "16-bit-scores": (
                "intermediate-precision",
                lambda t, q, k, v: attention(q, k, v, lambda s: stored(s, t)) if q.std() < 8 else None,
            ),
            "fp16-scores": (
                "overflow",
                lambda t, q, k, v: (
                    attention(q, k, v, lambda s: stored(s, t)) if t == HALF and q.std() > 8 else None
                ),
            ),
            "mask-off-by-one": ("formula", lambda t, q, k, v: attention(q, k, v, diagonal=1)),
            "tf32": ("input-precision", lambda t, q, k, v: attention(tf32(q), tf32(k), tf32(v))),
        },
        kwargs={"is_causal": True},
    ),
    Operator(
        "Functional.gelu",
        F.gelu,
        activations,
        {"float32": lambda t, g, x: gradients(F.gelu, g, x)},
        {
            "tanh-form": (
                "approximation",
                lambda t, g, x: gradients(lambda x: F.gelu(x, approximate="tanh"), g, x),
            )
        },
        backward=True,
    ),
    Operator(
        "Torch.softmax",
        torch.softmax,
        lambda: logits()[:2],
        {"float32": lambda t, g, x, d: gradients(torch.softmax, g, x, d)},
        {"no-sum-term": ("formula", lambda t, g, x, d: [g * x.softmax(-1)])},
        backward=True,
    ),
    Operator(
        "Functional.linear",
        F.linear,
        lambda: [[randn(about(700), 12), randn(16, 12) * 0.1, randn(16) * 0.1]],
        {"float32": lambda t, g, *a: gradients(F.linear, g, *a)},
        {
            "16-bit-weight-gradient": (
                "accumulator-precision",
                lambda t, g, x, w, b: [g @ w, blocked_product(g.T, x, 1, lambda s: s.to(t)), g.sum(0)],
            ),
            "tf32": (
                "input-precision",
                lambda t, g, x, w, b: [tf32(g) @ tf32(w), tf32(g.T) @ tf32(x), g.sum(0)],
            ),
        },
        backward=True,
    ),
]
