"""The extension module, which src/python/module.cpp defines."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from .. import __version__

MODULE = "_opcheck"


@functools.cache
def engine() -> Any:
    try:
        module = importlib.import_module(MODULE)
    except ModuleNotFoundError as error:
        raise ImportError(
            "this install of opcheck only captures, and has no engine to check with. For that, run "
            "`pip install .` at the root of opcheck's repository, not `pip install ./python`, "
            "or install its wheel"
        ) from error
    if module.version != __version__:
        raise ImportError(
            f"{module.__file__} is of opcheck {module.version}, and the package is of {__version__}. "
            "Install opcheck again"
        )
    return module


def engine_options(options: Mapping[str, Any] | None) -> Any:
    """From the names of the command line's options, with underscores for hyphens."""
    chosen = engine().Options()
    for name, value in (options or {}).items():
        known = [each for each in dir(chosen) if not each.startswith("_")]
        if name not in known:
            raise ValueError(f"'{name}' is not an option of a check. The options are {', '.join(known)}")
        try:
            setattr(chosen, name, [value] if name == "set" and isinstance(value, str) else value)
        except TypeError:
            kind = type(getattr(chosen, name)).__name__
            raise TypeError(f"the option '{name}' takes a value of the type {kind}, not {value!r}") from None
    return chosen
