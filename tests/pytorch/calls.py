"""Seeded random calls of every operator, in each of PyTorch's spellings."""

import math
import random

import more_calls
import torch
from draw import axis_of, broadcastable, call, data, maybe, positive, shape, size
from torch import rand, randn


def unary_calls():
    for api in ["Functional.gelu", "Functional.silu", "Functional.relu", "Torch.relu", "Tensor.relu_"]:
        yield call(api, data(*shape(), 11))
    for api in ["Torch.sigmoid", "Functional.sigmoid", "Tensor.tanh_", "Torch.tanh", "Tensor.exp"]:
        yield call(api, data(*shape(), 11))
    for api in ["Torch.log", "Tensor.sqrt", "Torch.rsqrt", "Tensor.rsqrt_", "Tensor.reciprocal"]:
        yield call(api, positive(*shape(), 11))
    yield call("Functional.gelu", data(size(3000)), approximate="tanh")
    yield call("Functional.gelu", data(size(90, 70), 100), approximate="none")
    yield call("Functional.silu", data(*shape()), True)
    yield call("Torch.exp", randn(()))
    yield call("Torch.square", data(*shape()))


def binary_calls():
    extents = shape()
    x, y = data(*extents), data(*broadcastable(extents))
    for name in ["add", "sub", "mul"]:
        yield call(f"Torch.{name}", data(*broadcastable(extents)), y)
        yield call(f"Tensor.{name}_", x, y)
        yield call(f"Tensor.__i{name}__", x, y)
        yield call(f"Tensor.__r{name}__", x, random.uniform(-3, 3))
        yield call(f"Tensor.__{name}__", x, size())
    yield call("Torch.add", x, other=y, alpha=random.uniform(-2, 2))
    yield call("Torch.sub", x, y, alpha=3)
    yield call("Torch.rsub", x, y, alpha=0.5)
    yield call("Tensor.__mul__", data(size(40, 30), 200), data(200))
    divisor = positive(*broadcastable(extents))
    yield call("Torch.div", x, divisor)
    yield call("Tensor.__truediv__", x, 0.37)
    yield call("Tensor.__rtruediv__", positive(*extents), 1.7)
    yield call("Torch.div", x * 5, divisor, rounding_mode=random.choice(["floor", "trunc"]))
    sign = random.choice([-1, 1])
    yield call("Torch.remainder", x * 5, divisor * sign)
    yield call("Torch.fmod", x * 5, divisor * sign)
    yield call("Tensor.__mod__", x, 0.375 * sign)
    yield call("Tensor.__rmod__", divisor, 7.5 * sign)
    yield call("Tensor.fmod_", x * 1000, 3)
    yield call("Tensor.remainder", torch.randint(-(2**62), 2**62, extents), 1000003 * sign)
    yield call("Torch.pow", positive(*extents), y.clamp(-3, 3))
    yield call("Tensor.__rpow__", x.clamp(-4, 4), 2.5)
    for exponent in [2, 3, -2, -1, 0.5, -0.5, 1.3]:
        yield call("Tensor.pow", positive(*extents, 5), exponent)
    yield call("Tensor.__pow__", x, 3.0)


def product_calls():
    m, k, n, batch = size(20), size(300), size(40), shape(size(2))
    yield call("Functional.linear", data(*batch, k), data(n, k), maybe(data(n)))
    yield call("Functional.linear", data(k), weight=data(n, k), bias=data(n))
    yield call("Functional.linear", data(size(90, 70), 33), data(size(600, 540), 33), None)
    yield call("Torch.matmul", data(*batch, m, k), data(*broadcastable(batch), k, n))
    yield call("Torch.matmul", data(*broadcastable(batch), m, k), data(*batch, k, n))
    yield call("Tensor.__matmul__", data(k), data(*batch, k, n))
    yield call("Tensor.matmul", data(*batch, m, k), data(k))
    yield call("Torch.matmul", data(k), data(k))
    yield call("Tensor.__rmatmul__", data(k, n), data(m, k))
    yield call("Torch.mm", data(m, k), mat2=data(k, n))
    yield call("Torch.bmm", data(3, m, k), data(3, k, n))
    yield call("Torch.addmm", data(*broadcastable([m, n])), data(m, k), data(k, n))
    yield call("Tensor.addmm_", data(m, n), data(m, k), data(k, n), beta=0.5, alpha=-1.5)
    yield call("Torch.addmm", torch.full([n], math.nan), data(m, k), data(k, n), beta=0)


def convolution_calls():
    for rank in [1, 2, 2]:
        api, groups = f"Functional.conv{rank}d", size(3)
        channels, filters = size(4), size(4) * groups
        x = data(size(3), channels * groups, *[size(14, 8) for _ in range(rank)])
        weight = data(filters, channels, *[size(3) for _ in range(rank)])
        stride, padding, dilation = ([size(3, least) for _ in range(rank)] for least in (1, 0, 1))
        yield call(api, x, weight, maybe(data(filters)), stride, padding, dilation, groups)
        yield call(api, x[0], weight, padding=random.choice(["same", "valid"]), dilation=2, groups=groups)


def normalization_calls():
    x = data(*shape(size(4, 2), least=3))
    for api in ["Functional.softmax", "Torch.log_softmax", "Tensor.softmax", "Functional.log_softmax"]:
        yield call(api, x, dim=axis_of(x))
    yield call("Torch.softmax", data(3, size(3000, 2000)), -1)
    span = list(x.shape[-size(2) :])
    weight, bias = maybe(data(*span)), maybe(data(*span))
    yield call("Functional.layer_norm", x, span, weight, bias, 1e-3)
    yield call("Torch.layer_norm", x + 5, span)
    yield call("Functional.rms_norm", x, span, weight, eps=1e-6)
    yield call("Functional.rms_norm", x * 0.01, span, eps=1e-4)
    groups = size(3)
    channels = groups * size(4, 2)
    image = data(size(4, 3), channels, *shape(size(2, 0), least=2))
    weight, bias, mean, variance = data(channels), data(channels), data(channels), positive(channels)
    yield call("Functional.group_norm", image, groups, weight, maybe(bias))
    yield call("Functional.batch_norm", image, mean, variance, maybe(weight), maybe(bias))
    yield call("Functional.batch_norm", image, None, None, weight, bias, True, 0.1, 1e-3)
    yield call("Torch.batch_norm", image, weight, bias, mean, variance, False, 0.1, 1e-5, False)


def reduction_calls():
    x = data(*shape(size(4, 2)))
    for api in ["Torch.sum", "Tensor.mean"]:
        yield call(api, x)
        yield call(api, x, axis_of(x), True)
        yield call(api, x, dim=random.sample(range(x.dim()), 2), keepdim=random.random() < 0.5)
    yield call("Tensor.sum", data(size(300, 260), 70), axis=0)
    yield call("Torch.cumsum", x, axis_of(x))
    yield call("Tensor.cumsum_", data(2, size(900)), dim=1)
    yield call("Torch.cumprod", x.clamp(-2, 2), axis_of(x))
    yield call("Tensor.cumprod", 1 + randn(2, size(300)) / 50, dim=1)


def attention_calls():
    api = "Functional.scaled_dot_product_attention"
    batch, heads, queries, keys, width = size(2), size(2), size(20), size(20, 2), 8 * size(3)
    q, k, v = (data(batch, heads, n, width).contiguous() for n in (queries, keys, keys))
    allowed = rand(batch, 1, queries, keys) < 0.7
    allowed[..., 0] = True
    yield call(api, q, k, v)
    yield call(api, q[0, 0], k[0, 0], data(keys, 5), is_causal=True, scale=0.2)
    yield call(api, q, k, v, allowed, 0.0, False)
    yield call(api, q, k, v, attn_mask=data(queries, keys).masked_fill(~allowed[0, 0], -math.inf))
    many = data(batch, 3 * heads, queries, width)
    yield call(api, many, k, v, data(batch, 3 * heads, queries, keys), enable_gqa=True)
    yield call(api, many, k, v, is_causal=True, enable_gqa=True)


def indexing_calls():
    table, indices = data(30, size()), torch.randint(0, 30, shape(2))
    yield call("Functional.embedding", indices, table, 3)
    yield call("Functional.embedding", indices.int(), table, max_norm=1.0)
    yield call("Torch.embedding", table, indices)


FAMILIES = [
    unary_calls,
    binary_calls,
    product_calls,
    convolution_calls,
    normalization_calls,
    reduction_calls,
    attention_calls,
    indexing_calls,
]


def random_calls(seed, dtype):
    random.seed(seed)
    torch.manual_seed(seed)
    return [each.to(dtype) for family in FAMILIES + more_calls.FAMILIES for each in family()]
