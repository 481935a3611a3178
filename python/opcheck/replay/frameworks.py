"""What the adapters of PyTorch, ONNX Runtime and TVM share."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .adapter import Call, Unavailable

FLAGS = frozenset(
    {"keepdim", "largest", "sorted", "descending", "stable", "unbiased", "training", "use_input_stats"}
    | {"ceil_mode", "count_include_pad", "return_indices", "align_corners", "recompute_scale_factor"}
    | {"antialias", "is_causal", "enable_gqa", "log_target", "as_tuple", "scale_grad_by_freq"}
    | {"accumulate", "maximize", "amsgrad"}
)


@contextmanager
def importing(packages: str) -> Iterator[None]:
    """Turns a failed import into one message. `packages` is what pip calls them."""
    try:
        yield
    except (ImportError, OSError) as error:
        raise Unavailable(
            f"{sys.executable} cannot import a package ({error}). "
            f"Run `pip install {packages}` there, or name another interpreter with --python"
        ) from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def attributes_of(call: Call) -> dict[str, Any]:
    """Each attribute in one form, where the checker takes several. None is left out."""
    attributes = {}
    for name, value in call.attributes.items():
        if value is None or name.startswith("device."):  # Those describe the kernel that was recorded
            continue
        if name in FLAGS:
            value = bool(value)
        elif isinstance(value, str) and name not in ("equation", "wrt"):
            value = value.lower()
        elif name == "dim" and isinstance(value, list) and len(value) <= 1:
            if not value:
                continue
            value = value[0]
        attributes[name] = value
    if "reduction" in call.attributes:
        attributes.setdefault("reduction", "none")
    return attributes


def with_lists(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers "tensors.0", "tensors.1" and so on into one list, with None for a number left out."""
    gathered: dict[str, Any] = {}
    for key in sorted(tensors, key=lambda key: (len(key), key)):
        name, _, number = key.partition(".")
        if number.isdigit() or key in ("tensors", "operands", "indices"):
            items = gathered.setdefault(name, [])
            items += [None] * (int(number or 0) - len(items)) + [tensors[key]]
        else:
            gathered[name] = tensors[key]
    return gathered


def listed(value: Any, count: int = 1) -> list[Any]:
    """An attribute that gives one value for all of `count` axes, or one for each."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    return items * count if len(items) == 1 else items


def softmax_axis(dim: int | None, rank: int) -> int:
    """PyTorch's old rule stands in for None."""
    return dim if dim is not None else 0 if rank in (0, 1, 3) else 1


def normalized_shape(input: Any, given: Any, weight: Any) -> list[int]:
    return listed(given) if given else list(input.shape[-1:] if weight is None else weight.shape)
