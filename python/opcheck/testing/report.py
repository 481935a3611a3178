"""What testing a kernel found."""

from __future__ import annotations

import html
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..checking.results import BY_SEVERITY, Result


@dataclass(repr=False)
class Finding:
    """A case that did not pass. `kernel(*inputs, **keywords)` repeats it."""

    verdict: str
    cause: str | None
    message: str
    case: str  # Its inputs, and how it differs from the example
    subject: str  # The output or gradient that is wrong, if there are several
    inputs: list[Any]
    keywords: dict[str, Any]
    grad_outputs: list[Any]
    result: Result | None  # None for a fault that is not in the values, such as a write out of bounds

    @property
    def severity(self) -> int:
        return BY_SEVERITY.index(self.verdict)

    def __str__(self) -> str:
        details = (
            str(self.result).splitlines()[1:]
            if self.result is not None
            else [f"    {self.cause}  {self.message}"]
        )
        return "\n".join([self.case, *[f"    in {self.subject}"] * bool(self.subject), *details])

    def __repr__(self) -> str:
        return f"<{self.verdict} on {self.case}>"


@dataclass(repr=False)
class KernelReport:
    """It is true only if its verdict is `pass`."""

    name: str
    first: Finding | None = None  # The first of the worst verdict
    smallest: Finding | None = None  # That one, made as small and as plain as it can be
    counts: dict[str, Counter[str]] = field(default_factory=dict)  # By test, and by the state of the case
    reasons: Counter[str] = field(default_factory=Counter)  # Of the cases that were refused or inconclusive
    repeatable: bool | None = None  # Bit for bit. None where it was not tested
    batch_invariant: bool | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return self.first.verdict if self.first else "pass"

    @property
    def _explained(self) -> Finding | None:
        """A small case often has too few elements to show the cause."""
        return self.first if self.first and (self.first.cause or not self.smallest) else self.smallest

    @property
    def cause(self) -> str | None:
        return self._explained.cause if self._explained else None

    @property
    def message(self) -> str | None:
        return self._explained.message if self._explained else None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def assert_sound(self) -> None:
        """Raises AssertionError, with the whole report, unless the verdict is `pass`."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        lines = [f"{self.verdict}  {self.name}"]
        if self.smallest:
            lines.append(f"  smallest case: {self.smallest}")
        if self.first and self.first is not self.smallest:
            lines.append(f"  first case: {self.first}")
        for test, counts in self.counts.items():
            lines.append(
                f"  {test:<15}" + (", ".join(f"{n} {state}" for state, n in counts.items()) or "no case")
            )
        lines += [f"  {count} {reason}" for reason, count in self.reasons.most_common(5)]
        return "\n".join([*lines, *(f"  Note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        where = f" on {self.smallest.case}: {self.cause or self.message}" if self.smallest else ""
        return f"<{self.verdict} {self.name}{where}>"

    def _repr_html_(self) -> str:
        plots = self.first.result.plots_html() if self.first and self.first.result is not None else ""
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>{plots}'
