"""Tells which exported tensors were the operands of code outside the dispatcher."""

from __future__ import annotations

import inspect
from typing import NamedTuple

import torch

from .memory import Site, Watched, has_memory
from .origins import Scope, user_frames


class Export(NamedTuple):
    """A tensor's memory passing to other code, or from it."""

    memory: Watched
    dtype: torch.dtype
    shape: torch.Size
    site: Site
    time: int
    instructions: list[int]  # The offset in each of the user's running functions, outermost first
    is_argument: bool  # The innermost of them was given the tensor


def export_of(tensor: torch.Tensor, memory: Watched, site: Site, time: int) -> Export:
    frames = list(user_frames()) if site.origin.scope is Scope.SCRIPT else []
    is_argument = False
    if frames and frames[0].f_code.co_argcount:
        names, _, _, values = inspect.getargvalues(frames[0])
        given = filter(has_memory, map(values.get, names))
        is_argument = any(memory.storage.holds(each) for each in given if each is not None)
    instructions = [frame.f_lasti for frame in reversed(frames)]
    return Export(memory, tensor.dtype, tensor.shape, site, time, instructions, is_argument)


def feeds(operand: Export, result: Export | None) -> bool:
    """Whether one piece of code may have exported both. No operator ran between the two."""
    if operand.site.origin.scope is Scope.MODEL:
        return result is None or result.site.origin.scope is Scope.MODEL
    if result is None or operand.shape.numel() == 1:  # Such as a loss that is logged
        return False
    # A loop that reads out one batch's result and then loads the next batch has jumped back.
    return operand.time > result.time or operand.instructions < result.instructions


def feeds_import(operand: Export, result: Export) -> bool:
    """A script imports its inputs too, so the two must share a module, a line or a kernel's wrapper."""
    first, second = operand.site.origin, result.site.origin
    if second.scope is Scope.MODEL:
        is_close = first.module == second.module
    else:
        is_wrapper = operand.is_argument and operand.instructions[:-1] == result.instructions[:-1]
        is_close = is_wrapper or first.source == second.source
    return operand.dtype.is_floating_point and is_close and feeds(operand, result)
