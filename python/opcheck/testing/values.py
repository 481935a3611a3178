"""The values of a case: the example's at another size, or hard ones. They are tensors on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch

BEYOND_EXP = 100.0  # exp overflows fp32 from 88.7


def is_data(example: torch.Tensor) -> bool:
    """Whether any other numbers may stand in its place, unlike those of a mask or an index."""
    if not example.is_floating_point() or example.numel() < 2:
        return False
    wide = example.double()
    return bool(wide.abs().max() < 1e4) and len(wide.unique()) > min(2, example.numel() - 1)


def _grown(values: torch.Tensor, axis: int, extent: int, is_free: bool, seed: int) -> torch.Tensor:
    """With more slices along an axis. They are copies of its own, or else made of numbers like its own."""
    generator = torch.Generator().manual_seed(seed)
    added = values.index_select(
        axis, torch.randint(values.shape[axis], (extent - values.shape[axis],), generator=generator)
    )
    if is_free:
        pool = values.flatten()
        drawn = pool[torch.randint(len(pool), added.shape, generator=generator)]
        added = (drawn * (1 - torch.rand(added.shape, generator=generator) / 16)).clamp(
            pool.min(), pool.max()
        )
    return torch.cat([values, added], axis)


def _within_range(indices: torch.Tensor, extents: Mapping[int, int]) -> torch.Tensor:
    """Integers that fit an axis may be its indices or its lengths, so they must fit it once it has shrunk."""
    highest = int(indices.max())
    for old, new in extents.items():
        if new < old and highest <= old:
            indices = indices.clamp(max=new if highest == old else new - 1)
    return indices


def resized(example: torch.Tensor, extents: Mapping[int, int], seed: int) -> torch.Tensor:
    """`extents` maps the example's to the new ones. The example's elements keep their places."""
    if example.numel() == 0 or not extents:
        return example.new_empty([extents.get(n, n) for n in example.shape]) if extents else example
    values, is_free = example.double() if example.is_floating_point() else example, is_data(example)
    for axis, old in enumerate(example.shape):
        if extents.get(old, old) > old:
            values = _grown(values, axis, extents[old], is_free, seed + axis)
    values = values[tuple(slice(extents.get(old, old)) for old in example.shape)]
    if example.dtype in (torch.int64, torch.int32):
        values = _within_range(values, extents)
        if example.dim() == 1 and len(example) > 2 and bool((example.diff() >= 0).all()):
            values = values.sort().values
    return values.to(example.dtype)


def _scaled_to(x: torch.Tensor, largest: float) -> torch.Tensor:
    return x * (largest / x.abs().max().clamp(min=1e-30))


def _with_outlier(x: torch.Tensor, place: int) -> torch.Tensor:
    x = x.clone()
    x[..., place] = BEYOND_EXP * x.abs().max()
    return x


def _with_first_row(x: torch.Tensor, value: float) -> torch.Tensor:
    x = x.clone()
    x[(0,) * max(x.dim() - 1, 1)] = value
    return x


# Each takes and gives fp64. None is NaN or infinite, which sound kernels treat in many ways.
HARD_VALUES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "has large values": lambda x: _scaled_to(x, 3 * BEYOND_EXP),
    "has small values": lambda x: _scaled_to(x, 2e-3),
    "lies far above zero": lambda x: _scaled_to(x, 3) + 2 * BEYOND_EXP,
    "lies far below zero": lambda x: _scaled_to(x, 3) - 2 * BEYOND_EXP,
    "has an outlier at the start of each row": lambda x: _with_outlier(x, 0),
    "has an outlier at the end of each row": lambda x: _with_outlier(x, -1),
    "rises along each row": lambda x: x.sort(-1).values,
    "has a row of zeros": lambda x: _with_first_row(x, 0),
    "has a row of equal values": lambda x: _with_first_row(x, float(x.max())),
}


def hardened(values: torch.Tensor, kind: str) -> torch.Tensor:
    wide = values.double()
    hard = HARD_VALUES[kind](wide)
    if values.numel() >= 8 and bool(wide.min() >= 0):  # As a variance or a scale must stay
        hard = hard.abs()
    limit = torch.finfo(values.dtype).max
    return hard.clamp(-limit, limit).to(values.dtype)


def among_larger_rows(values: torch.Tensor) -> torch.Tensor:
    """The first row stays, and the others are reversed and made larger."""
    limit = torch.finfo(values.dtype).max
    others = (30 * values[1:].double().flip(-1)).clamp(-limit, limit)
    return torch.cat([values[:1].double(), others]).to(values.dtype)
