"""The backend torch:DEVICE."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

from ..arrays import Array
from .adapter import Call, Declined
from .frameworks import attributes_of, first_line, importing, with_lists

# A missing kernel must not run on the CPU instead. The libraries read these as they load.
os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK="0", PT_HPU_PLACE_ON_CPU="none", PYTORCH_DEBUG_XPU_FALLBACK="1")

with importing("torch"):
    import torch
    from torch import Tensor

    from ..pytorch.tensors import TORCH_DTYPES, from_array, to_array
    from . import torch_functions as table
    from .torch_device import FallbackWatch, describe, open_device, synchronize
    from .torch_saved import gradients_from_saved, results_with_saved

NO_KERNEL = re.compile(
    r"not implemented for|not (?:currently |yet )?(?:implemented|supported) (?:for|on) |"
    r"does(?: not|n't) support (?:float|bfloat|half|double|int|bool)|unsupported (?:dtype|data ?type)|"
    r"mixed dtype|expected scalar type",
    re.IGNORECASE,
)

# What the checker notes of a call, or the result's dtype says too. No function takes them.
NOTES = ("wrt", "holds", "in_place", "last_node", "accumulated", "dtype", "sparse")


class TorchAdapter:
    def __init__(self, device: str) -> None:
        self._device = open_device(device)
        self._fallbacks = FallbackWatch()
        self._functions = dict(table.FUNCTIONS)
        if device.startswith("npu"):
            self._functions.update(table.npu_functions(sys.modules["torch_npu"]))
        forward = self._functions.keys() - table.WITHOUT_GRADIENT
        gradients = {f"{op}_backward" for op in forward if not op.endswith("_backward_data")}
        self.operators: Collection[str] = self._functions.keys() | gradients
        self.version = describe(self._device)

    def run(self, call: Call) -> tuple[Sequence[Array], str]:
        call.require_dtypes(TORCH_DTYPES)
        dtype = TORCH_DTYPES[call.dtype]
        attributes = attributes_of(call)
        try:
            with self._fallbacks.watching():
                tensors = {name: from_array(array, self._device) for name, array in call.inputs.items()}
                if call.op in self._functions:
                    operands = _converted(call.op, tensors, dtype)
                    results = self._with_statistics(call, {**attributes, **operands})
                    results = results or self._forward(call.op, operands, attributes, dtype, call.shape)
                    name = call.op
                else:
                    op = call.op.removesuffix("_backward")
                    results, name = self._gradients(op, tensors, attributes, dtype)
                synchronize(self._device)
        except (RuntimeError, TypeError) as error:
            if isinstance(error, NotImplementedError) or NO_KERNEL.search(first_line(error)):
                raise Declined(first_line(error)) from error
            raise
        return [to_array(result) for result in results], f"{name} on {self._device}"

    def is_healthy(self) -> bool:
        """After some errors, a device fails every later call."""
        return bool(torch.ones(1, device=self._device).add(1).item() == 2)

    def _with_statistics(self, call: Call, arguments: dict[str, Any]) -> list[Tensor]:
        """Empty unless the dump has room for them."""
        results = results_with_saved(call.op, arguments, self._device) if len(call.buffers) > 1 else None
        return [y.reshape(buffer.data.shape) for y, buffer in zip(results or (), call.buffers)]

    def _forward(
        self,
        op: str,
        tensors: dict[str, Tensor],
        attributes: dict[str, Any],
        dtype: torch.dtype,
        shape: Sequence[int],
    ) -> list[Tensor]:
        arguments = {name: value for name, value in attributes.items() if name not in NOTES}
        arguments.update(with_lists(tensors))
        if op in table.CONVERTING:
            arguments["dtype"] = dtype
        if op in table.SHAPED:
            arguments = {name: value for name, value in arguments.items() if name not in ("size", "other")}
            arguments["shape"] = list(shape)
        if op in ("arange", "full", "bernoulli"):
            arguments["device"] = self._device
        if op in ("dropout", "bernoulli"):
            torch.manual_seed(0)  # Or --repeat would find that it changes
        returned = self._functions[op](**arguments)
        first, *others = [returned] if isinstance(returned, Tensor) else returned
        if first.dtype == dtype:
            return [first, *others]
        # An in-place call rounds the promoted result, and other frameworks' indices are narrower.
        if op in table.PROMOTING or not first.is_floating_point():
            return [first.to(dtype), *others]
        raise Declined(f"it gives {first.dtype} for these operands, not {dtype}")

    def _gradients(
        self, op: str, tensors: dict[str, Tensor], attributes: dict[str, Any], dtype: torch.dtype
    ) -> tuple[list[Tensor], str]:
        if given := gradients_from_saved(op, {**attributes, **tensors}, self._device):
            return given, f"ATen's gradient of {op}"
        saved = {name: tensors.pop(name) for name in list(tensors) if name.startswith("saved.")}

        def taken(prefix: str) -> dict[int, Tensor]:
            names = [name for name in tensors if name.partition(".")[0] == prefix]
            return {int(name.partition(".")[2] or 0): tensors.pop(name) for name in names}

        incoming, recorded = taken("grad_output"), taken("result")
        seed = incoming[min(incoming)]
        if op == "dropout" and attributes.get("training") and 0 < attributes["p"] < 1:
            if not recorded:
                raise Declined("dropout is random, and its mask is not recorded")
            scale = 1 / (1 - attributes["p"])
            gradient = torch.ops.aten.native_dropout_backward(seed, recorded[0] != 0, scale)
            return [gradient], "native_dropout_backward"
        if attributes.get("holds", "input") != "input":
            op = _last_step(op, tensors, attributes)
        operands = _converted(op, tensors, seed.dtype)
        wanted = attributes["wrt"].split(",")
        if seed.dtype == dtype and operands[wanted[0]].element_size() < dtype.itemsize:
            # Recorded before it was rounded to the operand's dtype, as for softmax(x, dtype=torch.float32)
            operands.update({name: operands[name].to(dtype) for name in wanted})
        leaves = [operands[name].requires_grad_() for name in wanted]
        results = self._forward(op, operands, attributes, seed.dtype, seed.shape)
        if 1 in recorded and not results[1].is_floating_point() and (results[1] != recorded[1]).any():
            raise Declined("it picks other elements among equals than the recorded call did")
        if saved and not ("saved.output" in saved and torch.equal(results[0], saved["saved.output"])):
            raise Declined("its forward call does not give what the recorded one saved")
        flowing = [i for i in incoming if results[i].requires_grad]
        gradients = torch.autograd.grad(
            [results[i] for i in flowing],
            leaves,
            [incoming[i].reshape(results[i].shape) for i in flowing],
            materialize_grads=True,
        )
        if gradients[0].dtype != dtype:  # Recorded on the other side of autocast's conversion
            dtypes = [dtype] + [tensors[name].dtype for name in wanted[1:]]
            gradients = tuple(gradient.to(each) for gradient, each in zip(gradients, dtypes))
        return list(gradients), f"autograd from {type(results[0].grad_fn).__name__}"


def _last_step(op: str, tensors: dict[str, Tensor], attributes: dict[str, Any]) -> str:
    """Changes a call into its last step, whose gradient is all that msProbe's entry holds."""
    if op != "cross_entropy" or attributes.pop("label_smoothing", 0) or tensors["target"].is_floating_point():
        raise Declined(f"no kernel gives the gradient of the {attributes['holds']}, which the entry holds")
    tensors["input"] = tensors["input"].log_softmax(min(tensors["input"].dim() - 1, 1))
    return "nll_loss"


def _converted(op: str, tensors: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """The operands as the recorded kernel got them, given that its result has `dtype`."""
    dtypes = {tensor.dtype for tensor in tensors.values()}
    takes_any = op in table.CONVERTING or (op in table.PROMOTING and dtype in dtypes)
    is_autocast = any(tensor.dtype != dtype for name, tensor in tensors.items() if name != "attn_mask")

    def operand(name: str, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.long() if name in ("index", "target") else tensor
        if not dtype.is_floating_point or takes_any:
            return tensor
        rounded = op in table.ROUNDING and is_autocast
        return tensor.to(dtype) if rounded or tensor.element_size() < dtype.itemsize else tensor

    return {name: operand(name, tensor) for name, tensor in tensors.items()}


def open_adapter(argument: str) -> TorchAdapter:
    return TorchAdapter(argument or "cpu")
