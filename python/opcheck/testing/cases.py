"""The cases that a kernel is run on, each a small change to the example."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch

from ..pytorch.tensors import dtype_name
from .memory import LAYOUTS, Padded, dense_strides
from .values import among_larger_rows, hardened, is_data, resized

TILE_WIDTHS = (8, 16, 32, 64, 128, 256)
SIZES = (1, 2, 3, 5, *(width + more for width in TILE_WIDTHS for more in (-1, 0, 1)))
ROW_LENGTHS = (511, 513, 1023, 1024, 1025, 2049, 4097, 8193)  # Kernels take rows in far wider blocks
MOST_ELEMENTS = 1 << 19  # In the inputs of a case, unless the example has more


@dataclass(frozen=True)
class Case:
    extents: Mapping[int, int] = field(default_factory=dict)  # From the example's to this case's
    values: tuple[str, str] | None = None  # An input, and one of HARD_VALUES
    layout: tuple[str, str] | None = None  # An input or an upstream gradient, and one of LAYOUTS
    larger_neighbours: bool = False  # In all the rows of the batch but the first
    first_row: int = 0  # The example's row with which the batch starts. Those before it come last
    inference: bool = False  # No input requires a gradient
    interleaved: bool = False  # The kernel runs on other values between its forward and its backward pass

    def with_extents(self, extents: Mapping[int, int]) -> Case:
        return replace(
            self, extents={old: new for old, new in {**self.extents, **extents}.items() if old != new}
        )

    def remarks(self) -> list[str]:
        return [
            *(" ".join(change) for change in (self.values, self.layout) if change),
            *["the rows after the first have large values"] * self.larger_neighbours,
            *[f"the batch starts with row {self.first_row} of the example"] * bool(self.first_row),
            *["no input requires a gradient"] * self.inference,
            *["the kernel is called again before the backward pass"] * self.interleaved,
        ]


def outline(name: str, tensor: torch.Tensor) -> str:
    strides = "" if tensor.is_contiguous() else f" with strides {list(tensor.stride())}"
    return f"{name} {dtype_name(tensor.dtype)} {list(tensor.shape)}{strides}"


class Example:
    """The example's tensors. Axes of the same extent are taken to be the same axis, and change together."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], fixed: Collection[int], seed: int) -> None:
        self.tensors = dict(tensors)
        self._values = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
        self.seed = seed
        self.data = [name for name, values in self._values.items() if is_data(values)]
        every = dict.fromkeys(extent for tensor in tensors.values() for extent in tensor.shape)
        self.extents = [extent for extent in every if extent > 1 and extent not in fixed]
        batched = [tensor.shape[0] for tensor in tensors.values() if tensor.dim() > 0]
        self.batch = batched[0] if batched and batched[0] in self.extents else None
        self.extents.sort(key=lambda extent: extent == self.batch)  # Most faults lie along the other axes

    def elements(self, case: Case) -> int:
        return sum(math.prod(case.extents.get(n, n) for n in each.shape) for each in self.tensors.values())

    def values(self, case: Case) -> dict[str, torch.Tensor]:
        made = {}
        for number, (name, example) in enumerate(self._values.items()):
            if case.first_row and example.shape[:1] == (self.batch,):
                example = torch.cat([example[case.first_row :], example[: case.first_row]])
            values = resized(example, case.extents, self.seed + 100 * number)
            if case.values and case.values[0] == name:
                values = hardened(values, case.values[1])
            if case.larger_neighbours and name in self.data and example.shape[:1] == (self.batch,):
                values = among_larger_rows(values)
            made[name] = values
        return made

    def placed(self, name: str, values: torch.Tensor, case: Case, device: torch.device) -> Padded:
        """With the order of the axes in memory that the example has, unless the case changes it."""
        example = self.tensors.get(name, values)
        order = list(reversed(range(values.dim())))
        if not example.is_contiguous():
            order.sort(key=lambda axis: example.stride(axis) or math.inf)
        if case.layout and case.layout[0] == name:
            strides, offset = LAYOUTS[case.layout[1]][1](values.shape, order)
        else:
            strides = (
                example.stride() if example.shape == values.shape else dense_strides(values.shape, order)
            )
            offset = 0
        return Padded.holding(values.to(device), strides, offset)

    def sizes(self, extent: int) -> list[int]:
        """What to try in place of one of the example's extents, from the smallest."""
        is_row = any(each.shape[-1:] == (extent,) for each in self.tensors.values())
        near = (extent - 1, extent + 1, 2 * extent, 2 * extent + 1)
        return sorted({*SIZES, *near, *(ROW_LENGTHS if is_row else ())} - {extent})

    def with_size(self, case: Case, extent: int, size: int) -> Iterator[Case]:
        """Ways to give an axis this size. Others may be its multiples or its parts, and have to follow it."""
        yield case.with_extents({extent: size})
        related = {
            other: other * size // extent
            for other in self.extents
            if other != extent and max(other, extent) % min(other, extent) == 0 and other * size % extent == 0
        }
        for other, new in related.items():
            yield case.with_extents({extent: size, other: new})
        if len(related) > 1:
            yield case.with_extents({extent: size, **related})

    def within_limit(self, case: Case) -> Case | None:
        """The case, with the axes that it leaves alone made shorter if it is too large."""
        limit = max(MOST_ELEMENTS, self.elements(Case()))
        for other in sorted(set(self.extents) - set(case.extents), reverse=True):
            if self.elements(case) > limit:
                case = case.with_extents({other: min(other, 16)})
        return case if self.elements(case) <= limit else None
