"""Records each kernel that Inductor generated as a call of its part of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..graph import Value
from ..graph_calls import Record, Recording, device_of, failure
from ..hooks import Run
from ..memory import Site, has_memory
from ..tracing import TraceError, tensors_in
from .abstract import form_of
from .generated import Lowered, globals_of, kernels_of, launches_in, lowered_graph
from .launches import Launches, Read
from .matching import Held, Matching, Part
from .program import Program

OP = "compiled::inductor"
CACHE = "_opcheck_lowered"


class CompiledRun:
    """One run of a graph that Inductor has compiled."""

    def __init__(self, recording: Recording, compiled: Any, site: Site, program: Program) -> None:
        self._recording, self._compiled, self._site, self._program = recording, compiled, site, program
        self.obstacle: str | None = None  # Why its kernels are not recorded
        self.masks: list[torch.Tensor] = []  # Those of dropout, in the order in which the model draws them

    def count(self) -> None:
        """Kernels that are not chosen count too, so an id does not depend on the filters."""
        for name in launches_in(getattr(self._compiled, "source_code", "")):
            self._recording.next_id(f"compiled::{name}", self._site)

    def run(self, args: Sequence[Any], run: Run) -> Any:
        recording, launches, given = self._recording, Launches(self._recording), None
        try:
            lowered = self._lowered(args)
            watching = launches.watching(globals_of(self._compiled), kernels_of(self._compiled.source_code))
        except Exception as error:
            self.obstacle = (
                str(error)
                if isinstance(error, TraceError)
                else f"its graph could not be read ({failure(error)})"
            )
            return run()
        with recording.guard():
            known = {
                **lowered.constants,
                **{value: args[place] for place, value in lowered.arguments.items()},
            }
            writes = {value: launches.written(x, None) for value, x in known.items() if x is not None}
            given = {value: Held(None, None) for value in known}
            given.update({value: Held(write.tensor, write) for value, write in writes.items()})
        self._device = device_of(tensors_in(args))
        changed = [args[place] for place in lowered.changed]
        known.clear()  # The graph frees each input as soon as it can
        try:
            with watching:
                result = run()
            with recording.guard():
                outputs = [
                    launches.read(x) if has_memory(x) else None for x in [*tensors_in(result), *changed]
                ]
                try:
                    parts = self._parts(lowered, given or {}, launches, outputs)
                except Exception as error:
                    parts, self.obstacle = [], f"they could not be matched with its graph ({failure(error)})"
                self._give_sources(launches)
                for number, part in enumerate(parts):
                    launches.records.insert(part.launch.place + number, self._record(part))
        finally:
            with recording.guard():
                for record in launches.records:
                    for tensor in record.get("inputs", {}).values():
                        if "producer" in tensor and tensor["producer"]["id"] is None:
                            del tensor["producer"]
                    recording.write(record)
        return result

    def _lowered(self, args: Sequence[Any]) -> Lowered:
        if getattr(self._compiled, "cudagraph_info", None) and "cuda" in self._compiled.device_types:
            raise TraceError("a CUDA graph launches them")
        if not all(has_memory(x) or x.numel() == 0 for x in tensors_in(args)):
            raise TraceError("not all of its inputs are plain tensors")
        # The generated Python lives as long as the compiled graph and, unlike that, is never pickled.
        members = globals_of(self._compiled)
        key = self._compiled.inductor_post_grad_graph_str, form_of(args)
        if members.get(CACHE, (None,))[0] != key:
            members[CACHE] = key, lowered_graph(self._compiled, args, self._program)
        lowered: Lowered = members[CACHE][1]
        return lowered

    def _parts(
        self, lowered: Lowered, given: dict[Value, Held], launches: Launches, outputs: list[Read | None]
    ) -> list[Part]:
        graph = lowered.graph
        if len(outputs) != len(graph.outputs):
            raise TraceError(f"it gave {len(outputs)} tensors, not {len(graph.outputs)}")
        masks = {value: read for value, read in zip(graph.outputs, outputs) if read is not None}
        masks = {value: masks[value] for value in _dropout_masks(lowered) if value in masks}
        self.masks = [read.tensor for read in masks.values()]
        given = {**given, **{value: Held(read.tensor, read.writes[-1]) for value, read in masks.items()}}
        given.update({value: Held(tensor, None) for value, tensor in graph.constants.items()})
        fixed = [*lowered.constants, *graph.constants, *masks]
        matching = Matching(graph, given, fixed, is_lenient=False)
        parts = matching.parts(launches.launches, outputs)
        # A faulty kernel's buffers match nothing closely, which would put its fault on the later kernels too.
        if matching.has_mismatch:
            return Matching(graph, given, fixed, is_lenient=True).parts(launches.launches, outputs)
        return parts

    def _give_sources(self, launches: Launches) -> None:
        """A library call's own line is one of the generated Python."""
        for launch in launches.launches:
            for record in launches.records[launch.place : launch.place + 1]:
                if record["op"] == launch.name and (source := launch.source or self._site.origin.source):
                    record["source"] = source

    def _record(self, part: Part) -> Record:
        recording, site = self._recording, self._site
        op = f"compiled::{'+'.join(part.kernels[-4:]) or 'inductor_wrapper'}"
        call = recording.next_id(f"compiled::{part.kernels[-1]}" if part.kernels else op, site)
        record = recording.head(call, op, site, self._device)
        record["source"] = part.graph.last_source() or site.origin.source
        record["outputs"] = recording.outputs([held.tensor for held in part.outputs])
        for number, (_, write) in enumerate(part.outputs):
            if write is not None and write.launch is part.launch and part.launch.schema is None:
                write.provenance["producer"].update(id=call, output=number)
        if any(held.tensor is None for held in part.inputs.values()):
            return {
                **record,
                "skip": "Inductor wrote a small constant into this kernel, and kept no copy of it",
            }
        saved = recording.outputs([held.tensor for held in part.inputs.values()])
        record["inputs"] = {
            name: {
                **(tensor or {}),
                **(write.provenance if write and write.launch is not part.launch else {}),
            }
            for (name, (_, write)), tensor in zip(part.inputs.items(), saved)
        }
        return {**record, "graph": recording.graph_id(part.graph)}


def _dropout_masks(lowered: Lowered) -> list[Value]:
    """Inductor draws each as `random > p`, with the next of its seeds."""
    producers = {value: step for step in lowered.graph.steps for value in step.results}

    def made_by(value: Value, name: str) -> Any:
        step = producers.get(value)
        while step is not None and step.schema.name == "convert_element_type":
            step = producers.get(step.operands[0])
        return step if step is not None and step.schema.name == name else None

    masks = {}
    for step in lowered.graph.steps:
        draw = step.schema.op == "aten::gt.Scalar" and made_by(step.operands[0], "inductor_random")
        if draw and (seed := made_by(draw.operands[0], "inductor_lookup_seed")) and step.results[0]:
            masks[seed.args[1]] = step.results[0]
    return [masks[number] for number in sorted(masks)]
