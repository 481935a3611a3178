"""Scores diagnosis on 30 kinds of mistake that its rules were not written for: unseen.py OPCHECK.

The causes are model-labelled. A rule that is changed for one of these makes the score meaningless, so write
other kinds to measure it again.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
import torch.nn.functional as F
from planted import Planted, results_of, write
from torch import Tensor

SDPA = "scaled_dot_product_attention"
HEADS = dict.fromkeys(("query", "key", "value"), (2, 3, 40, 16))
LINEAR = {"input": (20, 136), "weight": (28, 136), "bias": (28,)}
IMAGE = {"input": (2, 6, 12, 10)}
ROWS = {"input": lambda: 2 * torch.randn(12, 80) + 1}
LABELS = {"input": (24, 30), "target": lambda: torch.randint(30, (24,))}
ANYWHERE = ("formula", "layout", "region")
PRECISION = ("input-precision", "intermediate-precision")


def attend(scores: Tensor, v: Tensor) -> Tensor:
    return scores.softmax(-1) @ v


def scores_of(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.mT / 4


def future(queries: int, keys: int, diagonal: int) -> Tensor:
    return torch.full((queries, keys), -torch.inf).triu(diagonal)


def norm_gradient_without_mean(g: Tensor, x: Tensor) -> Tensor:
    y = F.layer_norm(x, [80])
    return (g - y * (g * y).mean(-1, keepdim=True)) * (x.var(-1, False, keepdim=True) + 1e-5).rsqrt()


def merged_variances(x: Tensor) -> Tensor:
    """Two halves' variances are averaged, without the term for the difference of their means."""
    variance = x.view(12, 2, 40).var(-1, False).mean(-1, keepdim=True)
    return (x - x.mean(-1, keepdim=True)) * (variance + 1e-5).rsqrt()


def two_of_four(w: Tensor) -> Tensor:
    groups = w.unflatten(-1, (-1, 4))
    return torch.as_tensor(
        (groups * (groups.abs() >= groups.abs().kthvalue(3, keepdim=True).values)).flatten(-2)
    )


def last_split_wins(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.linear(x[:, 102:], w[:, 102:], b)


def lagging_buffer(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    """The second tile of weights has not arrived, so the first is used again."""
    return F.linear(x, torch.cat((w[:, :32], w[:, :32], w[:, 64:]), 1), b)


def partly_rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The second half is rotated with the first half's new values."""
    first = x[..., :16] * cos[..., :16] - x[..., 16:] * sin[..., :16]
    return torch.cat((first, x[..., 16:] * cos[..., 16:] + first * sin[..., 16:]), -1)


def int8_weights_of_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (scores_of(q, k).softmax(-1) * 127).round() / 127 @ v


ANGLES = torch.outer(torch.arange(24.0), 100 ** -(torch.arange(16) / 16)).repeat(1, 2)
ROTARY = {"input": (2, 24, 32), "cos": ANGLES.cos, "sin": ANGLES.sin}

CASES = [
    Planted("scale-by-1/d", SDPA, HEADS, lambda q, k, v: attend(scores_of(q, k) / 4, v)),
    Planted("softmax-over-queries", SDPA, HEADS, lambda q, k, v: scores_of(q, k).softmax(-2) @ v),
    Planted(
        "masked-with-zero",
        SDPA,
        HEADS,
        lambda q, k, v: attend(scores_of(q, k).tril(), v),
        attributes={"is_causal": True},
    ),
    Planted(
        "mask-after-softmax",
        SDPA,
        HEADS,
        lambda q, k, v: scores_of(q, k).softmax(-1).tril() @ v,
        attributes={"is_causal": True},
    ),
    Planted(
        "mask-from-the-end",
        SDPA,
        {**HEADS, "query": (2, 3, 12, 16)},
        lambda q, k, v: attend(scores_of(q, k) + future(12, 40, 29), v),
        attributes={"is_causal": True},
    ),
    Planted(
        "stray-alibi",
        SDPA,
        HEADS,
        lambda q, k, v: attend(
            scores_of(q, k) + torch.arange(40) / 2.0 ** torch.arange(3, 6).view(3, 1, 1), v
        ),
    ),
    Planted(
        "first-request's-cache", SDPA, HEADS, lambda q, k, v: attend(scores_of(q, k[:1]), v[:1]), ANYWHERE
    ),
    Planted("weights-in-int8", SDPA, HEADS, int8_weights_of_attention, PRECISION),
    Planted("last-split-wins", "linear", LINEAR, last_split_wins),
    Planted("lagging-buffer", "linear", LINEAR, lagging_buffer, (*ANYWHERE, "memory")),
    Planted(
        "two-of-four-sparsity",
        "linear",
        LINEAR,
        lambda x, w, b: F.linear(x, two_of_four(w), b),
        ("formula", "input-precision"),
    ),
    Planted("column-major-result", "linear", LINEAR, lambda x, w, b: F.linear(x, w, b).T.reshape(20, 28)),
    Planted(
        "bias-of-the-first-tile",
        "linear",
        LINEAR,
        lambda x, w, b: F.linear(x, w, b[torch.arange(28) % 16]),
        ANYWHERE,
    ),
    Planted(
        "alpha-scales-the-addend",
        "addmm",
        {"input": (20, 28), "mat1": (20, 64), "mat2": (64, 28)},
        lambda c, a, b: 0.5 * (a @ b + c),
        attributes={"alpha": 0.5},
    ),
    Planted(
        "dilation-ignored",
        "conv2d",
        {**IMAGE, "weight": (4, 6, 3, 3)},
        lambda x, w: F.conv2d(x, w, padding=1),
        attributes={"padding": [2, 2], "dilation": [2, 2]},
    ),
    Planted(
        "padding-on-one-side",
        "conv2d",
        {**IMAGE, "weight": (4, 6, 3, 3)},
        lambda x, w: F.conv2d(F.pad(x, (0, 2, 0, 2)), w),
        attributes={"padding": [1, 1]},
    ),
    Planted(
        "maximum-starts-at-zero",
        "max_pool2d",
        {"input": lambda: torch.randn(2, 6, 12, 10) - 1},
        lambda x: F.max_pool2d(x, 2).relu(),
        attributes={"kernel_size": [2, 2]},
    ),
    Planted(
        "interleaved-groups",
        "group_norm",
        IMAGE,
        lambda x: F.group_norm(x[:, [0, 2, 4, 1, 3, 5]], 2)[:, [0, 3, 1, 4, 2, 5]],
        attributes={"num_groups": 2},
    ),
    Planted(
        "batch-statistics-in-eval",
        "batch_norm",
        {**IMAGE, "running_mean": (6,), "running_var": lambda: 0.5 + torch.rand(6)},
        lambda x, *_: F.batch_norm(x, None, None, training=True),
    ),
    Planted("merged-variances", "layer_norm", ROWS, merged_variances, attributes={"normalized_shape": [80]}),
    Planted(
        "rms-norm-centres",
        "rms_norm",
        ROWS,
        lambda x: F.layer_norm(x, [80]),
        attributes={"normalized_shape": [80], "eps": 1e-5},
    ),
    Planted(
        "gradient-without-its-mean",
        "layer_norm_backward",
        {"grad_output": (12, 80), **ROWS},
        norm_gradient_without_mean,
        attributes={"normalized_shape": [80]},
    ),
    Planted(
        "silu-gradient-is-sigmoid",
        "silu_backward",
        {"grad_output": (12, 80), **ROWS},
        lambda g, x: g * x.sigmoid(),
    ),
    Planted(
        "maximum-not-added-back",
        "logsumexp",
        {"input": (40, 50)},
        lambda x: x.logsumexp(-1) - x.amax(-1),
        attributes={"dim": [-1]},
    ),
    Planted(
        "labels-not-shifted",
        "cross_entropy",
        LABELS,
        lambda x, t: F.cross_entropy(x, t.roll(1), reduction="none"),
        attributes={"reduction": "none"},
    ),
    Planted(
        "smoothing-over-other-classes",
        "cross_entropy",
        LABELS,
        lambda x, t: F.cross_entropy(x, t, reduction="none", label_smoothing=0.3 * 30 / 29),
        attributes={"reduction": "none", "label_smoothing": 0.3},
    ),
    Planted("rotation-in-place", "rotary_embedding", ROTARY, partly_rotated, ANYWHERE),
    Planted(
        "indices-in-a-byte",
        "embedding",
        {"input": lambda: torch.randint(600, (40,)), "weight": (600, 24)},
        lambda i, w: w[i % 256],
        (*ANYWHERE, "overflow"),
    ),
    Planted(
        "nearest-rounds",
        "interpolate",
        IMAGE,
        lambda x: F.interpolate(x, (17, 15), mode="nearest-exact"),
        attributes={"size": [17, 15]},
    ),
    Planted(
        "logarithms-in-bf16",
        "log_softmax",
        {"input": (32, 200)},
        lambda x: x.softmax(-1).bfloat16().float().log(),
        PRECISION,
    ),
]

if __name__ == "__main__":
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        cases = write(Path(folder), CASES)
        for call, result in results_of(sys.argv[1], Path(folder)).items():
            cause = result["cause"]
            outcome = "right" if cause in cases[call].causes else "wrong" if cause else "none"
            claim = (result["message"] or "").partition(": ")[0]
            counts[result["verdict"] if result["verdict"] not in ("warn", "fail") else outcome] += 1
            print(f"{outcome:6}{call}: {result['verdict']} ({cause}) {claim}")
    print(dict(counts))
