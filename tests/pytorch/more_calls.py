"""Random calls of the operators around the main ones: losses, pooling, selection, layout."""

import math
import random

import torch
from draw import axis_of, broadcastable, call, data, maybe, positive, shape, size
from torch import rand


def activation_calls():
    for name in ["leaky_relu", "elu", "celu", "selu", "softplus", "mish", "logsigmoid", "hardtanh", "relu6"]:
        yield call(f"Functional.{name}", data(*shape(), 11))
    for name in ["hardsigmoid", "hardswish"]:
        yield call(f"Functional.{name}", data(*shape(), 11) * 2)
    yield call("Functional.leaky_relu", data(*shape()), 0.2, True)
    yield call("Functional.elu", data(*shape()), alpha=0.7)
    yield call("Functional.softplus", data(40) * 3, 2.0, 5.0)
    yield call("Functional.prelu", data(2, 3, 4), data(3))
    yield call("Functional.glu", data(3, 2 * size(), 4), 1)
    yield call("Functional.dropout", data(*shape()), 0.3, False)
    for name in ["exp2", "expm1", "erf", "erfc", "sin", "cos", "atan", "neg", "abs"]:
        yield call(f"Torch.{name}", data(*shape(), 11).clamp(-6, 6))
    for name in ["log2", "log10", "log1p"]:
        yield call(f"Tensor.{name}", positive(*shape(), 5))
    for name in ["sign", "floor", "ceil", "trunc", "round"]:
        yield call(f"Torch.{name}", (data(30) * 8).round() / 4)
    yield call("Torch.tan", rand(20) * 2 - 1)
    x = data(*shape())
    yield call("Torch.addcmul", x, data(*x.shape), data(*broadcastable(x.shape)), value=0.5)
    yield call("Tensor.addcdiv_", x, data(*x.shape), positive(*x.shape), value=-2)
    yield call("Torch.lerp", x, data(*x.shape), 0.25)


def logic_calls():
    x = (data(*shape(), 6) * 2).round()
    y, mask = data(*broadcastable(x.shape)).round(), rand(x.shape) < 0.5
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        yield call(f"Tensor.__{name}__", x, y)
    yield call("Torch.greater", x / 10, 0.1)
    for name in ["isnan", "isinf", "isfinite", "logical_not"]:
        yield call(f"Torch.{name}", x / y)
    for name in ["and", "or", "xor"]:
        yield call(f"Torch.logical_{name}", x, y)
        yield call(f"Tensor.__{name}__", x.long(), y.long())
    yield call("Tensor.__and__", mask, y > 0)
    yield call("Tensor.__invert__", mask)
    yield call("Torch.bitwise_not", x.int())
    yield call("Torch.maximum", x, y)
    yield call("Torch.min", x, y)
    yield call("Torch.minimum", x, y)
    yield call("Torch.clamp", x, -1, 2)
    yield call("Tensor.clamp", x, min=y + 0.5)
    yield call("Tensor.clamp_max", x, 0.3)
    yield call("Torch.where", mask, x, y)
    yield call("Torch.where", mask, x, -3.5)
    yield call("Tensor.where", x, mask, y)
    yield call("Tensor.masked_fill_", x, mask, -9.25)
    yield call("Tensor.masked_scatter", x, mask, data(x.numel() + 3))
    yield call("Tensor.masked_scatter_", x, rand(x.shape[-1]) < 0.5, data(*x.shape))
    yield call("Torch.tril", data(2, 4, 5), -1)
    yield call("Tensor.triu", data(4, 5))


def other_product_calls():
    m, k, n = size(), size(60), size()
    yield call("Torch.baddbmm", data(1, n), data(3, m, k), data(3, k, n), alpha=0.5, beta=2)
    yield call("Torch.baddbmm", data(m, n), data(3, m, k), data(3, k, n))
    yield call("Torch.mv", data(m, k), data(k))
    yield call("Torch.dot", data(k), data(k))
    yield call("Torch.outer", data(m), data(n))
    yield call("Torch.einsum", "bhqd,bhkd->bkhq", data(2, 3, m, k), data(2, 3, n, k))
    yield call("Torch.einsum", "...ij, jk", [data(2, 3, m, k), data(k, n)])
    yield call("Torch.einsum", "ii->i", data(m, m))
    yield call("Torch.einsum", "i,ij,j->", positive(m), positive(m, n), positive(n))
    yield call("Torch._int_mm", *(torch.randint(-64, 64, s, dtype=torch.int8) for s in [(20, 64), (64, 8)]))
    yield call("Functional.conv3d", data(2, 2, 5, 6, 5), data(3, 2, 2, 3, 1), data(3), [1, 2, 1], 1)
    for rank in [1, 2, 3]:
        groups, stride = size(2), size(3)
        x = data(size(2), 2 * groups, *[size(5, 4) for _ in range(rank)])
        weight = data(2 * groups, 3, *[size(3) for _ in range(rank)])
        arguments = maybe(data(3 * groups)), stride, size(1, 0), size(stride - 1, 0), groups, size(2)
        yield call(f"Functional.conv_transpose{rank}d", x, weight, *arguments)


def resampling_calls():
    for rank in [1, 2, 3]:
        x = data(size(2), size(3), *[size(9, 5) for _ in range(rank)])
        window, ceil_mode = (size(3, 2), size(3), size(1, 0)), random.random() < 0.5
        sizes = [size(7) for _ in range(rank)]
        yield call(f"Functional.avg_pool{rank}d", x, *window, ceil_mode, random.random() < 0.5)
        yield call(f"Functional.max_pool{rank}d", x.round(), *window, size(2), ceil_mode=ceil_mode)
        yield call(f"Functional.adaptive_avg_pool{rank}d", x, sizes)
        yield call(f"Functional.adaptive_max_pool{rank}d", x, sizes, return_indices=True)
        linear = ["linear", "bilinear", "trilinear"][rank - 1]
        for mode in ["nearest", "nearest-exact", "area", linear] + ["bicubic"] * (rank == 2):
            yield call("Functional.interpolate", x, size=[size(12) for _ in range(rank)], mode=mode)
            yield call("Functional.interpolate", x, scale_factor=random.choice([0.6, 1.5, 2.0]), mode=mode)
        yield call("Functional.interpolate", x, sizes, mode=linear, align_corners=True)
        even = data(1, 2, *[6] * rank)
        yield call(f"Functional.avg_pool{rank}d", even, 3, 2, 1)
        yield call(f"Functional.adaptive_avg_pool{rank}d", even, [3] * rank)
        yield call(f"Functional.adaptive_max_pool{rank}d", even, [2] * rank)
    yield call("Functional.avg_pool2d", data(2, 6, 6), 2, divisor_override=3)
    yield call("Functional.max_pool2d", data(1, 2, 6, 6), [2, 3], return_indices=True)


def statistic_calls():
    x = data(*shape(size(4, 2), least=3))
    tied = (x * 2).round()
    for name in ["var", "std"]:
        yield call(f"Torch.{name}_mean", x + 3, axis_of(x), correction=0)
        yield call(f"Torch.{name}", x, axis_of(x), False, True)
        yield call(f"Tensor.{name}", x + 3, dim=[0, 1], correction=2)
    yield call("Torch.var", x, False)
    yield call("Torch.prod", x.sign() + x / 16, axis_of(x), True)
    yield call("Tensor.prod", 1 + data(3, 5) / 16)
    for p in [1, 2, 3, math.inf]:
        yield call("Torch.norm", x, p, axis_of(x))
    yield call("Tensor.norm", x)
    yield call("Functional.normalize", x, dim=axis_of(x))
    yield call("Torch.logsumexp", x, axis_of(x))
    yield call("Functional.instance_norm", data(2, 3, 9), weight=data(3), bias=data(3))
    for name in ["amax", "amin", "max", "min", "argmax", "argmin"]:
        yield call(f"Torch.{name}", tied)
        yield call(f"Tensor.{name}", tied, axis_of(x), random.random() < 0.5)
    yield call("Tensor.all", tied > -4, axis_of(x))
    yield call("Torch.any", tied > 3)
    yield call("Torch.topk", tied, 2, axis_of(x))
    yield call("Tensor.topk", data(4, 300).round(), k=9, largest=False, sorted=False)
    yield call("Torch.sort", data(3, 200).round(), descending=True)
    yield call("Torch.sort", tied, dim=axis_of(x), stable=True)
    yield call("Torch.argsort", tied, axis_of(x))


def loss_calls():
    rows, classes = size(9, 3), size(40, 3)
    x, target, labels = data(rows, classes), data(rows, classes), torch.randint(0, classes, [rows])
    labels[0] = -100
    shares = rand(rows, classes) * 0.9 + 0.05
    for reduction in ["mean", "sum", "none"]:
        for name in ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"]:
            yield call(f"Functional.{name}", x, target, reduction=reduction)
        yield call("Functional.cross_entropy", x, labels, maybe(positive(classes)), reduction=reduction)
        yield call("Functional.nll_loss", x, labels, maybe(positive(classes)), reduction=reduction)
        yield call("Functional.binary_cross_entropy", shares.flip(0), shares, reduction=reduction)
        yield call("Functional.binary_cross_entropy_with_logits", x, shares, reduction=reduction)
    yield call("Functional.cross_entropy", x, labels, positive(classes), label_smoothing=0.1)
    yield call("Functional.cross_entropy", x, target.softmax(1), label_smoothing=0.2)
    yield call("Functional.cross_entropy", data(2, 5, 3, 4), torch.randint(0, 5, (2, 3, 4)), ignore_index=1)
    yield call("Functional.binary_cross_entropy_with_logits", x, shares, pos_weight=positive(classes))
    yield call("Functional.kl_div", x, shares, reduction="batchmean")
    yield call("Functional.kl_div", x, -shares, reduction="sum", log_target=True)


def scatter_calls():
    x = data(*shape(3, least=3))
    axis = axis_of(x)
    index = torch.randint(0, x.shape[axis], [size(n) for n in x.shape])
    line = torch.randint(0, x.shape[axis], [size()])
    yield call("Torch.gather", x, axis, index)
    yield call("Torch.index_select", x, axis, line)
    yield call("Tensor.scatter_", x, axis, index, data(*index.shape))
    yield call("Tensor.scatter", x, axis, index, 1.5)
    yield call("Torch.scatter_add", x, axis, index, data(*index.shape))
    yield call("Tensor.index_add_", x, axis, line, data(*x.index_select(axis, line).shape), alpha=2)


def layout_calls():
    x = data(*shape(3, least=3))
    yield call("Tensor.clone", x)
    yield call("Tensor.transpose", x, axis_of(x), axis_of(x))
    yield call("Tensor.t", x[0])
    yield call("Tensor.permute", x, *random.sample(range(3), 3))
    yield call("Torch.reshape", x, [-1, x.shape[1]])
    yield call("Tensor.reshape_as", x, x.flatten().long())
    yield call("Torch.flatten", x, 1)
    yield call("Tensor.squeeze", x[:1, :, :1])
    yield call("Tensor.unsqueeze", x, -2)
    yield call("Tensor.expand", x[:, :1], 2, -1, 4, -1)
    yield call("Torch.narrow", x, axis_of(x), 1, 2)
    yield call("Tensor.repeat", x, 2, 1, 2, 3)
    yield call("Tensor.repeat_interleave", x, 2, dim=axis_of(x))
    yield call("Torch.flip", x, [0, 2])
    yield call("Torch.roll", x, [1, -2], [0, 2])
    yield call("Functional.pad", x, [1, -1, 0, 2], value=0.5)
    for mode in ["reflect", "replicate", "circular"]:
        yield call("Functional.pad", x, [2, 1], mode)
    yield call("Torch.cat", [x, data(*x.shape)[:, :2], x * 2], 1)
    yield call("Torch.stack", [x, data(*x.shape)], dim=axis_of(x))
    yield call("Torch.diff", x, 2, 1, prepend=x[:, :1] * 3)
    yield call("Tensor.split", x, 2, axis_of(x))
    yield call("Torch.split", x, [1, x.shape[0] - 1])
    yield call("Tensor.chunk", x, 2, dim=axis_of(x))
    yield call("Tensor.unbind", x, axis_of(x))
    yield call("Torch.arange", size(20))
    yield call("Torch.arange", 0.5, size(9), 0.25)
    yield call("Torch.full_like", x, 2.5)
    yield call("Torch.zeros", 2, 3, dtype=torch.int32)
    yield call("Functional.one_hot", torch.randint(0, 5, shape(2)), 6)
    yield call("Tensor.nonzero", x > x.mean())
    yield call("Torch.where", x > x.mean())


def less_common_calls():
    x, within_one = data(*shape(), 9), rand(size(), 9) * 1.9 - 0.95
    y = data(*broadcastable(x.shape))
    for name in ["asin", "acos", "atanh"]:
        yield call(f"Torch.{name}", within_one)
    yield call("Torch.acosh", positive(30) + 0.85)
    for name in ["sinh", "cosh", "asinh", "sinc", "frac", "signbit", "count_nonzero"]:
        yield call(f"Torch.{name}", x.clamp(-5, 5))
    for name in ["atan2", "hypot", "logaddexp", "copysign", "fmax", "fmin"]:
        yield call(f"Torch.{name}", x, y)
    for name in ["hardshrink", "softshrink"]:
        yield call(f"Functional.{name}", x, 0.25)
    special = x.round() / y.round()
    yield call("Torch.nan_to_num", special, 1.0, 2.0, -3.0)
    yield call("Torch.isposinf", special)
    yield call("Torch.isneginf", special)
    yield call("Torch.nansum", x.where(x < 1, math.nan), axis_of(x))
    yield call("Torch.aminmax", x, dim=axis_of(x))
    rising = data(4, 9).round().sort()[0].contiguous()
    yield call("Torch.searchsorted", rising, data(4, 5).round().contiguous(), right=random.random() < 0.5)
    yield call("Torch.bucketize", x.contiguous(), rising[0], out_int32=True)
    for reduce in ["sum", "mean", "amax", "amin"]:
        arguments = data(5, 4), 0, torch.randint(5, (7, 3)), data(8, 4), reduce
        yield call("Tensor.scatter_reduce", *arguments, include_self=random.random() < 0.5)
    yield call("Torch.slice_scatter", data(3, 9), data(3, 3), 1, -7, 8, 2)
    yield call("Torch.select_scatter", data(3, 9), data(9), 0, -1)
    yield call("Functional.pixel_shuffle", data(2, 8, size(), size()), 2)
    yield call("Functional.pixel_unshuffle", data(2, 3, 6, 9), 3)
    yield call("Functional.unfold", data(2, 3, 6, 7), [2, 3], size(2), size(1, 0), size(2))
    yield call("Functional.fold", data(2, 18, 12), [5, 6], 3)
    yield call("Torch._weight_norm", data(4, 3, 5).contiguous(), positive(4, 1, 1), 0)


FAMILIES = [
    activation_calls,
    logic_calls,
    other_product_calls,
    resampling_calls,
    statistic_calls,
    loss_calls,
    scatter_calls,
    layout_calls,
    less_common_calls,
]
