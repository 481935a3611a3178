"""The generator of docs/suites.md, written again. The C++ tests hold opcheck to the same digests."""

import json
import math
import struct
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
WORD = 2**64 - 1
FLOATS = {"fp64": (52, 1023), "fp32": (23, 127), "fp16": (10, 15), "bf16": (7, 127)}  # fraction bits, bias


def fnv(data):
    state = 0xCBF29CE484222325
    for byte in data:
        state = (state ^ byte) * 0x100000001B3 & WORD
    return state


def splitmix(state):
    while True:
        state = x = state + 0x9E3779B97F4A7C15 & WORD
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
        x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
        yield x ^ x >> 31


def uniform(words):
    return (next(words) >> 11) / 2**53


def bits(x):
    return struct.unpack("<Q", struct.pack("<d", x))[0]


def draws(d, words, row):
    low, high = d.get("low", 0), d.get("high")
    while True:
        if d["kind"] == "normal":
            total = sum(struct.unpack("<12H", struct.pack("<3Q", next(words), next(words), next(words))))
            yield d.get("mean", 0) + d.get("std", 1) * (
                (total + (next(words) >> 32) / 2**32 - 393210.5) / 65536
            )
        elif d["kind"] == "uniform":
            yield low + (high - low) * uniform(words)
        elif d["kind"] == "log-uniform":
            yield struct.unpack("<d", struct.pack("<Q", bits(low) + next(words) % (bits(high) - bits(low))))[
                0
            ]
        elif d["kind"] == "integers":
            yield low + next(words) % (high - low)
        elif d["kind"] == "list":
            yield from map(float, d["of"])
        else:
            order = list(range(row))
            for i in range(row):
                j = i + next(words) % (row - i)
                order[i], order[j] = order[j], order[i]
                yield order[i]


def encoded(x, dtype):
    if dtype not in FLOATS:
        return struct.pack({"int32": "<i", "int64": "<q"}[dtype], int(x))
    if math.isnan(x) and dtype in ("fp16", "bf16"):
        return b"\xff\x7f"
    if dtype != "bf16":
        return struct.pack({"fp64": "<d", "fp32": "<f", "fp16": "<e"}[dtype], x)
    if math.isfinite(x):
        step = 2.0 ** (max(math.frexp(x)[1], -125) - 8)
        x = math.copysign(round(x / step) * step, x)
    return struct.pack("<f", x)[2:]


def tensor(d, shape, dtype, seed):
    fraction, bias = FLOATS.get(dtype, FLOATS["fp64"])
    largest = (2 - 2.0**-fraction) * 2.0**bias
    units = {
        "largest": largest,
        "smallest-normal": 2.0 ** (1 - bias),
        "log-largest": (bias + 1) * math.log(2),
    }
    words, row, count = splitmix(seed), shape[-1], math.prod(shape)
    factors = [units.get(d.get("scale"), 1)] * row
    if "outlier_share" in d:
        certain = next(words) % row
        for i in range(row):
            if uniform(words) < d["outlier_share"] or i == certain:
                factors[i] *= d["outlier_scale"]
    values, drawn = [], draws(d, words, row)
    for i in range(count):
        x = next(drawn) * factors[i % row]
        x = -x if d.get("signed") and next(words) >> 63 else x
        values.append(x if d["kind"] == "list" else min(max(x, -largest), largest))
    if planted := [float(x) for x in d.get("planted", [])]:
        words = splitmix(seed ^ WORD)
        for i in range(count):
            if uniform(words) < d["planted_share"]:
                values[i] = planted[next(words) % len(planted)]
        first = next(words) % count
        for i, x in enumerate(planted):
            values[(first + i * count // len(planted)) % count] = x
    return b"".join(encoded(x, dtype) for x in values)


def digests():
    suite = json.loads((FIXTURES / "suite-1.json").read_text())
    for case in suite["cases"]:
        if case["op"] != "clone":
            continue
        given = case["inputs"]["input"]
        shape = "x".join(map(str, given["shape"]))
        seed = fnv(f"0 {suite['defaults']['seed']} {case['name']} input.shape={shape}".encode())
        for dtype in [case["dtype"]] if "dtype" in case else suite["defaults"]["dtype"]:
            digest = fnv(tensor(given["values"], given["shape"], dtype, seed))
            yield f"clone.{case['name']}.{dtype}.forward {digest:016x}\n"


def test_the_pinned_digests_follow_from_the_description():
    assert "".join(digests()) == (FIXTURES / "suite-1.digests").read_text()
