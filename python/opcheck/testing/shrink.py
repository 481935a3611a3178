"""Makes a failing case as small and as plain as it can be while it still fails."""

from __future__ import annotations

from dataclasses import fields, replace

from .cases import Case
from .runs import Outcome, Runner


class _Shrinker:
    def __init__(self, runner: Runner, failed: Outcome) -> None:
        assert failed.finding is not None
        self._runner, self._severity = runner, failed.finding.severity
        self.smallest = failed

    def _try(self, case: Case) -> Outcome:
        outcome = self._runner.run(case)
        if outcome.finding is not None and outcome.finding.severity >= self._severity:
            self.smallest = outcome
        return outcome

    def _fails_at(self, extent: int, size: int) -> bool:
        example, before = self._runner.example, self.smallest
        for case in example.with_size(before.case, extent, size):
            if example.elements(case) < example.elements(before.case) and self._try(case).state != "invalid":
                break
        return self.smallest is not before

    def _shorten(self, extent: int) -> None:
        """A failure at one size says little of the next, so the usual sizes come before any bisection."""
        passing = 0
        for size in sorted([extent, *self._runner.example.sizes(extent)]):
            if size >= self._size(extent) or self._fails_at(extent, size):
                break
            passing = size
        while self._size(extent) - passing > 1 and not self._runner.is_device_lost:
            middle = (passing + self._size(extent)) // 2
            if not self._fails_at(extent, middle):
                passing = middle

    def _size(self, extent: int) -> int:
        return self.smallest.case.extents.get(extent, extent)

    def run(self) -> Outcome:
        for change in fields(Case):
            plainer = replace(self.smallest.case, **{change.name: getattr(Case(), change.name)})
            if change.name != "extents" and plainer != self.smallest.case:
                self._try(plainer)
        before = None
        while self.smallest is not before:
            before = self.smallest
            for extent in self._runner.example.extents:
                self._shorten(extent)
        return self.smallest


def shrink(runner: Runner, failed: Outcome) -> Outcome:
    return _Shrinker(runner, failed).run()
