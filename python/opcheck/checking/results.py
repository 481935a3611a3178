"""Results and reports, with the members that they have in JSON."""

from __future__ import annotations

import functools
import html
import json
import os
from typing import Any

from .engine import engine

BY_SEVERITY = ("pass", "skip", "warn", "error", "fail")


def _frame(page: str, height: int, permissions: str = "") -> str:
    """A frame keeps a page's styles from the notebook around it."""
    style = f"width: 100%; height: {height}px; border: 0"
    return f'<iframe sandbox="{permissions}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _with_floats(numbers: dict[str, Any]) -> dict[str, Any]:
    """Strict JSON has strings for the infinities and NaN."""
    return {
        name: _with_floats(value)
        if isinstance(value, dict)
        else float(value)
        if isinstance(value, str)
        else value
        for name, value in numbers.items()
    }


class _Members:
    members: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["members"][name]
        except KeyError:
            raise AttributeError(f"a {type(self).__name__} has no member '{name}'") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.members]


class Result(_Members):
    """The verdict on one call. It is true only if that is `pass`."""

    verdict: str
    cause: str | None
    message: str | None

    def __init__(self, json_text: str, text: str, plots: str) -> None:
        self.members = json.loads(json_text)
        self.members.update(
            {k: _with_floats(self.members[k]) for k in ("metrics", "worst") if self.members[k]}
        )
        self._text, self._plots = text.rstrip(), plots

    @property
    def severity(self) -> int:
        """For sorting results, from a pass to a failure."""
        return BY_SEVERITY.index(self.verdict)

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        why = "".join(f": {part}" for part in (self.cause, self.message) if part)
        return f"<{self.verdict} {self.op}{why}>"

    def plots_html(self) -> str:
        """Empty unless it is a warning or a failure."""
        return _frame(self._plots, 400) if self._plots else ""

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>{self.plots_html()}'


class Report(_Members):
    """The report of a check of a whole dump. It is true only if that check's exit status was 0."""

    def __init__(self, path: str | os.PathLike[str], request: Any = None) -> None:
        """`request` has the options of `opcheck run`, which say what fails the run."""
        self._saved = engine().read_report(path)
        if os.path.isdir(path) or os.fspath(path).endswith(".jsonl"):  # The journals of `opcheck run`
            self.members = json.loads(self._saved.json(request))
        else:
            with open(path, encoding="utf-8") as file:
                self.members = json.load(file)
        del self.members["results"]

    @functools.cached_property
    def results(self) -> list[Result]:
        return [Result(*each) for each in self._saved.results()]

    def __bool__(self) -> bool:
        return bool(self.summary["exit_status"] == 0)

    def __str__(self) -> str:
        return str(self._saved.text()).rstrip()

    def __repr__(self) -> str:
        counts = [f"{self.summary[name]} {name}" for name in reversed(BY_SEVERITY) if self.summary[name]]
        return f"<report of {self.input}: {', '.join(counts)}>"

    def _repr_html_(self) -> str:
        return _frame(self._saved.page(), 720, "allow-scripts")


def load_report(path: str | os.PathLike[str]) -> Report:
    """Reads a report that `opcheck --json` wrote, or the folder of `opcheck run`."""
    return Report(path)
