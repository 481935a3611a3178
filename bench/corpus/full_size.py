"""Mistakes from kernel authors' bug reports, planted in calls of a real model's size."""

import torch
import torch.nn.functional as F
from arithmetic import truncate
from planted import Planted
from torch import Tensor

SDPA = "scaled_dot_product_attention"
TOKENS, WIDTH = 500, 1000
LINEAR = {"input": (TOKENS, WIDTH), "weight": (1500, WIDTH), "bias": (1500,)}
PADDING = (0, 0, 0, 12)  # Pads the last axis but one
HEADS = dict.fromkeys(("query", "key", "value"), (1, 12, TOKENS, 64))
ROWS = {"input": (TOKENS, WIDTH)}
NORM = {"input": lambda: torch.randn(TOKENS, WIDTH) + 0.5, "weight": (WIDTH,), "bias": (WIDTH,)}
NORMALIZED = {"normalized_shape": [WIDTH]}
ANGLES = torch.outer(torch.arange(float(TOKENS)), 1e4 ** -(torch.arange(32) / 32)).repeat(1, 2)
ROTARY = {"input": (12, TOKENS, 64), "cos": ANGLES.cos, "sin": ANGLES.sin}
IMAGE = {"input": (2, 32, 56, 56)}
CAUSAL = {"is_causal": True}
attend = F.scaled_dot_product_attention


def somewhere(extent: int, length: int) -> slice:
    first = int(torch.randint(extent // length, ())) * length
    return slice(first, first + length)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x * cos + torch.cat((-x[..., 32:], x[..., :32]), -1) * sin


def rotated_in_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin


def stale_keys(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k = k.clone()
    k[..., somewhere(TOKENS, 16), :] = torch.randn(16, 64)
    return attend(q, k, v)


def averaged_splits(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (attend(q, k[..., :256, :], v[..., :256, :]) + attend(q, k[..., 256:, :], v[..., 256:, :])) / 2


def tile_loses_a_part(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = F.linear(x, w, b)
    rows, columns, terms = somewhere(TOKENS, 64), somewhere(1500, 64), somewhere(WIDTH, 32)
    y[rows, columns] -= x[rows, terms] @ w[columns, terms].T
    return y


def one_bit_flipped(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = F.linear(x, w, b)
    y.view(torch.int32)[somewhere(TOKENS, 1), somewhere(1500, 1)] ^= 1 << 23
    return y


def one_channel_high(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = F.linear(x, w, b)
    y[:, somewhere(1500, 1)] *= 1.05
    return y


def in_int8(w: Tensor) -> Tensor:
    step = w.abs().amax(-1, keepdim=True) / 127
    return (w / step).round() * step


def padded_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(F.pad(x, (0, 24)), [1024])[:, :WIDTH] * w + b


def last_writer_wins(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
    return x + torch.zeros_like(x).scatter(0, index, source)


def cut_to_tf32(x: Tensor) -> Tensor:
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


def some_labels_ignored() -> Tensor:
    return torch.where(torch.rand(TOKENS) < 0.2, -100, torch.randint(WIDTH, (TOKENS,)))


FP32 = (torch.float32,)
CASES = [
    Planted("rope-in-pairs", "rotary_embedding", ROTARY, rotated_in_pairs),
    Planted(
        "rope-position", "rotary_embedding", ROTARY, lambda x, c, s: rotated(x, c.roll(1, 0), s.roll(1, 0))
    ),
    Planted("scale-twice", SDPA, HEADS, lambda q, k, v: attend(q / 8, k, v)),
    Planted(
        "mask-transposed",
        SDPA,
        HEADS,
        lambda q, k, v: attend(q, k, v, torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu()),
        attributes=CAUSAL,
    ),
    Planted("stale-keys", SDPA, HEADS, stale_keys),
    Planted("averaged-splits", SDPA, HEADS, averaged_splits),
    Planted("padded-keys", SDPA, HEADS, lambda q, k, v: attend(q, F.pad(k, PADDING), F.pad(v, PADDING))),
    Planted(
        "leading-dimension",
        "linear",
        LINEAR,
        lambda x, w, b: F.linear(x.as_strided(x.shape, (WIDTH - 1, 1)), w, b),
    ),
    Planted("bias-in-each-split", "linear", LINEAR, lambda x, w, b: F.linear(x, w, 4 * b)),
    Planted("tile-loses-a-part", "linear", LINEAR, tile_loses_a_part),
    Planted("one-bit-flipped", "linear", LINEAR, one_bit_flipped),
    Planted("one-channel-high", "linear", LINEAR, one_channel_high),
    Planted("stray-relu", "linear", LINEAR, lambda x, w, b: F.linear(x, w, b).relu()),
    Planted(
        "splits-overlap", "linear", LINEAR, lambda x, w, b: F.linear(x, w, b) + x[:, 512, None] * w[:, 512]
    ),
    Planted("int8-weights", "linear", LINEAR, lambda x, w, b: F.linear(x, in_int8(w), b)),
    Planted(
        "tf32-by-truncation",
        "linear",
        LINEAR,
        lambda x, w, b: F.linear(cut_to_tf32(x), cut_to_tf32(w), b),
        dtypes=FP32,
    ),
    Planted("norm-over-padding", "layer_norm", NORM, padded_norm, attributes=NORMALIZED),
    Planted(
        "one-plus-weight",
        "layer_norm",
        NORM,
        lambda x, w, b: F.layer_norm(x, [WIDTH], 1 + w, b),
        attributes=NORMALIZED,
    ),
    Planted(
        "no-centring",
        "layer_norm",
        NORM,
        lambda x, w, b: F.rms_norm(x, [WIDTH], w) + b,
        attributes=NORMALIZED,
    ),
    Planted(
        "padding-of-zeros",
        "softmax",
        ROWS,
        lambda x: F.pad(x, (0, 24)).softmax(-1)[:, :WIDTH],
        attributes={"dim": -1},
    ),
    Planted(
        "last-warp-lost",
        "softmax",
        ROWS,
        lambda x: x.exp() / x[:, :-32].exp().sum(-1, keepdim=True),
        attributes={"dim": -1},
    ),
    Planted(
        "gelu-typo",
        "gelu",
        ROWS,
        lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.44715 * x**3))),
        attributes={"approximate": "tanh"},
    ),
    Planted("exp-through-fp16", "exp", ROWS, lambda x: truncate(x.exp(), torch.float16).float(), dtypes=FP32),
    Planted(
        "edges-repeated",
        "conv2d",
        {**IMAGE, "weight": (64, 32, 3, 3)},
        lambda x, w: F.conv2d(F.pad(x, (1, 1, 1, 1), "replicate"), w),
        attributes={"padding": [1, 1]},
    ),
    Planted(
        "corners-aligned",
        "interpolate",
        IMAGE,
        lambda x: F.interpolate(x, (112, 112), mode="bilinear", align_corners=True),
        attributes={"size": [112, 112], "mode": "bilinear"},
    ),
    Planted(
        "ignored-labels-counted",
        "cross_entropy",
        {**ROWS, "target": some_labels_ignored},
        lambda x, y: F.cross_entropy(x, y, reduction="sum") / TOKENS,
    ),
    Planted(
        "last-writer-wins",
        "scatter_add",
        {**ROWS, "index": lambda: torch.randint(TOKENS, (200, WIDTH)), "src": (200, WIDTH)},
        last_writer_wins,
        attributes={"dim": 0},
    ),
]
