"""Follows the statistics of a training run. It only reads tensors, and adds nothing to autograd's graph."""

from __future__ import annotations

import atexit
import contextlib
import fnmatch
import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..options import Words, words
from ..writing import tell
from .modules import _walk, joined
from .monitor_log import Log
from .output import rank_and_world_size
from .steps import followers
from .versions import is_compiling

KINDS = (
    *("parameter", "activation", "activation_gradient", "gradient"),
    *("collective", "reduced_gradient", "optimizer_state", "updated_parameter"),
)

# The functions of torch.distributed, with the positions of the argument that each reads and writes.
COLLECTIVES: dict[str, tuple[int | None, int | None]] = {
    **dict.fromkeys(("all_reduce", "reduce"), (0, 0)),
    **dict.fromkeys(("all_gather", "all_gather_into_tensor", "all_to_all", "all_to_all_single"), (1, 0)),
    **dict.fromkeys(("reduce_scatter", "reduce_scatter_tensor"), (1, 0)),
    **dict.fromkeys(("broadcast", "recv"), (None, 0)),
    "send": (0, None),
}


def _tensors(name: str, value: Any, depth: int = 2) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif depth and isinstance(value, (list, tuple, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(name if key == 0 else f"{name}.{key}", item, depth - 1)


class monitor:
    """Writes statistics to `folder` from now until `close`. docs/monitor.md describes the arguments."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: Module,
        optimizer: Any = None,
        *,
        every: int = 1,
        modules: Words = None,
        kinds: Words = None,
        first_step: int = 0,
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        if every < 1 or first_step < 0:
            raise ValueError("every must be 1 or more, and first_step 0 or more")
        self._kinds = set(words(kinds) or KINDS)
        if unknown := self._kinds.difference(KINDS):
            raise ValueError(f"kinds: '{min(unknown)}' is not one of {', '.join(KINDS)}")
        patterns = [form for each in words(modules) or ["*"] for form in (each, f"{each}.*")]
        chosen = [m for m in _walk(model, "", set()) if any(fnmatch.fnmatchcase(m[1], p) for p in patterns)]
        if not chosen:
            raise ValueError(f"modules: no path of model.named_modules() matches {modules}")
        self._modules = {id(module): (module, path) for module, path in chosen}
        self._weights: dict[torch.Tensor, str] = {}
        for module, path in chosen:
            for name, weight in module.named_parameters(recurse=False):
                self._weights.setdefault(weight, joined(path, name))

        rank, world_size = rank_and_world_size()
        self.folder = Path(folder).expanduser() / (f"rank{rank}" if world_size > 1 else "")
        self.number = self._first_step = first_step
        self._log = Log(self.folder, rank)
        self._every, self._process = every, os.getpid()
        self._is_open, self._has_begun, self._marks = True, False, 0
        self._seen = WeakIdKeyDictionary()  # type: ignore[no-untyped-call,unused-ignore]
        self._exchanges: Counter[str] = Counter()
        self._undo = contextlib.ExitStack()
        optimizers = optimizer if isinstance(optimizer, (list, tuple)) else [optimizer]
        self._attach([each for each in optimizers if each is not None])

    def __enter__(self) -> monitor:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def record(self, name: str, value: torch.Tensor | float) -> None:
        """Follows one more tensor or number, such as the loss."""
        self._measure("other", name, value if isinstance(value, torch.Tensor) else torch.tensor(float(value)))

    def step(self) -> None:
        """Ends a step. From then on, optimizers end none."""
        self._marks += 1
        self._start(self._first_step + self._marks)

    def close(self) -> None:
        if os.getpid() == self._process:
            self._start(self.number)
            self._is_open = False
            self._undo.close()

    def _attach(self, optimizers: list[Any]) -> None:
        # Hooks on the modules themselves would turn off fused paths, and keep the model from being pickled.
        hooks = [register_module_forward_pre_hook(self._before), register_module_forward_hook(self._after)]
        for weight, name in self._weights.items():
            if weight.requires_grad and "gradient" in self._kinds:
                hooks.append(
                    weight.register_post_accumulate_grad_hook(functools.partial(self._accumulated, name))
                )
        for optimizer in optimizers:
            hooks.append(optimizer.register_step_pre_hook(self._before_update))
            hooks.append(optimizer.register_step_post_hook(self._after_update))
        if optimizers:
            hooks.append(optimizers[-1].register_step_post_hook(self._after_last_update))
        for hook in hooks:
            self._undo.callback(hook.remove)
        for name in COLLECTIVES if "collective" in self._kinds else ():
            if original := getattr(torch.distributed, name, None):
                setattr(torch.distributed, name, self._watched(name, original))
                self._undo.callback(setattr, torch.distributed, name, original)
        followers.append(self.step)
        atexit.register(self.close)
        self._undo.callback(followers.remove, self.step)
        self._undo.callback(atexit.unregister, self.close)
        self._undo.callback(self._log.close)

    def _is_due(self) -> bool:
        return (
            not is_compiling()
            and self._is_open
            and self.number % self._every == 0
            and os.getpid() == self._process
        )

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """Hides the monitor's own calls from a capture, and keeps its failures from ending the user's run."""
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                work(self.number, *arguments)
        except Exception as error:
            self._is_open = False
            text = f"the monitor stopped in step {self.number}: {error!r}"
            tell(f"{self.folder}: {text}")
            with contextlib.suppress(OSError):
                self._log.note(text)

    def _measure(self, kind: str, name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None and (kind in self._kinds or kind == "other") and self._is_due():
            self._guarded(self._log.measure, kind, name, tensor)

    def _start(self, number: int) -> None:
        if self._is_open:
            self._guarded(self._log.flush)
        self.number, self._has_begun = number, False
        self._seen.clear()
        self._exchanges.clear()

    def _path(self, module: Module) -> str | None:
        """None unless the module is followed now. Validation is not."""
        if not self._is_due() or id(module) not in self._modules:
            return None
        return self._modules[id(module)][1] if module.training or torch.is_grad_enabled() else None

    def _before(self, module: Module, arguments: Any) -> None:
        if (path := self._path(module)) is None:
            return
        if not self._has_begun:
            self._has_begun = True
            for weight, name in self._weights.items():
                self._measure("parameter", name, weight)
        self._follow(f"{path}.input", arguments)

    def _after(self, module: Module, _: Any, output: Any) -> None:
        if (path := self._path(module)) is not None:
            self._follow(f"{path}.output", output)

    def _follow(self, side: str, value: Any) -> None:
        """Each tensor is measured once, under the name that it has first."""
        for name, tensor in _tensors(side, value):
            version = None if tensor.is_inference() else tensor._version
            if not tensor.is_floating_point() or (version is not None and self._seen.get(tensor) == version):
                continue
            self._seen[tensor] = version
            self._measure("activation", name, tensor)
            if tensor.grad_fn is not None and "activation_gradient" in self._kinds:
                tensor.register_hook(functools.partial(self._measure, "activation_gradient", name))

    def _accumulated(self, name: str, weight: torch.Tensor) -> None:
        self._measure("gradient", name, weight.grad)

    def _updated_by(self, optimizer: Any) -> list[tuple[torch.Tensor, str]]:
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        return [(w, self._weights[w]) for w in weights if w in self._weights] if self._is_due() else []

    def _before_update(self, optimizer: Any, *_: Any) -> None:
        for weight, name in self._updated_by(optimizer):
            self._measure("reduced_gradient", name, weight.grad)

    def _after_update(self, optimizer: Any, *_: Any) -> None:
        for weight, name in self._updated_by(optimizer):
            for key, state in optimizer.state.get(weight, {}).items():
                if isinstance(state, torch.Tensor) and state.dim() > 0:  # Others are counters
                    self._measure("optimizer_state", f"{name}.{key}", state)
            self._measure("updated_parameter", name, weight)

    def _after_last_update(self, *_: Any) -> None:
        if not self._marks:
            self._start(self.number + 1)

    def _watched(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def collective(*args: Any, **kwargs: Any) -> Any:
            if not self._is_due():
                return original(*args, **kwargs)
            given = signature.bind(*args, **kwargs).arguments
            values, label = list(given.values()), f"{name}.{self._exchanges[name]}"
            self._exchanges[name] += 1

            def measure(side: str, position: int | None) -> None:
                for each, tensor in _tensors(
                    f"{label}.{side}", None if position is None else values[position]
                ):
                    self._measure("collective", each, tensor)

            measure("input", COLLECTIVES[name][0])
            result = original(*args, **kwargs)
            if not given.get("async_op"):  # Waiting for it would change the run
                measure("output", COLLECTIVES[name][1])
            return result

        return collective
