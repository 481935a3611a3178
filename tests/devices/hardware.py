"""What accelerators compute, written apart from opcheck's own model, and dumps to hold the results."""

import torch

from opcheck.arrays import DTYPES, Array
from opcheck.dump import DumpWriter

NAMES = {getattr(torch, each.torch): name for name, each in DTYPES.items() if hasattr(torch, each.torch)}
H100 = {"device": "cuda", "device_name": "NVIDIA H100 80GB HBM3"}
A100 = {"device": "cuda", "device_name": "NVIDIA A100-SXM4-80GB"}
V100 = {"device": "cuda", "device_name": "Tesla V100-SXM2-32GB"}
RTX4090 = {"device": "cuda", "device_name": "NVIDIA GeForce RTX 4090"}
ASCEND = {"device": "npu", "device_name": "Ascend910B3"}


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def power(x):
    """The largest power of two that is at most |x|, and 0 for 0."""
    return torch.where(x == 0, 0, torch.ldexp(torch.ones_like(x), torch.frexp(x).exponent - 1))


def with_bits(x, bits, way="nearest-even"):
    x = x.double()
    step = power(x).clamp(min=2.0**-126) * 2.0**-bits
    ways = {
        "nearest-even": torch.round,
        "nearest-away": lambda y: torch.trunc(y + y.sign() / 2),
        "toward-zero": torch.trunc,
    }
    return ways[way](x / step) * step


def tensor_core(a, b, products, bits, *, promotion=None, least=2.0**-126, result_bits=None):
    """a @ b: each step truncates its products and the sum to one grid, and then its result."""
    a, b = a.double(), b.double()
    total = torch.zeros(a.shape[0], b.shape[1], dtype=torch.float64)
    moved = total.float()
    powers = [torch.where(x == 0, 0, power(x).clamp(min=least)) for x in (a, b)]
    for first in range(0, a.shape[1], products):
        if promotion and first % promotion == 0:
            moved, total = moved + total.float(), total * 0
        k = slice(first, first + products)
        largest = (powers[0][:, k, None] * powers[1][None, k]).amax(1).maximum(power(total))
        grid = largest.clamp(min=2.0**-200) * 2.0**-bits
        steps = (a[:, k, None] * b[None, k] / grid[:, None]).trunc().sum(1) + (total / grid).trunc()
        total = with_bits(steps * grid, result_bits or min(bits, 23), "toward-zero")
    return moved + total.float()


def split_k(a, b, parts, stored, start=0):
    """`parts` has the positions of each part's terms."""
    total = start
    for terms in parts:
        part = a[:, terms].double() @ b[terms].double()
        total = total + (part if stored == "running sum" else part.to(a.dtype).double())
        total = total if stored == "parts" else total.to(a.dtype).double()
    return total


def convolution(x, w, multiply):
    """With a padding of 1, as one matrix product whose terms are in channels-last order."""
    columns = (
        torch.nn.functional.unfold(x, 3, padding=1)[0].unflatten(0, (-1, 9)).transpose(0, 1).flatten(0, 1)
    )
    return multiply(w.flatten(2).transpose(1, 2).flatten(1), columns).float().reshape(1, -1, *x.shape[2:])


def array(tensor):
    name = NAMES[tensor.dtype]
    return Array(name, tensor.detach().contiguous().view(getattr(torch, DTYPES[name].storage)).numpy())


def write(folder, environment, calls):
    """`calls` has, for each id, the operator, its inputs, its output and perhaps its attributes."""
    with DumpWriter(folder, environment) as writer:
        for name, (op, inputs, output, *attributes) in calls.items():
            outputs = output if isinstance(output, tuple) else (output,)
            writer.call(
                id=name,
                op=op.removesuffix("_backward"),
                direction="backward" if op.endswith("_backward") else "forward",
                attributes=attributes[0] if attributes else {},
                inputs={key: writer.tensor(array(value)) for key, value in inputs.items()},
                outputs=[writer.tensor(array(each)) for each in outputs],
            )
    return folder


def spoiled(output, by):
    """One element is off by this share of the typical magnitude."""
    copy = output.clone()
    copy.view(-1)[copy.numel() // 3] += by * output.float().square().mean().sqrt()
    return copy
