"""A call, and random shapes and data to make calls from."""

import random
from dataclasses import dataclass, field

import torch
from msprobe_dump import function_of
from torch import rand, randn


@dataclass
class Call:
    api: str
    args: tuple
    kwargs: dict = field(default_factory=dict)

    def mapped(self, change):
        def each(value):
            if isinstance(value, list | tuple):
                return type(value)(each(item) for item in value)
            return change(value) if torch.is_tensor(value) else value

        return Call(self.api, each(self.args), {key: each(value) for key, value in self.kwargs.items()})

    def tensors(self):
        found = []
        self.mapped(found.append)
        return found

    def runs(self):
        """PyTorch lacks some kernels for 16-bit floats."""
        try:
            self.run()
        except NotImplementedError:
            return False
        return True

    def to(self, dtype):
        return self.mapped(lambda t: t.to(dtype) if t.is_floating_point() else t)

    def run(self):
        copy = self.mapped(torch.clone)
        return function_of(self.api)(*copy.args, **copy.kwargs)


def call(api, *args, **kwargs):
    return Call(api, args, kwargs)


def size(most=9, least=1):
    return random.randint(least, most)


def shape(rank=None, least=1):
    return [size(7, least) for _ in range(size(4) if rank is None else rank)]


def data(*extents):
    """Random values, whose axes lie in memory in a random order."""
    order = random.sample(range(len(extents)), len(extents))
    values = randn([extents[axis] for axis in order]) * random.choice([0.3, 1, 3])
    return values.permute([order.index(axis) for axis in range(len(extents))])


def positive(*extents):
    return rand(extents) * 4 + 0.25


def broadcastable(extents):
    return [random.choice([1, n]) for n in extents[random.randrange(len(extents) + 1) :]]


def maybe(value):
    return random.choice([value, None])


def axis_of(x):
    return random.randrange(-x.dim(), x.dim())
