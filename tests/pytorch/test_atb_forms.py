"""Seeded ATB calls for test_atb.py, with their outputs in float64."""

import random
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from atb_dump import Nz


@dataclass
class Form:
    name: str
    parameters: dict | None
    inputs: list
    outputs: list  # Those in float64 are rounded to the dtype under test
    written: str = ""  # The input that holds the result, where the operation has no output
    peers: list = field(default_factory=list)  # The inputs of ranks 1, 2, ...


def source(dtype):
    return lambda *shape: torch.randn(shape).to(dtype)


def wide(*tensors):
    return [t.double() for t in tensors]


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def int8s(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def q(x):
    return x.round().clamp(-128, 127).to(torch.int8)


def per_row(x, asymmetric):
    high, low = x.amax(-1, keepdim=True), x.amin(-1, keepdim=True)
    scale = (high - low) / 255 if asymmetric else torch.maximum(high, -low) / 127
    offset = [-(high + low) / (2 * scale)] if asymmetric else []
    return [q(x / scale + sum(offset)), *(t.squeeze(-1).float() for t in [scale, *offset])]


def linear(dtype):
    data = source(dtype)
    b, m, k, n = 3, random.randint(4, 9), random.randint(17, 70), random.randint(17, 40)
    x, w, bias, xs, ws, biases = data(m, k), data(n, k), data(1, n), data(b, m, k), data(b, n, k), data(b, n)
    y, ys = x.double() @ w.double().T, xs.double() @ ws.double().mT
    plain = {"hasBias": False}
    yield Form("Linear", {}, [x, w, bias], [y + bias])
    yield Form("Linear", {"hasBias": True}, [x, w, bias[0].float()], [y + bias])
    yield Form("Linear", plain | {"transposeA": True, "transposeB": False}, [x.T, w.T], [y])
    yield Form("Linear", plain, [x, Nz(w)], [y])
    yield Form("Linear", plain, [x, Nz(w, logical=True)], [y])
    yield Form("Linear", plain | {"transposeB": False}, [xs, Nz(ws.mT)], [ys])
    yield Form("Linear", plain, [xs, ws], [ys])
    yield Form("Linear", {"hasBias": True}, [xs, ws, biases], [ys + biases[:, None]])
    einsum = plain | {"matmulType": 1, "transposeB": False}
    yield Form("Linear", einsum, [xs.transpose(0, 1), ws.mT], [ys.transpose(0, 1)])
    addend = torch.randn(m, n)
    yield Form("Linear", plain | {"enAccum": True}, [x, w, addend], [(y + addend).float()])
    yield Form("Matmul", {"transposeA": False, "transposeB": True}, [x, w], [y])

    x, w, bias = int8s(m, k), int8s(n, k), torch.randint(-9999, 9999, (1, n), dtype=torch.int32)
    scale, rows, y = torch.rand(1, n) / 1000, torch.rand(m), x.double() @ w.double().T
    packed = scale.view(torch.int32).long() + (1 << 46)
    yield Form("Linear", {"hasBias": True}, [x, Nz(w), bias, packed], [(y + bias) * scale])
    yield Form("Linear", plain, [x, w, scale], [y * scale])
    yield Form("Linear", plain, [x, w, None, scale], [y * scale])
    yield Form("Linear", plain | {"quantMode": 2}, [x, w, scale[0], rows], [y * scale * rows[:, None]])

    sizes, heads = [(3, 5, 4), (6, 2, 7)], 2
    left, right = [data(heads, m, k) for m, k, _ in sizes], [data(heads, n, k) for _, k, n in sizes]
    m, k, n = map(list, zip(*sizes, strict=True))
    layout = {"m": m, "k": k, "n": n, "batch": 2, "headNum": heads, "transposeB": True}
    layout |= {
        "lda": [heads * i for i in k],
        "strideA": k,
        "ldb": k,
        "strideB": [r[0].numel() for r in right],
    }
    layout |= {"ldc": [heads * i for i in n], "strideC": n}
    products = [a.double() @ b.double().mT for a, b in zip(left, right, strict=True)]
    a, c = (torch.cat([t.transpose(0, 1).flatten() for t in ts]) for ts in [left, products])
    yield Form("StridedBatchMatmul", layout, [a, torch.cat([t.flatten() for t in right])], [c])


def activations(dtype):
    x = source(dtype)(random.randint(2, 5), 6, 20) * 2
    v = x.double().requires_grad_()
    unary = [(1, v.relu()), (2, F.gelu(v)), (2, F.gelu(v, approximate="tanh")), (4, F.silu(v))]
    for kind, y in [*unary, (3, v * (1.702 * v).sigmoid()), (8, v.sigmoid())]:
        yield Form("Activation", {"activationType": kind}, [x], [y.detach()])
    yield Form("Activation", {"activationType": 4, "scale": 1.5}, [x], [(v * (1.5 * v).sigmoid()).detach()])
    yield Form("Activation", {"activationType": 5}, [x.abs() + 1], [(x.abs() + 1).double().log()])
    for dim in [-1, 1]:
        y = F.silu(v.chunk(2, dim)[0]) * v.chunk(2, dim)[1]
        dy = source(dtype)(*y.shape)
        yield Form("Activation", {"activationType": 6, "dim": dim}, [x], [y.detach()])
        yield Form(
            "Activation", {"activationType": 7, "dim": dim}, [dy, x], torch.autograd.grad(y, v, dy.double())
        )


def elementwise(dtype):
    data = source(dtype)
    x, other = data(random.randint(2, 6), 24), data(24).abs() + 0.5
    other[3] = x[0, 3]
    v, o = wide(x, other)

    def form(kind, inputs, outputs, **more):
        return Form("Elewise", {"elewiseType": kind, **more}, inputs, outputs)

    for kind, y in [(1, x.half()), (3, v.cos()), (4, v.sin()), (5, -v), (20, v.tanh())]:
        yield form(kind, [x], [y])
    yield form(2, [x], [v * 0.375], mulsParam={"varAttr": 0.375})
    for kind, y in [(8, v + o), (9, v * o), (10, v / o), (15, v - o)]:
        yield form(kind, [x, other], [y])
    a, b = x > 0, data(24) > 0
    for kind, y in [(13, v < o), (14, v > o), (16, v == o)]:
        yield form(kind, [x, other], [y.char()])
    for kind, inputs, y in [(7, [a], ~a), (11, [a, b], a & b), (12, [a, b], a | b)]:
        yield form(kind, [t.char() for t in inputs], [y.char()])

    scale, offset, y = (torch.rand(24) / 30 + 0.01).to(dtype), int8s(24) // 8, int8s(5, 24)
    yield form(6, [x], [q(v * 50 + 3)], quantParam={"inputScale": 50.0, "inputOffset": 3})
    yield form(17, [x, scale, offset], [q(v / scale + offset)])
    yield form(17, [x, scale], [q(v / scale)])
    yield form(18, [y, scale, offset], [(y.double() - offset) * scale])
    for asymmetric in [False, True]:
        yield form(19, [x], per_row(v, asymmetric), quantParam={"asymmetric": asymmetric})
    yield Form("Fill", {"withMask": True, "value": [-10.5]}, [x, a], [x.masked_fill(a, -10.5)])
    yield Form(
        "Fill", {"withMask": False, "value": [0.1], "outDim": [2, 3]}, [], [torch.full((2, 3), 0.1).double()]
    )
    yield Form("Where", None, [a.char(), x, other], [torch.where(a, x, other)])


def norms(dtype):
    data = source(dtype)
    h = random.randint(20, 70)
    x, r, gamma, beta = data(2, 3, h), data(2, 3, h), data(h), data(h)
    v, w, g, b = wide(x, r, gamma, beta)
    scale, offset = torch.tensor([0.03]).to(dtype), ints([5], torch.int8)

    def form(name, kind, inputs, outputs, **own):
        key = ["normParam", "preNormParam", "postNormParam"][kind - 1]
        return Form(name, {"layerType": kind, key: {"epsilon": 0.125, **own}}, inputs, outputs)

    def ln(s):
        return F.layer_norm(s, [h], g, b, 0.125)

    def rms(s, weight=g):
        return F.rms_norm(s, [h], weight, 0.125)

    planes = F.layer_norm(v, [3, h], eps=0.125)
    yield form("LayerNorm", 1, [x, gamma, beta], [ln(v)], beginNormAxis=2)
    yield form("LayerNorm", 1, [x, r[0], r[1]], [planes * w[0] + w[1]], beginNormAxis=1)
    yield form("LayerNorm", 1, [x, gamma, beta], [planes * g + b], beginNormAxis=1, beginParamsAxis=2)
    yield form("LayerNorm", 2, [x, r, gamma, beta], [ln(v + 1.5 * w), v + 1.5 * w], zoomScaleValue=1.5)
    yield form("LayerNorm", 3, [x, r, gamma, beta], [ln(v + w)])
    yield form("LayerNorm", 1, [x, gamma, beta, 1 / scale, offset], [q(ln(v) * (1 / scale) + 5)], quantType=2)
    both = [ln(v + w), q(ln(v + w) / scale + 5)]
    yield form("LayerNorm", 3, [x, r, gamma, beta, scale, offset], both, quantType=2)
    for kind in [1, 2]:
        yield form("LayerNorm", 1, [x, gamma, beta], per_row(ln(v), kind == 2), quantType=2)
        yield form(
            "RmsNorm", 1, [x, gamma, beta], per_row(rms(v) + b, kind == 2), quantType=2, dynamicQuantType=kind
        )

    yield form("RmsNorm", 1, [x, gamma[None]], [rms(v)])
    yield form("RmsNorm", 1, [x, gamma], [rms(v, 1 + g)], modelType=1)
    yield form("RmsNorm", 1, [x, gamma], [rms(v, None).half().double() * g], precisionMode=1)
    rstd = (v.square().mean((1, 2), keepdim=True) + 0.125).rsqrt()
    yield form("RmsNorm", 1, [x, r[0]], [v * rstd * w[0], rstd.float()], rstd=True)
    yield form("RmsNorm", 2, [x, beta, r, gamma], [rms(v + b + w), v + b + w], hasBias=True)
    yield form("RmsNorm", 3, [x, r, gamma], [rms(v + w)])
    yield form("RmsNorm", 1, [x, gamma, beta, scale, offset], [q((rms(v) + b) / scale + 5)], quantType=2)
    both = [q((rms(v + w) + b) / scale + 5), v + w]
    yield form("RmsNorm", 2, [x, r, gamma, beta, scale, offset], both, quantType=2)
    for second in [v + w, rms(v + w)]:
        yield form(
            "RmsNorm", 3, [x, r, gamma, scale, offset], [q(rms(v + w) / scale + 5), second], quantType=2
        )


def rows(dtype):
    data = source(dtype)
    x = data(3, 4, random.randint(5, 30))
    v = x.double()
    yield Form("Softmax", {"axes": [1]}, [x], [v.softmax(1)])
    yield Form("Softmax", {"axes": [1, 2]}, [x], [v.flatten(1).softmax(1).view_as(v)])
    for kind, reduce in enumerate([torch.amax, torch.amin, torch.sum], start=1):
        yield Form("Reduce", {"reduceType": kind, "axis": [0, 2]}, [x], [reduce(v, (0, 2))])
        yield Form("Reduce", {"reduceType": kind, "axis": [0, 1, 2]}, [x], [reduce(v).view(1)])
    for reverse, y in [(False, v.cumsum(1)), (True, v.flip(1).cumsum(1).flip(1))]:
        yield Form("Cumsum", {"axes": [1], "reverse": reverse}, [x], [y])
        yield Form("Cumsum", {"axes": [1], "reverse": reverse, "exclusive": True}, [x], [y - v])

    ragged = {"headNum": 2, "qSeqLen": [3, 7, 1]}
    xs = [data(2 * s, s) for s in ragged["qSeqLen"]]
    ys = [t.double().softmax(-1).to(dtype) for t in xs]
    grads = [
        torch._softmax_backward_data(*wide(d, y), -1, torch.float64) for d, y in zip(xs, ys, strict=True)
    ]
    x, y, grad = (torch.cat([t.flatten() for t in ts]) for ts in [xs, ys, grads])
    yield Form("FastSoftMax", ragged, [x], [y])
    yield Form("FastSoftMaxGrad", ragged, [y, x], [grad])


def movement(dtype):
    data = source(dtype)
    x, other = data(4, 6, random.randint(5, 20)), data(4, 2, 3)
    yield Form("Concat", {"concatDim": -2}, [x, x[:, :2] * 2], [torch.cat([x, x[:, :2] * 2], 1)])
    yield Form("Split", {"splitDim": 1, "splitNum": 3, "splitSizes": []}, [x], x.chunk(3, 1))
    yield Form("Split", {"splitDim": 0, "splitNum": 2, "splitSizes": [1, 3]}, [x], x.split([1, 3]))
    yield Form("Slice", {"offsets": [1, -4, 2], "size": [2, 3, -1]}, [x], [x[1:3, 2:5, 2:]])
    yield Form("Transpose", {"perm": [2, 0, 1]}, [x], [x.permute(2, 0, 1)])
    view = {"size": [3, 4], "stride": [7, 2], "offset": [5]}
    yield Form("AsStrided", view, [x], [x.as_strided([3, 4], [7, 2], 5)])
    yield Form("Repeat", {"multiples": [2, 1, 3, 2]}, [other], [other.repeat(2, 1, 3, 2)])
    updated = x.clone()
    updated[:, 1:3, 2:5] = other
    window = {"starts": [0, 1, 2], "ends": [4, 3, 5], "strides": [1, 1, 1]}
    yield Form("SetValue", window, [x, other], [updated], written="intensor0")
    for matrices in [x, int8s(5, 40)]:
        crops = {"transdataType": 1, "outCrops": list(matrices.shape[-2:])}
        for logical in [False, True]:
            yield Form("Transdata", {"transdataType": 2}, [matrices], [Nz(matrices, logical)])
            yield Form("Transdata", crops, [Nz(matrices, logical)], [matrices])
    mask = data(2, 1, 5, 5)
    blocks = torch.cat([mask[i, :, :s, :s].repeat(3, 1, 1).flatten() for i, s in enumerate([2, 4])])
    yield Form("GenAttentionMask", {"headNum": 3, "seqLen": [2, 4]}, [mask], [blocks])


def indexing(dtype):
    data = source(dtype)
    x, index = data(3, 4, 5, 2), torch.randint(5, (3, 6))
    yield Form("Gather", {"axis": 2, "batchDims": 0}, [x, index], [x[:, :, index]])
    batched = torch.stack([x[i][:, index[i]] for i in range(3)])
    yield Form("Gather", {"axis": 2, "batchDims": 1}, [x, index.int()], [batched])
    updates, alpha = data(3, 4, 6, 2), torch.tensor([0.75]).to(dtype)
    added = x.double().index_add(2, index[0], updates.double(), alpha=0.75)
    yield Form("IndexAdd", {"indexType": 1, "axis": 2}, [x, index[0].int(), updates, alpha], [added])
    hot = F.one_hot(index, 5).movedim(-1, 1)
    yield Form(
        "Onehot", {"axis": 1, "depth": 5}, [index, ints([1], torch.int64), ints([0], torch.int64)], [hot]
    )
    found = index.nonzero().T
    yield Form("Nonzero", None, [index], [F.pad(found, (0, 18 - found.shape[1])), ints([found.shape[1]])])
    tied = data(3, 12).round()
    values, places = tied.flip(1).sort(dim=1, descending=True, stable=True)
    yield Form("Sort", {"num": [12]}, [tied], [values, (11 - places).int()])
    distinct = torch.randperm(24).view(2, 12).to(dtype)
    yield Form("Sort", {"num": [4]}, [distinct], [distinct.topk(4).values, distinct.topk(4).indices.int()])
    experts = torch.randint(4, (14,))
    order = experts.argsort(stable=True).int()
    routed = [order // 2, experts.bincount(minlength=4).cumsum(0).int(), order]
    yield Form(
        "Gating", {"topkExpertNum": 2, "cumSumNum": 4}, [experts.int(), torch.arange(14).int()], routed
    )
    lengths, ids, tokens = ints([[2], [6], [3]]), index + 1, data(11, 4)
    offsets = ints([[0] * 2 + [4] * 9 + [0] * 7])
    yield Form("Pad", None, [tokens, offsets[:, :11], lengths, ids], [tokens[[1, 7, 10]]])
    packed = F.pad(ids[torch.arange(6) < lengths], (0, 7))[None]
    inputs = [ids, ints([[4], [4], [7]]), ints([[11]], torch.int64), lengths]
    yield Form("Unpad", None, inputs, [packed, ints([[0], [4], [4]]), offsets])


def collectives(dtype):
    data = source(dtype)
    xs, ws, residual = data(3, 6, 20), data(3, 8, 20), data(6, 8)
    group = {"rank": 0, "rankSize": 3, "rankRoot": 0}

    def form(name, parameters, outputs, *operands):
        inputs = list(zip(*operands, strict=True))
        return Form(name, group | parameters, inputs[0], outputs, peers=inputs[1:])

    yield form("AllGather", {}, [xs], xs)
    yield form("Broadcast", {"rankRoot": 2}, [xs[2]], xs)
    for name, reduce in [("sum", torch.sum), ("prod", torch.prod), ("max", torch.amax), ("min", torch.amin)]:
        yield form("AllReduce", {"allReduceType": name}, [reduce(xs.double(), 0)], xs)
    products, joined = xs.double() @ ws.double().mT, xs.flatten(0, 1)
    yield form("LinearParallel", {"hasResidual": True}, [products.sum(0) + residual], xs, ws, [residual] * 3)
    yield form("LinearParallel", {"type": 1, "transWeight": False}, [products.sum(0)[:2]], xs, ws.mT)
    gathered = [joined.double() @ ws[0].double().T, joined]
    yield form("LinearParallel", {"type": 2, "keepIntermediate": True}, gathered, xs, ws)
    yield form("LinearParallel", {"type": 3}, [products[0]], xs, ws)


FAMILIES = [linear, activations, elementwise, norms, rows, movement, indexing, collectives]
