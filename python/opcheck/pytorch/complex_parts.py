"""Restates a call on complex tensors as calls on their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .graph import mapped
from .schemas import Schema

REAL_DTYPES = {
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}


class Parts(NamedTuple):
    real: Any
    imag: Any

    def stacked(self) -> torch.Tensor:
        return torch.stack(list(self), -1)


def _parts(x: Any) -> Parts:
    if isinstance(x, torch.Tensor):
        return Parts(x, torch.zeros_like(x))
    return x if isinstance(x, Parts) else Parts(x.real, x.imag)


def _is_complex(x: Any) -> bool:
    return isinstance(x, (Parts, complex))


def _product(multiply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Parts]:
    def product(a: Any, b: Any) -> Parts:
        if not _is_complex(a):
            return Parts(multiply(a, b.real), multiply(a, b.imag))
        if not _is_complex(b):
            return Parts(multiply(a.real, b), multiply(a.imag, b))
        return Parts(
            multiply(a.real, b.real) - multiply(a.imag, b.imag),
            multiply(a.real, b.imag) + multiply(a.imag, b.real),
        )

    return product


_mul = _product(lambda a, b: a * b)


def _div(a: Any, b: Any) -> Parts:
    if _is_complex(b):
        a, b = _mul(a, Parts(b.real, -b.imag)), b.real * b.real + b.imag * b.imag
    return Parts(a.real / b, a.imag / b)


def _add(a: Any, b: Any, alpha: Any = 1) -> Parts:
    a, b = _parts(a), _parts(b) if alpha == 1 else _mul(_parts(b), alpha)
    return Parts(a.real + b.real, a.imag + b.imag)


def _polar(size: torch.Tensor, angle: torch.Tensor) -> Parts:
    return Parts(size * angle.cos(), size * angle.sin())


def _abs(z: Parts) -> Any:
    return (z.real * z.real + z.imag * z.imag).sqrt()


def _converted(x: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if dtype is None:
        return x
    if dtype.is_complex:
        return Parts(*(part.to(REAL_DTYPES[dtype]) for part in _parts(x)))
    if dtype == torch.bool:
        return (x.real != 0) | (x.imag != 0)
    return x.real.to(dtype)


FORMULAS: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Parts(*x.unbind(-1)),
    "view_as_real": Parts.stacked,
    "complex": lambda real, imag: Parts(*torch.broadcast_tensors(real, imag)),
    "polar": _polar,
    "_conj": lambda z: Parts(z.real, -z.imag),
    "_conj_physical": lambda z: Parts(z.real, -z.imag),
    "_to_copy": _converted,
    "convert_element_type": _converted,
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "mul": _mul,
    "div": _div,
    "reciprocal": lambda z: _div(1, z),
    "mm": _product(torch.mm),
    "bmm": _product(torch.bmm),
    "exp": lambda z: _polar(z.real.exp(), z.imag),
    "abs": _abs,
    "masked_fill": lambda z, mask, x: Parts(*(a.masked_fill(mask, b) for a, b in zip(z, _parts(x)))),
    "sgn": lambda z: _div(z, torch.where((size := _abs(z)) == 0, 1, size)),
}

# These do the same to each part, if all of their data are complex.
LINEAR = {
    *("alias", "detach", "clone", "view", "_unsafe_view", "reshape", "expand", "squeeze", "unsqueeze", "t"),
    *("transpose", "permute", "slice", "select", "flip", "roll", "repeat", "cat", "stack", "where", "index"),
    *("index_select", "gather", "slice_scatter", "select_scatter", "slice_backward", "select_backward"),
    *("split", "split_with_sizes", "unbind", "neg", "sum", "mean", "cumsum", "zeros", "zeros_like"),
}


def on_parts(schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
    """Its results, of which the complex ones are `Parts`, as such operands are. None for an unknown call."""
    if schema.namespace not in ("aten", "prims"):
        return None
    if schema.name in FORMULAS:
        return [FORMULAS[schema.name](*args, **kwargs)]
    tensors: list[torch.Tensor] = []
    mapped((args, kwargs), torch.Tensor, tensors.append)
    if schema.name not in LINEAR or any(each.is_floating_point() for each in tensors):
        return None
    arguments = mapped((args, kwargs), torch.dtype, lambda dtype: REAL_DTYPES.get(dtype, dtype))
    is_view = schema.name in ("view", "_unsafe_view")  # A part has other strides than the whole
    operator = torch.reshape if is_view else schema.operator
    real_args, real_kwargs = mapped(arguments, Parts, lambda z: z.real)
    imag_args, imag_kwargs = mapped(arguments, Parts, lambda z: z.imag)
    real, imag = operator(*real_args, **real_kwargs), operator(*imag_args, **imag_kwargs)
    return [Parts(real, imag)] if isinstance(real, torch.Tensor) else list(map(Parts, real, imag))
