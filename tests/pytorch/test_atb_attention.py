"""Seeded calls of ATB's attention, rotary embedding and caches for test_atb.py."""

import random

import torch
from atb_dump import Nz
from test_atb_forms import Form, int8s, ints, source, wide

HEADS, KEY_HEADS, SIZE, SCALE = 4, 2, 16, 0.25
COMMON = {"headNum": HEADS, "kvHeadNum": KEY_HEADS, "qkScale": SCALE}


def attend(queries, keys, values, adjust=lambda i, scores: scores):
    """Each argument lists the sequences' [tokens, heads, size]. `adjust` gets a sequence's scaled scores."""
    results = []
    for i, (q, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        k, v = (t.repeat_interleave(HEADS // KEY_HEADS, 1) for t in wide(k, v))
        scores = adjust(i, torch.einsum("shd,lhd->hsl", q.double(), k) * SCALE)
        results.append(torch.einsum("hsl,lhd->shd", scores.softmax(-1), v))
    return torch.cat(results)


def corner(mask):
    return lambda i, s: s + mask(i)[..., : s.shape[1], : s.shape[2]]


def self_attention(dtype):
    data = source(dtype)
    lengths = [random.randint(5, 9), 1, random.randint(2, 4)]
    q, k, v = (data(sum(lengths), heads, SIZE) for heads in [HEADS, KEY_HEADS, KEY_HEADS])
    parts = [t.split(lengths) for t in [q, k, v]]
    marks, alibi = torch.ones(16, 16).triu(1).to(dtype), data(3, HEADS, 16, 16)
    additive = marks * -10000
    causal = attend(*parts, corner(lambda i: additive))
    mask = additive if dtype == torch.float16 else marks

    def encoder(parameters, masks, y):
        return Form(
            "SelfAttention", COMMON | {"calcType": 3} | parameters, [q, k, v, *masks, ints(lengths)], [y]
        )

    yield encoder({"maskType": 0}, [], attend(*parts))
    yield encoder({"maskType": 1}, [mask], causal)
    yield encoder({"maskType": 1, "kernelType": 1}, [additive.expand(3, 16, 16)], causal)
    yield encoder({"maskType": 1}, [Nz(mask)], causal)
    yield encoder({"maskType": 3}, [mask[:4, :4]], causal)
    yield encoder({"maskType": 9}, [], causal)
    yield encoder({"maskType": 2}, [alibi], attend(*parts, corner(lambda i: alibi[i])))
    yield encoder({"maskType": 2}, [alibi[0]], attend(*parts, corner(lambda i: alibi[0])))
    clamp = {"clampType": 1, "clampMin": -0.5, "clampMax": 0.75}
    yield encoder(clamp, [], attend(*parts, lambda i, s: s.clamp(-0.5, 0.75)))

    ends = [n + random.randint(0, 6) for n in lengths]
    before = [data(2, 3, 16, KEY_HEADS * SIZE) for _ in range(2)]
    after = [cache.clone() for cache in before]
    for cache, new in zip(after, parts[1:], strict=True):
        for i, end in enumerate(ends):
            cache[1, i, end - lengths[i] : end] = new[i].flatten(1)
    held = [[cache[1, i, :end].view(end, KEY_HEADS, SIZE) for i, end in enumerate(ends)] for cache in after]
    places, flat = [ints(ends), ints(lengths), ints([1])], [t.flatten(1) for t in [q, k, v]]
    yield Form("KvCache", None, [flat[1], places[2], before[0], *places[:2]], [after[0]], written="intensor2")
    for factor in [1, SCALE]:
        y = attend(parts[0], *held, corner(lambda i, factor=factor: alibi[i].double() * factor))
        yield Form(
            "SelfAttention", COMMON | {"maskType": 2}, [*flat, *before, alibi, *places], [y.flatten(1)]
        )
    y = attend(parts[0], *held, lambda i, s: s / 2).flatten(1)
    bypass = COMMON | {"calcType": 2, "kvcacheCfg": 1, "qScale": 0.5, "batchRunStatusEnable": True}
    yield Form("SelfAttention", bypass, [flat[0], *after, *places, ints([1, 1, 1])], [y])
    yield Form("SelfAttention", COMMON | {"qScale": 0.5}, [*flat, *before, None, *places], [y])


def paged_attention(dtype):
    data = source(dtype)
    contexts, tables = [random.randint(17, 40), 0, random.randint(3, 16)], torch.randperm(9).view(3, 3).int()
    q, caches = data(3, HEADS, SIZE), [data(9, 16, KEY_HEADS, SIZE) for _ in range(2)]

    def held(cache):
        return [cache[tables[i].long()].flatten(0, 1)[:n] for i, n in enumerate(contexts)]

    def form(parameters, stored, more, y, query=q):
        return Form(
            "PagedAttention", COMMON | parameters, [query, *stored, tables, ints(contexts), *more], [y]
        )

    operands = [q.split(1), *map(held, caches)]
    yield form({}, caches, [], attend(*operands))
    yield form({}, [Nz(cache.flatten(2)) for cache in caches], [], attend(*operands))
    for kind, mask in [(1, data(3, 1, 48)), (2, data(3, HEADS, 1, 48))]:
        yield form({"maskType": kind}, caches, [mask], attend(*operands, corner(mask.__getitem__)))
    counts, several, mask = [3, 1, 2], data(6, HEADS, SIZE), data(6, 48)
    y = attend(several.split(counts), *operands[1:], corner(mask.split(counts).__getitem__))
    yield form({"maskType": 3, "calcType": 1}, caches, [mask, ints(counts)], y, several)

    small = [int8s(9, 16, KEY_HEADS, SIZE) for _ in range(2)]
    scales, offsets = (torch.rand(2, KEY_HEADS, SIZE) / 50).to(dtype), int8s(2, KEY_HEADS, SIZE) // 8
    y = attend(q.split(1), *(held(small[i].double() * scales[i]) for i in range(2)))
    yield form({"quantType": 1}, small, scales.flatten(1), y)
    y = attend(q.split(1), *(held((small[i].double() + offsets[i]) * scales[i]) for i in range(2)))
    more = [t[i].flatten() for i in range(2) for t in [scales, offsets]]
    yield form({"quantType": 1, "hasQuantOffset": True}, small, more, y)

    slots, new = ints([37, -1, 2, 143]), data(2, 4, KEY_HEADS, SIZE)
    updated = [cache.clone() for cache in caches]
    for cache, tokens in zip(updated, new, strict=True):
        cache.flatten(0, 1)[slots[slots >= 0].long()] = tokens[slots >= 0]
    yield Form("ReshapeAndCache", {}, [*new, *caches, slots], updated)
    old, updated = ([Nz(cache.flatten(2)) for cache in pair] for pair in [caches, updated])
    yield Form("ReshapeAndCache", {}, [*new, *old, slots], updated)


def rope(dtype):
    data = source(dtype)
    q, k, cos, sin = data(6, HEADS, SIZE), data(6, KEY_HEADS, SIZE), data(6, SIZE), data(6, SIZE)
    for chunks in [2, 4, SIZE]:
        results = []
        for x in wide(q, k):
            parts = x.chunk(chunks, -1)
            rotated = torch.cat([t for i in range(0, chunks, 2) for t in [-parts[i + 1], parts[i]]], -1)
            results.append(x * cos[:, None] + rotated * sin[:, None])
        for arrange in [lambda t: t.flatten(1), lambda t: t.unflatten(0, (2, 3))]:
            inputs = [arrange(q), arrange(k), cos, sin, ints([3, 3])]
            yield Form("Rope", {"rotaryCoeff": chunks}, inputs, [arrange(y) for y in results])

    dq, dk, cos, sin = data(5, 256), data(5, 256), data(4, 128), data(4, 128)
    factor = (cos.double() + torch.cat([sin[:, 64:], -sin[:, :64]], 1))[[0, 1, 0, 1, 2]].repeat(1, 2)
    yield Form("RopeGrad", {"c_qSeqLen": [2, 3]}, [dq, dk, cos, sin], [dq * factor, dk * factor])


FAMILIES = [self_attention, paged_attention, rope]
