"""Runs the kernel on one case, and judges what it did."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..checking.frameworks import is_array, is_tensor
from ..checking.results import Result
from ..checking.traced import as_tensor, check_graph
from ..pytorch.graph import Graph
from ..pytorch.tensors import to_array
from ..pytorch.tracing import Trace, TraceError, trace
from .cases import Case, Example, outline
from .memory import Padded, PaddedAllocations, storage_of
from .report import Finding

# After these, a device fails every later call of the process.
DEVICE_FAULT = re.compile(r"illegal (memory access|instruction)|misaligned address|device-side assert")
OVERWRITING_STEP = re.compile(r"index_put|index_copy|scatter$|put$")

STORED_ULPS, ARITHMETIC_ULPS = 2, 256  # What a fused gradient may lose to each


@dataclass
class Outcome:
    """`state` is "checked", "refused" by the kernel, "invalid" for the reference, or "inconclusive"."""

    case: Case
    state: str
    reason: str = ""
    finding: Finding | None = None
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)
    outputs: list[torch.Tensor] = field(default_factory=list)
    gradients: list[torch.Tensor] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # The inputs that the kernel changed
    reference: Graph | None = None
    notes: list[str] = field(default_factory=list)


class _AsResult(torch.autograd.Function):
    """Gives a tensor a history, so that a kernel may change it in place."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor, padded: Padded) -> torch.Tensor:
        return padded.tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return gradients[0], None


def _in_framework_of(example: Any, tensor: torch.Tensor) -> Any:
    if is_tensor(example):
        return tensor
    data = to_array(tensor).data.view(example.dtype)
    return (
        data
        if isinstance(example, np.ndarray)
        else example.__array_namespace__().asarray(data, device=example.device)
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hard values and the NaN around each input make NumPy warn, and Triton's interpreter is NumPy."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _first_line(error: Exception) -> str:
    while error.__cause__ is not None and isinstance(error.__cause__, Exception):
        error = error.__cause__
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.detach().cpu().double().abs().max()) if tensor.numel() else 0.0


def _has_repeats(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32) and len(tensor.unique()) < tensor.numel()


class Runner:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        arguments: tuple[list[Any], dict[str, Any]],
        example: Example,
        options: Mapping[str, Any] | None,
    ) -> None:
        self._kernel, self._reference, self._options = kernel, reference, options
        self._items, self._structure = tree_flatten(arguments)
        self.example = example
        self.wrt: list[str] = []  # The inputs whose gradients are checked
        self.is_device_lost = False
        self._usual_gradients: list[float] = []  # The largest element of each, if the example passed
        self._results_in_place: list[str] | None = (
            None  # The inputs that it leaves results in, on the example
        )

    def _arguments(self, tensors: Mapping[str, torch.Tensor], for_kernel: bool) -> Any:
        each = iter(tensors.values())
        convert = _in_framework_of if for_kernel else lambda _, tensor: tensor
        items = [convert(item, next(each)) if is_array(item) else item for item in self._items]
        return tree_unflatten(items, self._structure)

    def _placed(self, case: Case) -> dict[str, Padded]:
        values = self.example.values(case).items()
        return {
            name: self.example.placed(name, x, case, self.example.tensors[name].device) for name, x in values
        }

    def forward(
        self, placed: Mapping[str, Padded], wrt: Sequence[str]
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The arrays that the kernel returns, and the leaves that stand for the inputs in `wrt`."""
        tensors = {name: each.tensor for name, each in placed.items()}
        leaves = [torch.zeros_like(tensors[name], requires_grad=True) for name in wrt]
        with torch.enable_grad():
            for name, leaf in zip(wrt, leaves):
                tensors[name] = _AsResult.apply(leaf, placed[name])  # type: ignore[no-untyped-call,unused-ignore]
            args, kwargs = self._arguments(tensors, for_kernel=True)
            returned = tree_flatten(self._kernel(*args, **kwargs))[0]
        arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in returned]
        return [as_tensor(x, "an output") for x in arrays if is_array(x)], leaves

    def differentiable_inputs(self) -> list[str]:
        """Those that ask for a gradient. If none does, those that a hand-written backward pass gives one."""
        tensors = self.example.tensors
        asked = [name for name, each in tensors.items() if each.requires_grad]
        tried = asked or [name for name, each in tensors.items() if each.is_floating_point()]
        try:
            with _quietly():
                outputs, leaves = self.forward(self._placed(Case()), tried)
                flowing = [each for each in outputs if each.requires_grad]
                if asked or not _has_custom_node(flowing):
                    # A weight requires a gradient by default, even where its kernel is only for inference.
                    are_weights = all(isinstance(tensors[name], torch.nn.Parameter) for name in asked)
                    return [] if are_weights and not flowing else asked
                seeds = [torch.ones_like(each) for each in flowing]
                found = torch.autograd.grad(flowing, leaves, seeds, allow_unused=True)
        except Exception:
            if asked:
                raise
            return []  # It takes no tensor that requires a gradient, or it has no backward pass
        return [name for name, gradient in zip(tried, found) if gradient is not None]

    def run(self, case: Case, strictly: bool = False) -> Outcome:
        """`strictly` is for the example, whose errors are the user's to see."""
        wrt = [] if case.inference else self.wrt
        placed = self._placed(case)
        inputs = {name: each.tensor for name, each in self._placed(case).items()}  # No kernel sees these
        try:
            marked = {name: each.detach().requires_grad_(name in wrt) for name, each in inputs.items()}
            traced = trace(self._reference, *self._arguments(marked, for_kernel=False), gradients=bool(wrt))
        except Exception as error:
            if strictly:
                raise
            return Outcome(case, "invalid", _first_line(error))
        if self._has_competing_writes(traced, inputs):
            return Outcome(case, "invalid", "its indices repeat, so the result is not defined")
        outcome = Outcome(case, "checked", inputs=inputs, reference=traced.graph)
        allocations = PaddedAllocations()
        try:
            with _quietly(), allocations.where_possible():
                outputs, leaves = self.forward(placed, wrt)
                fault = self._take_outputs(traced, placed, outputs, outcome)
                if case.interleaved:
                    self.forward(self._placed(replace(case, first_row=1, larger_neighbours=True)), wrt)
                misfit = _misfit(traced, outcome.outputs)
                lacking = None if misfit else self._backward(traced, outputs, leaves, outcome)
            outcome.notes += [
                f"its backward pass overwrites the input {name}, which spoils any other use of that tensor"
                for name, each in placed.items()
                if name not in outcome.written and each.was_changed()
            ]
            fault = _overrun(placed, allocations) or fault
        except Exception as error:
            self.is_device_lost = bool(DEVICE_FAULT.search(str(error)))
            if self.is_device_lost:
                outcome.finding = self.finding(outcome, "memory", _first_line(error))
                return outcome
            if strictly:
                raise
            return Outcome(case, "refused", _first_line(error))
        if strictly and misfit:
            raise misfit
        if fault:
            outcome.finding = self.finding(outcome, "memory", fault)
        elif misfit:
            outcome.finding = self.finding(outcome, "shape", str(misfit))
        elif lacking:
            outcome.finding = self.finding(outcome, "no-gradient", lacking)
        else:
            self._judge(traced, outcome, strictly)
        if strictly and outcome.finding is None:
            self._usual_gradients = [
                _largest(each.cpu().double().nan_to_num(0, 0, 0)) for each in outcome.gradients
            ]
        return outcome

    def _has_competing_writes(self, traced: Trace, inputs: Mapping[str, torch.Tensor]) -> bool:
        return any(OVERWRITING_STEP.search(step.schema.name) for step in traced.graph.steps) and any(
            _has_repeats(each) and not _has_repeats(self.example.tensors[name])
            for name, each in inputs.items()
        )

    def _take_outputs(
        self, traced: Trace, placed: dict[str, Padded], returned: list[torch.Tensor], outcome: Outcome
    ) -> str | None:
        """Before the backward pass, which may reuse their memory. It says so if an input was spoiled."""
        outcome.written = [name for name, each in placed.items() if each.was_changed()]
        if self._results_in_place is None:
            self._results_in_place = traced.results_in_place(returned, outcome.written)
        outputs = [*returned, *(placed[name].tensor for name in self._results_in_place)]
        outcome.outputs = [each.detach().clone() for each in outputs]
        for name in outcome.written:
            if storage_of(placed[name].tensor) not in map(storage_of, outputs):
                return f"it changes its input {name}, and the reference does not. If it may, give it a clone"
        return None

    def _backward(
        self, traced: Trace, outputs: list[torch.Tensor], leaves: list[torch.Tensor], outcome: Outcome
    ) -> str | None:
        """Gives the outcome its gradients, and adds the upstream ones to its inputs. Says so if it cannot."""
        if traced.gradient is None:
            return None
        generator = torch.Generator().manual_seed(self.example.seed)
        flowing, seeds = [], []
        for number, output in enumerate(outputs):
            if (name := f"grad_output_{number}") in traced.gradient.inputs:
                drawn = (
                    torch.randn(output.shape, generator=generator).mul(output.requires_grad).to(output.dtype)
                )
                seed, outcome.inputs[name] = (
                    self.example.placed(name, drawn, outcome.case, output.device).tensor for _ in range(2)
                )
                flowing += [output] * output.requires_grad
                seeds += [seed] * output.requires_grad
                if not output.requires_grad:
                    outcome.notes.append(f"output {number} has no gradient, although the reference's has one")
        if not flowing:
            return (
                f"no result has a gradient, although {', '.join(traced.wrt)} requires one. Wrap the kernel "
                'in an autograd.Function, or pass skip=["gradients"] if it is only for inference'
            )
        found = torch.autograd.grad(flowing, leaves, seeds, allow_unused=True)
        outcome.gradients = [torch.zeros_like(x) if each is None else each for each, x in zip(found, leaves)]
        return None

    def _judge(self, traced: Trace, outcome: Outcome, strictly: bool) -> None:
        passes: list[tuple[Graph, Sequence[Any], str]] = [(traced.graph, outcome.outputs, "forward")]
        if traced.gradient is not None:
            passes.append((traced.gradient, outcome.gradients, "backward"))
        for graph, outputs, direction in passes:
            result = check_graph(graph, outcome.inputs, outputs, self._options, direction)
            if result:
                continue
            if not strictly and (doubt := self._doubt(result, graph, outcome, direction)):
                outcome.state, outcome.reason = "inconclusive", doubt
                continue
            subject = ""
            if result.worst and direction == "backward":
                subject = f"the gradient of {traced.wrt[result.worst['output']]}"
            elif result.worst and len(outputs) > 1:
                subject = f"output {result.worst['output']}"
            found = self.finding(outcome, result.cause, result.message or "", result, subject)
            if outcome.finding is None or found.severity > outcome.finding.severity:
                outcome.finding, outcome.state = found, "checked"

    def _doubt(self, result: Result, graph: Graph, outcome: Outcome, direction: str) -> str | None:
        """Why a case says nothing against the kernel, which need only be as good as its reference."""
        if result.verdict not in ("warn", "fail") or result.cause == "range":
            return result.message
        if result.verdict == "warn" and result.cause is None and outcome.case.values:
            return "hard values give a small error of no known cause, as they do with an equal formula"
        inputs = outcome.inputs
        with torch.no_grad():
            own = graph.run(inputs)
        if any(bool(each.double().isnan().any()) for each in own):
            return "the reference gives NaN"
        if direction == "backward" and self._is_rounding_of_a_fused_gradient(own, outcome):
            return "a gradient is beyond its budget, but by no more than a fused form of it rounds"
        if not check_graph(graph, inputs, own, self._options):
            return "the reference itself, as PyTorch computes it, does not pass"
        return None

    def _is_rounding_of_a_fused_gradient(self, expected: list[torch.Tensor], outcome: Outcome) -> bool:
        """A fused backward pass may start from its rounded result or its logsumexp, as attention's does.

        Where the reference's own steps give nearly zero, it then errs by a rounding of the terms that cancel.
        Those are about as large as the example's gradient, and grow with the inputs.
        """
        floats = [each for each in outcome.inputs.values() if each.is_floating_point()]
        ulp = max(torch.finfo(each.dtype).eps for each in floats)
        share = max(STORED_ULPS * ulp, ARITHMETIC_ULPS * min(ulp, torch.finfo(torch.float32).eps))
        tensors = self.example.tensors
        growth = max([1, *(_largest(outcome.inputs[n]) / _largest(tensors[n]) for n in self.example.data)])
        return bool(self._usual_gradients) and all(
            _largest(got.cpu().double() - want.cpu().double()) <= share * max(_largest(want), growth * usual)
            for got, want, usual in zip(outcome.gradients, expected, self._usual_gradients)
        )

    def finding(
        self,
        outcome: Outcome,
        cause: str | None,
        message: str,
        result: Result | None = None,
        subject: str = "",
    ) -> Finding:
        own = {name: outcome.inputs[name] for name in self.example.tensors}
        args, kwargs = self._arguments(own, for_kernel=not self.is_device_lost)
        upstream = [each for name, each in outcome.inputs.items() if name not in own]
        description = "; ".join([", ".join(outline(*each) for each in own.items()), *outcome.case.remarks()])
        verdict = "fail" if result is None else result.verdict
        return Finding(verdict, cause, message, description, subject, args, kwargs, upstream, result)


def _misfit(traced: Trace, outputs: Sequence[torch.Tensor]) -> TraceError | None:
    try:
        traced.require_outputs(outputs)
    except TraceError as error:
        return error
    return None


def _overrun(placed: Mapping[str, Padded], allocations: PaddedAllocations) -> str | None:
    places = [(f"its input {name}", each) for name, each in placed.items()]
    places += [(outline("a new tensor,", each.tensor), each) for each in allocations.allocated.values()]
    return next(
        (f"it writes beyond the end of {place}" for place, each in places if each.was_overrun()), None
    )


def _has_custom_node(outputs: list[torch.Tensor]) -> bool:
    waiting, seen = [each.grad_fn for each in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen or type(node).__name__.startswith(_AsResult.__name__):
            continue
        if isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name():
            return True
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
    return False
