"""The script's other threads, which are checked too, and its other processes, which are not."""

from __future__ import annotations

import threading
from multiprocessing.process import BaseProcess

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# These load data, or pass objects between processes.
LOADING = ("torch.utils.data.", "multiprocessing.")

# Their workers wait for tasks until the interpreter ends. Those that are processes mostly prepare data.
POOLS = ("concurrent.futures.", "torch._inductor.")


def _home(worker: threading.Thread | BaseProcess) -> str:
    """The module of the code that it runs."""
    return str(getattr(getattr(worker, "_target", None) or type(worker), "__module__", ""))


def follow(thread: threading.Thread, mode: TorchDispatchMode) -> bool:
    """Gives a thread that is about to start the dispatch mode, of which each thread has its own stack.
    Returns whether its work would be lost if it outlived the check."""
    home, run = _home(thread), thread.run
    if home.startswith(LOADING):
        return False

    def followed() -> None:
        del thread.run  # It refers back to the thread
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            run()
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    thread.run = followed  # type: ignore[method-assign]
    return not thread.daemon and not home.startswith(POOLS)


def may_run_model(process: BaseProcess) -> bool:
    return not _home(process).startswith(LOADING + POOLS)
