"""Decides how to record a kernel with a reference, a custom autograd function or a compiled graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from . import custom_backward, flex
from .graph_calls import Recording
from .hooks import Launch, Run
from .inductor import kernels, whole
from .inductor.program import Program
from .memory import Site, has_memory
from .referenced import ReferencedCall
from .references import Invocation
from .tracing import tensors_in


class Kernels:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._program = Program()

    def call(self, call: Invocation, run: Run, site: Site) -> Any:
        recording = self._recording
        tensors = tensors_in((call.args, call.kwargs))
        weights = [] if call.module is None else list(call.module.parameters())
        # A subclass such as DTensor is recorded through the plain calls that it makes.
        if not all(
            has_memory(x) or (type(x) is torch.Tensor and x.numel() == 0) for x in [*tensors, *weights]
        ):
            return run()
        if not recording.is_chosen(call.op, site):
            if call.reference is not None:
                recording.next_id(call.op, site)
            return run()
        if call.reference is not None:
            return ReferencedCall(recording, call, call.reference, site).run(run)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return custom_backward.run_function(recording, call, run, site)
        return run()

    def flex(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run, site: Site) -> Any:
        return flex.run_flex(self._recording, name, args, kwargs, run, site)

    def dynamo_graph(self, module: Any, args: Sequence[Any], run: Run, site: Site) -> Any:
        if not self._recording.is_chosen(whole.OP, site):
            self._recording.next_id(whole.OP, site)
            return run()
        return whole.run_whole(self._recording, module, args, run, site, self._program)

    def inductor_graph(self, compiled: Any, args: Sequence[Any], launch: Launch, run: Run, site: Site) -> Any:
        recording = self._recording
        this = kernels.CompiledRun(recording, compiled, site, self._program)
        if not recording.is_chosen(kernels.OP, site):
            this.count()
            return recording.unseen().launch(launch, run, site)
        if (enclosing := recording.enclosure.compiled_graphs) is not None:
            enclosing.append(this)
        launch = launch._replace(detail=lambda: this.obstacle)
        result = recording.unseen().launch(launch, lambda: this.run(args, run), site)
        if enclosing is None and not site.origin.backward and not (this.obstacle and launch.hides_work()):
            with recording.guard():
                whole.skip(
                    recording, site, f"PyTorch {torch.__version__} did not keep the graph from before them"
                )
        return result
