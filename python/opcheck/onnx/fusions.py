"""Records each rewritten part of an optimised model as a call of the nodes that it replaced."""

from __future__ import annotations

from collections.abc import Mapping

from ..dump import DumpWriter
from .graphs import NotRecordable, ReplacedGraph, main_nodes, summary
from .model import Model
from .records import Records
from .rewrites import Rewrite, find_rewrites
from .runtime import Runtime
from .survey import Survey
from .values import Value


class Fusions:
    """Those of one step. There are none without a `written` model."""

    def __init__(
        self,
        written: Model | None,
        model: Model,
        runtime: Runtime,
        inputs: Mapping[str, Value],
        chosen: list[bool],
    ) -> None:
        self._rewrites: dict[int, Rewrite] = {}  # By the number of the last node of each
        if written is not None:
            self._written, self._optimized = Survey(written, runtime, inputs), Survey(model, runtime, inputs)
            self._rewrites = {each.nodes[-1]: each for each in find_rewrites(self._written, self._optimized)}
        self.ends = {n: each for n, each in self._rewrites.items() if any(chosen[m] for m in each.nodes)}
        self.kept_until = {name: n for n, each in self.ends.items() for name in each.inputs.values()}
        self.covered = {number for each in self.ends.values() for number in each.nodes}

    def write(self, number: int, live: Mapping[str, Value], writer: DumpWriter, records: Records) -> bool:
        """Writes the call of the rewrite that ends with this node, and says whether there was one."""
        if (rewrite := self._rewrites.get(number)) is None:
            return False
        node = main_nodes([self._optimized.model.nodes[n] for n in rewrite.nodes])[-1]
        call = records.next_id(f"{node.op_type}.rewrite")
        if number not in self.ends:
            return False
        outputs = rewrite.outputs.values()
        model = self._written.model
        source = {
            "file": model.path.name if model.path else "model",
            "line": 1 + min(self._written.makers[old] for old in rewrite.outputs),
            "code": summary(rewrite, self._optimized),
        }
        try:
            graph = ReplacedGraph(rewrite, self._written, self._optimized, writer)
        except NotRecordable as reason:
            skip = f"the nodes that it replaced cannot be recorded: {reason}"
            records.write_graph_call(call, node, rewrite.inputs, outputs, live, skip=skip, source=source)
            return True
        writer.graph(**graph.record)
        records.write_graph_call(
            call, node, graph.inputs, outputs, live, graph=graph.record["id"], source=source
        )
        return True
