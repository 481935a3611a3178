"""Lets a capture notice the calls of the user's own callables, under whatever names they are called."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from .hooks import hooks
from .versions import is_compiling

# A function's new code must have as many free variables as its old code.
STAND_IN = """
def outer({free}):
    def stand_in(*args, _opcheck_wrapper, **kwargs):
        if False:
            [{free}]
        return _opcheck_wrapper(*args, **kwargs)
    return stand_in
"""


def wrapper_of(function: Callable[..., Any], invocation: Callable[..., Any]) -> Any:
    """`invocation` describes a call from its arguments, or gives None if the call is nothing special."""

    def handler(listener: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = invocation(*args, **kwargs)
        return run() if call is None else listener.handle_kernel(call, run)

    watched = hooks.around(function, handler)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # torch.compile must find the same graph as without a reference.
        return function(*args, **kwargs) if is_compiling() else watched(*args, **kwargs)

    return wrapper


def watch(kernel: Any, invocation: Callable[..., Any]) -> Any:
    """Returns what to call. A Python function is changed in place, which reaches all who hold it already."""
    if not inspect.isfunction(kernel):
        wrapper = wrapper_of(kernel, invocation)
        for module in filter(inspect.ismodule, list(sys.modules.values())):
            members = vars(module)
            members.update({name: wrapper for name, value in list(members.items()) if value is kernel})
        return wrapper
    code = kernel.__code__
    original = types.FunctionType(code, kernel.__globals__, None, kernel.__defaults__, kernel.__closure__)
    original.__kwdefaults__ = kernel.__kwdefaults__
    free = [f"free_{number}" for number in range(len(code.co_freevars))]
    made: dict[str, Any] = {}
    exec(compile(STAND_IN.format(free=", ".join(free)), __file__, "exec"), made)
    kernel.__kwdefaults__ = {"_opcheck_wrapper": wrapper_of(original, invocation)}
    kernel.__code__, kernel.__defaults__ = made["outer"](*free).__code__, None
    vars(kernel).setdefault("__wrapped__", original)  # For its signature
    return kernel
