"""opcheck.check_kernel: which cases it runs, and in what order."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo
from torch.utils._pytree import tree_flatten, tree_map

from ..checking.calls import as_list
from ..checking.engine import engine
from ..checking.frameworks import is_array
from ..checking.traced import as_tensor
from ..options import Words, words
from ..pytorch.tracing import name_of, named_tensors, parameter_names
from .cases import Case, Example
from .memory import LAYOUTS, REPEATED, bits
from .report import KernelReport
from .runs import Outcome, Runner
from .shrink import shrink
from .values import HARD_VALUES

TESTS = ("gradients", "sizes", "values", "repeatability", "batch", "strides")
MIXED_SIZES = 6  # Cases in which every axis changes
MANY_TILES = (129, 1025)  # Sizes that end just after the edge of a tile
REPEATS = 3
ROWS_ALONE = 8
BATCH_SIZES = (2, 3, 17, 64, 129)
NONDETERMINISM, BATCH_DEPENDENCE = "nondeterminism", "batch-dependence"


def _same_bits(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    return a is b if a is None or b is None else torch.equal(bits(a), bits(b))


class _Stop(Exception):
    """A case failed, and the rest would only repeat that."""


class _Tester:
    def __init__(self, runner: Runner, report: KernelReport, bitwise: bool) -> None:
        self._runner, self._example, self._report, self._bitwise = runner, runner.example, report, bitwise
        self._counts: Counter[str] = Counter()  # Of the test that is running
        self._worst: Outcome | None = None
        self._largest = Case()
        self._with_many_tiles: dict[int, Case] = {}
        self._first = runner.run(Case(), strictly=True)

    def run(self, left_out: Collection[str]) -> None:
        tests = (self._gradients, self._sizes, self._values, self._repeatability, self._batch, self._strides)
        with contextlib.suppress(_Stop):
            self._report.counts["example"] = self._counts
            self._report.notes += self._first.notes
            self._count(self._first)
            for name, test in zip(TESTS, tests):
                if name not in left_out:
                    self._counts = self._report.counts[name] = Counter()
                    test()
        if self._worst is None or (found := self._worst.finding) is None:
            return
        self._report.first = self._report.smallest = found
        can_repeat = not self._runner.is_device_lost and found.cause not in (NONDETERMINISM, BATCH_DEPENDENCE)
        if found.verdict in ("warn", "fail") and can_repeat:
            self._report.smallest = shrink(self._runner, self._worst).finding

    def _count(self, outcome: Outcome) -> Outcome:
        found = outcome.finding
        if outcome.state != "invalid":
            state = found.verdict if found else "pass" if outcome.state == "checked" else outcome.state
            self._counts[state] += 1
        if outcome.state in ("refused", "inconclusive"):
            self._report.reasons[f"{outcome.state}: {outcome.reason}"] += 1
        if found and found.verdict != "warn":
            self._worst = outcome
            raise _Stop
        if found and self._worst is None:
            self._worst = outcome
        return outcome

    def _try(self, case: Case) -> Outcome:
        return self._count(self._runner.run(case))

    def _try_size(self, extent: int, size: int) -> Outcome | None:
        """The first way to have this size that the reference takes, if the kernel takes it too."""
        for case in filter(
            None, map(self._example.within_limit, self._example.with_size(Case(), extent, size))
        ):
            if (outcome := self._try(case)).state != "invalid":
                return outcome if outcome.state == "checked" else None
        return None

    def _gradients(self) -> None:
        """Every case checks the gradients. These are the cases that concern only them."""
        if not self._runner.wrt:
            self._report.notes.append(
                "no gradient was checked. If the kernel has one, give its inputs requires_grad"
            )
            return
        self._try(Case(inference=True))
        self._try(Case(interleaved=True))
        for name in sorted(self._first.inputs.keys() - self._example.tensors.keys()):
            for case in self._layouts(name):
                self._try(case)

    def _sizes(self) -> None:
        taken: dict[int, list[int]] = {extent: [extent] for extent in self._example.extents}
        for extent, sizes in taken.items():
            for size in self._example.sizes(extent):
                if outcome := self._try_size(extent, size):
                    self._largest = max(self._largest, outcome.case, key=self._example.elements)
                    sizes += [size] * (outcome.case.extents == {extent: size} and size <= MANY_TILES[0])
                    if size in MANY_TILES and (extent != self._example.batch or len(taken) == 1):
                        self._with_many_tiles[extent] = outcome.case
        chooser = random.Random(self._example.seed)
        for _ in range(MIXED_SIZES * (len(taken) > 1)):
            mixed = Case().with_extents({extent: chooser.choice(sizes) for extent, sizes in taken.items()})
            if case := self._example.within_limit(mixed):
                self._try(case)
        if not (self._counts["pass"] or self._counts["warn"]):
            self._report.notes.append("no other size than the example's could be checked")

    def _values(self) -> None:
        for name in self._example.data:
            for kind in HARD_VALUES:
                self._try(Case(values=(name, kind)))
        # A fault in what one tile carries to the next, or in the padding of the last, needs several tiles.
        for case in self._with_many_tiles.values():
            for name in self._example.data[:1]:
                for kind in HARD_VALUES:
                    self._try(replace(case, values=(name, kind)))

    def _layouts(self, name: str) -> Iterator[Case]:
        is_written = name in self._first.written
        for kind, (least_rank, _) in LAYOUTS.items():
            if self._first.inputs[name].dim() >= least_rank and not (kind == REPEATED and is_written):
                yield Case(layout=(name, kind))

    def _strides(self) -> None:
        for name in self._example.tensors:
            for case in self._layouts(name):
                self._try(case)

    def _differs(self, outcome: Outcome, cause: str, message: str) -> None:
        """Results that are all within their budgets may still differ, which fails only on request."""
        outcome.finding = self._runner.finding(outcome, cause, message)
        if self._bitwise:
            self._worst = outcome
            raise _Stop
        self._report.notes.append(f"{message}, within the budget, on {outcome.finding.case}")

    def _repeatability(self) -> None:
        for case in [Case(), *[self._largest] * (self._largest != Case())]:
            first, *others = (self._try(case) for _ in range(REPEATS))
            for other in others:
                pairs = zip([*first.outputs, *first.gradients], [*other.outputs, *other.gradients])
                if not all(_same_bits(*pair) for pair in pairs):
                    self._report.repeatable = False
                    return self._differs(
                        other, NONDETERMINISM, "two runs on the same inputs give different bits"
                    )
        self._report.repeatable = True

    def _rows(self, outcome: Outcome, of_reference: bool = False) -> dict[int, torch.Tensor]:
        """By its number, each output that has a row for each row of the batch."""
        outputs = outcome.outputs
        if of_reference and outcome.reference is not None:
            with torch.no_grad():
                outputs = outcome.reference.run(outcome.inputs)
        size = outcome.case.extents.get(self._example.batch or 0, self._example.batch)
        return {number: each for number, each in enumerate(outputs) if each.shape[:1] == (size,)}

    def _other_batches(self, batch: int) -> Iterator[Case]:
        yield from (Case({batch: 1}, first_row=row) for row in range(min(batch, ROWS_ALONE)))
        yield Case(first_row=1)
        for size in BATCH_SIZES:
            if size != batch and self._example.within_limit(case := Case({batch: size})) == case:
                yield case

    def _batch(self) -> None:
        """Only the outputs whose rows are independent in the reference are compared."""
        if (batch := self._example.batch) is None:
            return
        crowded = self._try(Case(larger_neighbours=True))
        own, beside_others = (
            self._rows(self._first, of_reference=True),
            self._rows(crowded, of_reference=True),
        )
        independent = {n for n, rows in beside_others.items() if _same_bits(own[n][0], rows[0])}
        if not independent:
            return
        for outcome in itertools.chain([crowded], map(self._try, self._other_batches(batch))):
            expected = self._rows(outcome, of_reference=True)
            for number, got in self._rows(outcome).items():
                count = 1 if outcome is crowded else min(batch, len(got))
                same = [(outcome.case.first_row + row) % batch for row in range(count)]
                if number in independent and _is_close(own[number][same], expected[number][:count]):
                    self._report.batch_invariant = _same_bits(self._first.outputs[number][same], got[:count])
                    if not self._report.batch_invariant:
                        message = "a row's result has other bits than in the example's batch"
                        return self._differs(outcome, BATCH_DEPENDENCE, message)


def _is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether a reference gave the same rows, though its own kernels may depend on the batch."""
    if a.shape != b.shape or not a.is_floating_point() or a.numel() == 0:
        return _same_bits(a, b)
    limit = 16 * torch.finfo(a.dtype).eps * float(a.double().nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(a.double(), b.double(), rtol=0, atol=limit)


def check_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Any,
    *,
    fixed: Collection[int] = (),
    skip: Words = None,
    bitwise: bool = False,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> KernelReport:
    """Tests a kernel on cases that are made from example inputs. docs/python.md describes them.

    Both functions are called with `inputs` and `keywords`. `fixed` lists the extents that must not change,
    and `skip` the tests to leave out. With `bitwise`, a result must also be the same in every run and batch.
    """
    engine()
    if not callable(kernel) or not callable(reference):
        raise TypeError(
            "the kernel and its reference must both be functions, such as torch.nn.functional.gelu"
        )
    left_out = words(skip)
    if unknown := [name for name in left_out if name not in TESTS]:
        raise ValueError(f"'{unknown[0]}' is not a test. The tests are {', '.join(TESTS)}")
    arguments = (as_list(inputs, "inputs"), keywords)
    args, kwargs = tree_map(lambda x: as_tensor(x, "an input") if is_array(x) else x, arguments)
    tensors = named_tensors([*zip(parameter_names(reference, len(args)), args), *kwargs.items()])
    if not tensors:
        raise ValueError("`inputs` holds no array. Pass the arguments of one call of the kernel")
    if stray := set(fixed) - {extent for each in tensors.values() for extent in each.shape}:
        raise ValueError(
            f"`fixed` lists {stray.pop()}, which is no extent of an input. List extents, not axes"
        )
    # An argument such as normalized_shape would have to change with its axis.
    stated = [item for item in tree_flatten(arguments)[0] if type(item) is int]
    runner = Runner(kernel, reference, arguments, Example(tensors, [*fixed, *stated], seed), options)
    report = KernelReport(name_of(kernel))
    # Beyond its limit on shapes, torch.compile would silently run the function uncompiled.
    with torch._dynamo.config.patch(cache_size_limit=256):
        runner.wrt = [] if "gradients" in left_out else runner.differentiable_inputs()
        _Tester(runner, report, bitwise).run(left_out)
    return report
