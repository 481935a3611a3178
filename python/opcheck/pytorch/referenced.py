"""Records a kernel that has a reference as one call, and its gradient as another."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from .gradients import GradientWatch
from .graph import Value, with_id
from .graph_calls import BackwardCall, Record, Recording, device_of, failure, traced_gradient
from .hooks import Run
from .memory import Site, has_memory
from .references import Invocation, Reference
from .schemas import attribute, leaves
from .statistics import storage_fingerprint
from .storages import storage_id
from .tracing import Trace, TraceError, name_of, named_tensors, tensors_in, trace

PLAIN = (type(None), bool, int, float, str, torch.dtype)


class ReferencedCall:
    def __init__(self, recording: Recording, call: Invocation, reference: Reference, site: Site) -> None:
        self._recording, self._call, self._reference, self._site = recording, call, reference, site
        self._arguments = [*zip(call.names, call.args), *call.kwargs.items()]
        module = call.module
        self._weights = {} if module is None else dict([*module.named_parameters(), *module.named_buffers()])
        self._inputs = named_tensors([*self._arguments, *self._weights.items()])
        self._scalars = {
            name: attribute(value)
            for name, value in self._arguments
            if all(isinstance(item, PLAIN) for _, item in leaves("", value))
        }

    def run(self, run: Run) -> Any:
        recording, op, site = self._recording, self._call.op, self._site
        tensors = list(self._inputs.values())
        number = recording.next_id(op, site)
        try:
            traced = (
                None if isinstance(self._reference.formula, str) else self._trace(self._reference.formula)
            )
        except Exception as error:
            # The calls inside the kernel are then recorded as if it had no reference.
            reason = str(error) if isinstance(error, TraceError) else f"its reference raised {failure(error)}"
            with recording.guard():
                self._skip(recording.head(number, op, site, device_of(tensors)), reason)
            return run()
        members = None
        with recording.guard():
            operands = recording.unseen().enter_kernel(tensors, site)
            watched = {storage_id(x): (m, m.mark) for x, m in zip(filter(has_memory, tensors), operands)}
            marks = [storage_fingerprint(tensor.untyped_storage()) for tensor in tensors]
            members = {"inputs": recording.inputs(self._inputs), "attributes": self._scalars}
        watch = GradientWatch(self._inputs)
        wanted = {name: tensor for name, tensor in self._inputs.items() if tensor.requires_grad}
        with recording.enclosure.setting(is_in_kernel=True):
            result = run()
        if members is None:
            return result
        with recording.guard():
            returned = tensors_in(result)
            written = [
                name
                for (name, tensor), mark in zip(self._inputs.items(), marks)
                if mark != storage_fingerprint(tensor.untyped_storage())
            ]
            if traced is not None:
                in_place = traced.results_in_place(returned, written)
                read = traced.graph.read_inputs()
            else:  # A launcher fills its arguments. One may get the bytes that it already had
                in_place = [x for x in self._inputs if not returned and (x in written or x.startswith("out"))]
                read = [name for name in self._inputs if not name.startswith("out")]
            outputs = [*returned, *(self._inputs[name] for name in in_place)]
            recording.unseen().leave_kernel(operands, returned, site)
            # A change to an operand that is no output stays unaccounted for, and shows if the run reads it.
            storages = {storage_id(self._inputs[name]) for name in written if name in read}
            for storage in storages.difference(map(storage_id, outputs)).intersection(watched):
                memory, mark = watched[storage]
                memory.mark = mark
            members["attributes"] = {
                **self._scalars,
                **self._for_backends(outputs, [*written, *in_place], read),
            }
            head = recording.head(number, op, site, device_of([*tensors, *outputs]))
            backward = self._record(head, members, traced, outputs, wanted)
            if backward is not None and torch.is_grad_enabled():
                watch.follow(outputs, backward)
        return result

    def _for_backends(
        self, outputs: list[torch.Tensor], changed: list[str], read: list[str]
    ) -> dict[str, str]:
        """Tells a backend which inputs are complex, and which are outputs too, as in "cache=0,count=1"."""
        places = {"complex_inputs": [name for name, tensor in self._inputs.items() if tensor.is_complex()]}
        for number, output in enumerate(outputs):
            if name := next((name for name in changed if self._inputs[name] is output), None):
                kind = "updated_inputs" if name in read else "filled_inputs"
                places.setdefault(kind, []).append(f"{name}={number}")
        return {kind: ",".join(each) for kind, each in places.items() if each}

    def _trace(self, formula: Callable[..., Any]) -> Trace:
        call, name = self._call, name_of(formula)
        if call.module is not None and _takes_module(formula, call):
            formula = functools.partial(formula, call.module)
        formula = functools.partial(formula, **self._reference.attributes)
        attempt = functools.partial(
            trace, formula, call.args, call.kwargs, name=name, names=call.names, weights=self._weights
        )
        try:
            return attempt(gradients=torch.is_grad_enabled())
        except RuntimeError as error:
            traced = attempt()
            with self._recording.guard():
                self._recording.say(f"the reference of {call.op} has no gradient: {failure(error)}")
            return traced

    def _record(
        self,
        head: Record,
        members: Record,
        traced: Trace | None,
        outputs: list[torch.Tensor],
        wanted: dict[str, torch.Tensor],
    ) -> BackwardCall | None:
        recording, store = self._recording, self._recording.store
        saved = [store.output(recording.writer(), each, head["id"], n) for n, each in enumerate(outputs)]
        try:
            if traced is not None:
                traced.require_outputs(outputs)
            elif not outputs:
                raise TraceError("it returns no tensor, and changes none of its arguments")
        except TraceError as error:
            self._skip({**head, **members, "outputs": saved}, str(error))
            return None
        members["graph"] = recording.graph_id(
            self._operator_graph(outputs) if traced is None else traced.graph
        )
        recording.write({**head, **members, "outputs": saved})
        if head["direction"] == "forward":
            recording.expect_gradients(head["id"], outputs)
        if traced is None:
            wrt = [name for name, x in wanted.items() if name == next(n for n, y in wanted.items() if y is x)]
            named = dict.fromkeys(("wrt", "gradients"), ",".join(wrt))  # For the check, and for a backend
            members = {**members, "attributes": {**members["attributes"], **named}}
            upstream = {f"grad_output.{n}": each for n, each in enumerate(outputs) if each.requires_grad}
        elif traced.gradient is not None:
            wrt = traced.wrt
            members, upstream = traced_gradient(recording, traced.gradient, wrt, members, outputs)
        else:
            return None
        inputs = {name: self._inputs[name] for name in wrt}
        return BackwardCall(recording, self._call.op, self._site.origin, members, inputs, upstream)

    def _operator_graph(self, outputs: list[torch.Tensor]) -> Record:
        """One step. Tensors go by their place, and weights and the other arguments by their names."""
        count = len(self._inputs) - len(self._weights)
        places = [*(f"input_{number}" for number in range(count)), *self._weights]
        attributes = {name: value for name, value in self._scalars.items() if value is not None}
        for name in ("eps", "variance_epsilon"):
            if isinstance(eps := getattr(self._call.module, name, None), float):
                attributes["eps"] = eps
        attributes.update({name: attribute(value) for name, value in self._reference.attributes.items()})
        results = [{"name": f"%{number}", **Value(each).outline()} for number, each in enumerate(outputs)]
        step = {"op": f"plain::{self._reference.formula}", "inputs": dict(zip(places, self._inputs))}
        graph = {
            "name": self._reference.formula,
            "inputs": [{"name": name, **Value(tensor).outline()} for name, tensor in self._inputs.items()],
            "steps": [{**step, "attributes": attributes, "outputs": results}],
            "outputs": [each["name"] for each in results],
        }
        return with_id(graph)

    def _skip(self, record: Record, reason: str) -> None:
        self._recording.say(f"{self._call.op} cannot be checked: {reason}")
        outlines = {name: Value(tensor).outline() for name, tensor in self._inputs.items()}
        self._recording.write({"inputs": outlines, **record, "skip": reason})


def _takes_module(formula: Callable[..., Any], call: Invocation) -> bool:
    """A module's reference may be written as its forward is, with the module first."""
    try:
        signature = inspect.signature(formula.forward if isinstance(formula, torch.nn.Module) else formula)
    except (TypeError, ValueError):
        return False
    if next(iter(signature.parameters), None) in ("self", "module"):
        return True
    try:
        signature.bind(*call.args, **call.kwargs, **(call.reference.attributes if call.reference else {}))
    except TypeError:
        return True
    return False
