"""Finds the advice for a call as the dispatcher sees it."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from ..advice import FP32, LISTS, NOT_ASSESSED, Advice, Rule
from .origins import Origin
from .schemas import Schema
from .selection import Selection


class _Kind:
    """The rules for one operator in one direction."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.has_run = False
        # Other dumps name functions, which reach the dispatcher under names of its own.
        self._names = {name for rule in rules for name in rule.names if "::" in name}
        self._selection = Selection(rules[0].op, None)

    def covers(self, schema: Schema, origin: Origin, arguments: dict[str, Any]) -> bool:
        if origin.backward != self.rules[0].backward:
            return False
        return schema.op in self._names if self._names else self._selection.admits(schema, origin, arguments)


class Plan:
    def __init__(self, advice: Advice) -> None:
        rules: dict[tuple[str, bool], list[Rule]] = {}
        for rule in advice.rules:
            rules.setdefault((rule.op.lower(), rule.backward), []).append(rule)
        self._kinds = [_Kind(each) for each in rules.values()]
        self._seen: set[str] = set()

    def precision(self, schema: Schema, origin: Origin, arguments: dict[str, Any]) -> str:
        """The most cautious of the rules that apply. Those that name the module overrule their kind's."""
        found = []
        for kind in self._kinds:
            if not kind.covers(schema, origin, arguments):
                continue
            kind.has_run = True
            named = []
            for rule in kind.rules:
                if paths := [m for m in rule.modules if m == origin.module or fnmatchcase(origin.module, m)]:
                    self._seen.update(paths)
                    named.append(rule)
            found += named or [rule for rule in kind.rules if not rule.modules]
        return max((rule.precision for rule in found), key=LISTS.index, default=NOT_ASSESSED)

    def problems(self) -> list[str]:
        """What was to stay in fp32, and may have been lowered under another name."""
        kept = [(kind, rule) for kind in self._kinds for rule in kind.rules if rule.precision == FP32]
        typed = sorted({rule.op for kind, rule in kept if not kind.has_run and not rule.names})
        problems = [f"the advice keeps '{op}' in fp32, but no call has that name" for op in typed]
        if unseen := {module for kind, rule in kept if kind.has_run for module in rule.modules} - self._seen:
            problems.append(
                f"the advice keeps {len(unseen)} modules in fp32 that did not run, such as '{min(unseen)}'. "
                "If they have other paths here, pass the model as it was captured"
            )
        return problems
