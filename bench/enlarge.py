"""Makes a large call out of one of the tests' small ones, by finding out which axes can grow together."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch

Call = Any  # As tests/pytorch/draw.py defines it
Axes = frozenset[tuple[int, int]]  # Each is a tensor's number among the arguments, and an axis of it


def results_of(call: Call) -> list[torch.Tensor]:
    """Empty if PyTorch refuses the call."""
    try:
        result = call.run()
    except (RuntimeError, ValueError, IndexError):
        return []
    return [result] if isinstance(result, torch.Tensor) else list(result)


def elements_of(call: Call, results: list[torch.Tensor]) -> int:
    return sum(tensor.numel() for tensor in call.tensors() + results)


def resampled(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Draws from the same values, so that they stay in the operator's domain. Only whole numbers repeat."""
    if list(tensor.shape) == shape:
        return tensor
    values = tensor.flatten()[torch.randint(tensor.numel(), shape)]
    if values.is_floating_point() and not torch.equal(tensor, tensor.round()):
        values *= 1 - torch.rand(shape) / 64
    return values


def stretched(call: Call, axes: Axes, factor: int) -> Call:
    numbers = itertools.count()

    def stretch(tensor: torch.Tensor) -> torch.Tensor:
        number = next(numbers)
        return resampled(
            tensor, [n * factor if (number, i) in axes else n for i, n in enumerate(tensor.shape)]
        )

    larger = call.mapped(stretch)
    if "_norm" in str(call.api) and isinstance([*call.args, None][1], list):  # It repeats the last extents
        first, span, *rest = larger.args
        larger.args = (first, list(first.shape[-len(span) :]), *rest)
    return larger


def growing_axes(call: Call) -> Iterator[Axes]:
    """For each axis, the fewest others of its extent that have to grow with it."""
    tensors = call.tensors()
    every = [(number, i) for number, tensor in enumerate(tensors) for i in range(tensor.dim())]
    if "conv" in str(call.api):  # A kernel keeps its size
        every = [(number, i) for number, i in every if number != 1 or i < 2]
    grown: set[tuple[int, int]] = set()
    for number, i in every:
        if (number, i) in grown or tensors[number].shape[i] < 2:
            continue
        alike = [(n, j) for n, j in every if n != number and tensors[n].shape[j] == tensors[number].shape[i]]
        choices = (itertools.combinations(alike, count) for count in range(min(len(alike), 4) + 1))
        for others in itertools.islice(itertools.chain.from_iterable(choices), 200):
            axes = frozenset([(number, i), *others])
            if results_of(stretched(call, axes, 2)):
                grown |= axes
                yield axes
                break


def with_spread_indices(call: Call) -> Call:
    """Lets indices reach as far as they may."""
    if not any(tensor.dtype == torch.int64 for tensor in call.tensors()):
        return call
    for end in sorted({n for t in call.tensors() if t.is_floating_point() for n in t.shape}, reverse=True):
        spread = call.mapped(lambda t, end=end: torch.randint(end, t.shape) if t.dtype == torch.int64 else t)
        if "repeat" not in str(call.api) and results_of(spread):
            return spread
    return call


def enlarged(call: Call, elements: int) -> tuple[Call, Call] | None:
    """One call with about this many elements in its operands and results, and one with ten times as many."""
    if re.search("_weight_norm|_batch_norm", str(call.api)):  # PyTorch crashes if shapes do not fit
        return None
    groups = list(growing_axes(call))
    size = 0
    while groups and size < elements:
        axes = groups.pop(0)
        larger = stretched(call, axes, 2)
        if results := results_of(larger):
            call, size = larger, elements_of(larger, results)
            groups.append(axes)
    if not groups:
        return None
    tenfold, grown = call, size
    for axes, factor in zip(groups * 40, [5] + [2] * 39, strict=False):
        larger = stretched(tenfold, axes, factor)
        if grown < 8 * size and (results := results_of(larger)):
            tenfold, grown = larger, elements_of(larger, results)
        if grown >= 8 * size:
            return with_spread_indices(call), with_spread_indices(tenfold)
    return None
