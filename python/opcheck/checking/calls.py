"""opcheck.check and opcheck.assert_sound."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .engine import engine
from .frameworks import is_array
from .index import Index
from .named import named_call
from .results import Result


def as_list(values: Any, what: str) -> list[Any]:
    """One array alone is a list of one, not of its rows."""
    if is_array(values) or isinstance(values, np.generic):
        values = [values]
    if not isinstance(values, Iterable) or isinstance(values, (str, Mapping)):
        raise TypeError(f"`{what}` is a {type(values).__name__}. Pass an array, or a sequence of arrays")
    return [np.asarray(each) if isinstance(each, np.generic) else each for each in values]


def check(
    op: str | Callable[..., Any],
    inputs: Any,
    outputs: Any,
    *,
    options: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> Result:
    """Judges `outputs` as what a kernel made of `inputs`. docs/python.md has examples.

    `op` says what the kernel should compute: an operator's name, or a PyTorch function of the inputs.
    `inputs` and `outputs` are sequences of arrays, and `attributes` are the other arguments by keyword.
    `options` holds options of the command line, as in {"standard": "ulp"}.
    """
    engine()
    given, made = as_list(inputs, "inputs"), as_list(outputs, "outputs")
    if isinstance(op, str):
        index = Index()
        return index.check({"id": op, **named_call(op, given, attributes, index)}, made, options)
    if not callable(op):
        raise TypeError(f"`op` is a {type(op).__name__}. Pass an operator's name, or a PyTorch function")
    from .traced import check_function  # Only a function needs PyTorch

    return check_function(op, given, attributes, made, options)


def assert_sound(
    op: str | Callable[..., Any],
    inputs: Any,
    outputs: Any,
    *,
    options: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> Result:
    """As `check`, but it raises AssertionError unless the verdict is `pass`."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check(op, inputs, outputs, options=options, **attributes)
    if not result:
        raise AssertionError(str(result))
    return result
