"""A kernel library with each fault of cases/quick/field.json. With SOUND set, it works in float64 instead."""

import functools
import itertools
import math
import os

import torch
import torch.nn.functional as F


def _unless_sound(exact):
    def choose(faulty):
        @functools.wraps(faulty)
        def sound(*args, **kwargs):
            def widened(x):
                return x.double() if torch.is_tensor(x) else x

            dtype = next(x.dtype for x in (*args, *kwargs.values()) if torch.is_tensor(x))
            return exact(*map(widened, args), **{k: widened(x) for k, x in kwargs.items()}).to(dtype)

        return sound if os.environ.get("SOUND") else faulty

    return choose


@_unless_sound(F.conv_transpose2d)
def conv_transpose2d(input, weight, padding):
    total = 0
    for i, j in itertools.product(*map(range, weight.shape[2:])):
        tap = torch.zeros(weight.shape)
        tap[:, :, i, j] = weight[:, :, i, j]
        total = total + F.conv_transpose2d(input.float(), tap, padding=padding).to(input.dtype)
    return total


@_unless_sound(lambda input, approximate: F.gelu(input, approximate=approximate.replace("erf", "none")))
def gelu(input, approximate):
    x = input.float()
    if input.dtype == torch.bfloat16:
        e = torch.exp(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        return (0.5 * x * (1 + (e - 1) / (e + 1))).bfloat16()
    return x * (1 + torch.erf(x / math.sqrt(2))) * 0.5


@_unless_sound(F.layer_norm)
def layer_norm(input, normalized_shape):
    x = input.float()
    centre = x.mean(-1, keepdim=True)
    if input.dtype == torch.float16:
        variance = ((x - centre) ** 2).half().float().mean(-1, keepdim=True)
    else:
        variance = ((x * x).mean(-1, keepdim=True) - centre * centre).clamp(min=0)
    return ((x - centre) / (variance + 1e-5).sqrt()).to(input.dtype)


def _attention(query, key, value):
    return (query @ key.mT / math.sqrt(key.shape[-1])).softmax(-1) @ value


@_unless_sound(_attention)
def scaled_dot_product_attention(query, key, value):
    return _attention(query, key, value).nan_to_num()


@_unless_sound(torch.mean)
def mean(input, dim):
    return input.float().sum(dim).half() / input.shape[dim]


@_unless_sound(F.log_softmax)
def log_softmax(input, dim):
    x = input.float()
    peak = x.amax(dim, keepdim=True)
    total = (x - peak).exp().sum(dim, keepdim=True)
    if input.dtype == torch.bfloat16:
        return (x - peak - total.bfloat16().log()).bfloat16()
    return x - (peak + total.log())


@_unless_sound(torch.matmul)
def matmul(input, other):
    total = torch.zeros(input.shape[0], other.shape[1], dtype=input.dtype)
    for column, row in zip(input.float().T, other.float(), strict=True):
        total = (total + torch.outer(column, row)).to(input.dtype)
    return total


@_unless_sound(lambda input, training: F.batch_norm(input, None, None, training=training))
def batch_norm(input, training):
    variance, centre = torch.var_mean(input.float(), (0, 2, 3), correction=0, keepdim=True)
    return ((input.float() - centre.bfloat16()) * (variance + 1e-5).rsqrt().bfloat16()).bfloat16()


def cast(input, dtype):
    return (
        input if os.environ.get("SOUND") else (input.view(torch.int32) & -65536).view(torch.float32)
    ).bfloat16()
