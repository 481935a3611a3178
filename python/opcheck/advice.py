"""Reads the advice that `opcheck advise --json` writes and people edit. docs/precision.md defines it."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Union

VERSION = 1
DTYPES = (
    *(
        "fp16",
        "bf16",
        "fp8_e4m3",
        "fp8_e5m2",
        "fp8_e4m3fnuz",
        "fp8_e5m2fnuz",
        "fp6_e2m3",
        "fp6_e3m2",
        "fp4_e2m1",
    ),
    *("mxfp8", "mxfp8_e5m2", "mxfp6", "mxfp6_e3m2", "mxfp4", "nvfp4"),
    *("int8", "int4", "int4_g128", "uint4", "uint4_g128"),
)

# By rising caution.
SAFE, FP32_INSIDE, NOT_ASSESSED, FP32 = LISTS = (
    "safe",
    "needs_fp32_accumulation",
    "not_assessed",
    "keep_in_fp32",
)

Source = Union[str, "os.PathLike[str]", Mapping[str, Any]]

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Rule(NamedTuple):
    precision: str  # One of LISTS
    op: str
    backward: bool
    names: tuple[str, ...]  # The dump's own
    modules: tuple[str, ...]  # None at all: wherever no other rule for this kind applies


class Advice(NamedTuple):
    dtype: str
    scaled: bool
    loss_scale: float
    rules: list[Rule]


def read_advice(source: Source) -> Advice:
    """From a file or a dict, with the whole document or only its member "advice"."""
    try:
        document = source if isinstance(source, Mapping) else _parsed(Path(source).expanduser().read_bytes())
        return _advice(document)
    except ValueError as error:
        name = "advice" if isinstance(source, Mapping) else os.fspath(source)
        remedy = "Correct it, or write it again with `opcheck advise --json`"
        raise ValueError(f"{name}: {error}. {remedy}") from None


def _parsed(data: bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key.lower() in members:
                raise ValueError(f"the key '{key}' stands twice in one object")
            members[key.lower()] = value
        return members

    text = data.decode(json.detect_encoding(data))
    text = _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return json.loads(text, object_pairs_hook=without_repeats)


def _advice(document: Any) -> Advice:
    if isinstance(document, Mapping):
        document = document.get("advice", document)
    if not isinstance(document, Mapping) or document.get("version") is None:
        raise ValueError("it holds no advice with a version")
    if document["version"] != VERSION:
        raise ValueError(
            f"it is in version {document['version']!r}, and this opcheck reads version {VERSION}"
        )
    _allow_only(document, ("version", "dtype", "scaled", "loss_scale", *LISTS, "$schema"), "the advice")
    dtype = _one_of(document.get("dtype"), DTYPES, "dtype")
    has_scales = dtype not in ("fp16", "bf16")
    scaled, loss_scale = document.get("scaled", has_scales), document.get("loss_scale", 1)
    if not isinstance(scaled, bool) or (scaled and not has_scales):
        raise ValueError(f"scaled must be false, or true for fp8 and narrower types, not {scaled!r}")
    if not scaled and not dtype.startswith(("fp", "bf")):
        raise ValueError(f"scaled must be true for {dtype}")
    if type(loss_scale) not in (int, float) or not 0 < loss_scale < math.inf:
        raise ValueError(f"loss_scale must be a number above 0, not {loss_scale!r}")
    rules = []
    for precision in LISTS:
        entries = document.get(precision, [])
        if not isinstance(entries, list):
            raise ValueError(f"{precision} must be a list")
        rules += [_rule(precision, entry, f"{precision} > {n}") for n, entry in enumerate(entries, 1)]
    return Advice(dtype, scaled, loss_scale, rules)


def _rule(precision: str, entry: Any, place: str) -> Rule:
    if not isinstance(entry, Mapping) or not isinstance(entry.get("op"), str):
        raise ValueError(f'{place} must be an object such as {{"op": "gelu"}}')
    _allow_only(entry, ("op", "direction", "names", "modules"), place)
    direction = _one_of(entry.get("direction", "forward"), ("forward", "backward"), f"{place} > direction")
    names, modules = (_texts(entry.get(key, []), f"{place} > {key}") for key in ("names", "modules"))
    if "modules" in entry and not modules:
        raise ValueError(f"{place} > modules is empty; without it, the rule is for every module")
    return Rule(precision, entry["op"].strip(), direction == "backward", names, modules)


def _allow_only(members: Mapping[str, Any], known: tuple[str, ...], place: str) -> None:
    for key in members:
        if key not in known:
            raise ValueError(f"{place} has the unknown key '{key}'; the keys are {', '.join(known)}")


def _one_of(value: Any, known: tuple[str, ...], place: str) -> str:
    if not isinstance(value, str) or value.strip().lower() not in known:
        raise ValueError(f"{place} must be one of {', '.join(known)}, not {value!r}")
    return value.strip().lower()


def _texts(value: Any, place: str) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{place} must be a list of strings")
    return tuple(item.strip() for item in items)
