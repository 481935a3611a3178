"""Finds the nodes of a model as it is written that each part of its optimised form stands for.

ONNX Runtime keeps no such list, but it keeps the names of the values that a rewrite leaves in place. Where a
node is not as it was written, each graph is therefore followed back to the values that the two share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import onnx

from .execution import TRANSFERS, VIEWS
from .model import Model, domain_of, names_read, subgraphs
from .survey import Survey

WIDENED = "InsertedPrecisionFreeCast_"  # Starts the name of an fp16 value that a provider holds in fp32
MOVES = (*VIEWS, "Transpose")

# Two sound runs may differ by this much of a value's largest element: 16 ULP.
ROUNDING = {"fp64": 2.0**-48, "fp32": 2.0**-19, "fp16": 2.0**-6, "bf16": 2.0**-3}


class Rewrite(NamedTuple):
    nodes: list[int]  # Of the optimised model, in order. The last one makes the outputs
    replaced: list[Any]  # Of the written model, in order
    inputs: dict[str, str]  # From each shared value's written name to its name in the optimised model
    outputs: dict[str, str]


def _nodes_behind(survey: Survey, names: Iterable[str], given: Container[str]) -> list[int]:
    """The numbers of the nodes that compute these values from the given ones, shapes and constants."""
    found = {survey.makers[name] for name in names}
    waiting = list(found)
    while waiting:
        for name in names_read(survey.model.nodes[waiting.pop()]):
            number = survey.makers.get(name)
            if number is not None and number not in found and name not in given and name not in survey.shapes:
                found.add(number)
                waiting.append(number)
    return sorted(found)


def _defaults(node: Any, model: Model) -> dict[str, Any] | None:
    """None for a node that ONNX does not define."""
    try:
        schema = onnx.defs.get_schema(node.op_type, model.opsets[domain_of(node)], node.domain)
    except (onnx.defs.SchemaError, KeyError):
        return None
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def changed_attributes(node: Any, written: Iterable[Any], model: Model) -> list[Any]:
    """Those of a node that are neither among `written` nor a default, which ONNX Runtime fills in."""
    before = {**(_defaults(node, model) or {}), **{each.name: each for each in written}}
    value = onnx.helper.get_attribute_value
    return [
        each for each in node.attribute if each.name not in before or value(each) != value(before[each.name])
    ]


class _Matcher:
    def __init__(self, written: Survey, optimized: Survey) -> None:
        self._written, self._optimized = written, optimized
        # The values that mean the same in both, as far as the optimised model has been followed.
        self._shared = {each.name: each.name for each in written.model.graph.input}
        for name in written.model.initializers:
            if name not in written.outlines or written.outlines[name].digest:
                self._shared.pop(name, None)  # An optimiser may change a constant, and keep its name
        self._written_names = dict(self._shared)
        self._readers = defaultdict(list)
        for node in optimized.model.nodes:
            for name in names_read(node):
                self._readers[name].append(node)
        self._results = {each.name for each in optimized.model.graph.output}

    def rewrites(self) -> list[Rewrite]:
        found = []
        for node in self._optimized.model.nodes:
            outputs = {old: name for name in node.output if (old := self._namesake(name))}
            fresh = {old: name for old, name in outputs.items() if old not in self._shared}
            if fresh and not self._is_unchanged(node, fresh):
                rewrite = self._rewrite(fresh)
                if self._has_moved_a_name(rewrite):
                    continue
                found.append(rewrite)
            self._shared.update(fresh)
            self._written_names.update({name: old for old, name in outputs.items()})
            if node.op_type in ("Cast", *TRANSFERS) and node.input[0] in self._written_names:
                source = self._written_names[node.input[0]]
                if node.op_type in TRANSFERS or node.output[0] == WIDENED + source:
                    self._written_names.setdefault(node.output[0], source)
        return found

    def _namesake(self, name: str) -> str | None:
        """The same name among the results of the written nodes, unless it is only a shape or a constant."""
        old = name.removeprefix(WIDENED)
        if old in self._optimized.model.initializers:
            return None
        return old if old in self._written.makers and old not in self._written.shapes else None

    def _is_same_value(self, old: str, name: str) -> bool:
        before, after = self._written.outlines.get(old), self._optimized.outlines.get(name)
        if before and after and before.digest:
            return before.digest == after.digest or self._written_names.get(name) == old
        return self._written_names.get(name) == old or (old == name and before is None and after is None)

    def _is_unchanged(self, node: Any, outputs: dict[str, str]) -> bool:
        makers = {self._written.makers[old] for old in outputs}
        old = self._written.model.nodes[min(makers)]
        if len(makers) > 1 or (domain_of(old), old.op_type) != (domain_of(node), node.op_type):
            return False
        if subgraphs(node):
            return True  # Its own record says that it is not checked
        model = self._optimized.model
        changed = changed_attributes(node, old.attribute, model)
        if _defaults(node, model) is None:
            changed = [each for each in changed if any(each.name == given.name for given in old.attribute)]
        if changed or changed_attributes(old, node.attribute, model) or len(old.input) != len(node.input):
            return False
        return all(map(self._is_same_value, old.input, node.input))

    def _rewrite(self, outputs: dict[str, str]) -> Rewrite:
        replaced = [self._written.model.nodes[n] for n in _nodes_behind(self._written, outputs, self._shared)]
        read = (name for node in replaced for name in names_read(node))
        inputs = {name: self._shared[name] for name in read if name in self._shared}
        return Rewrite(
            _nodes_behind(self._optimized, outputs.values(), self._written_names), replaced, inputs, outputs
        )

    def _distance(self, old: str, name: str) -> float:
        before, after = self._written.outlines.get(old), self._optimized.outlines.get(name)
        return before.distance(after) if before and after else 0

    def _has_moved_a_name(self, rewrite: Rewrite) -> bool:
        """A few rewrites leave an earlier value's name on their result, as when a Gemm absorbs a batch norm.

        That value then differs between the two runs, and those computed from it do not. The rewrite is
        followed on to those, so the engine still judges all of it.
        """
        inherited = max((self._distance(*pair) for pair in rewrite.inputs.items()), default=0)
        for old, name in rewrite.outputs.items():
            if name not in self._results and old in self._written.outlines:
                limit = max(4 * inherited, ROUNDING.get(self._written.outlines[old].dtype, 0))
                if self._distance(old, name) > limit and self._next_values_agree(name, limit):
                    return True
        return False

    def _next_values_agree(self, name: str, limit: float) -> bool:
        for node in self._readers[name]:
            for output in node.output:
                if not output or output in self._optimized.shapes:
                    continue
                old = self._namesake(output)
                if old is None or (node.op_type in MOVES and output not in self._results):
                    agrees = self._next_values_agree(output, limit)
                else:
                    # An index, as from ArgMax, agrees after many a wrong value.
                    outline = self._written.outlines.get(old)
                    is_index = outline is None or outline.dtype in ("int64", "bool")
                    agrees = not is_index and self._distance(old, output) <= limit
                if not agrees:
                    return False
        return True


def find_rewrites(written: Survey, optimized: Survey) -> list[Rewrite]:
    return _Matcher(written, optimized).rewrites()
