"""The backend tvm[:TARGET]."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from .adapter import Call, Declined, Unavailable
from .frameworks import first_line, importing

with importing("apache-tvm onnx"):
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    from .onnx_operators import BUILDERS, node_of

PROGRAMS_KEPT = 256

# Relax has no such operator, cannot compile it for truth values, or would leave it to NumPy in the importer.
LACKING = {"celu", "normalize", "rotary_embedding", "cross_entropy", "arange", "all", "any"}

NO_KERNEL = re.compile(
    r"not (?:yet |currently )?supported|unsupported|only supports?|"
    # How an operator that was written for fp32 alone refuses 16 bits
    r"unknown intrinsic|must have the same datatype|only applies to float|to have float dtype",
    re.IGNORECASE,
)


def target_named(text: str) -> Any:
    """A kind, a tag, JSON, or a kind with options as in `llvm -mcpu=haswell`, which TVM no longer reads."""
    kind, *words = text.split()
    try:
        if kind.startswith("{") or not words:
            return tvm.target.Target(text)
        options = (word.lstrip("-").partition("=") for word in words)
        return tvm.target.Target({"kind": kind, **{key: _option(key, value) for key, _, value in options}})
    except Exception as error:  # It raises several kinds
        raise Unavailable(
            f"TVM cannot read the target '{text}' ({first_line(error)}). "
            'Name one such as llvm, cuda or {"kind": "llvm", "mcpu": "haswell"}'
        ) from error


def _option(key: str, value: str) -> Any:
    if key in ("mattr", "keys", "libs"):
        return value.split(",")
    try:
        return json.loads(value or "true")
    except ValueError:
        return value


class TvmAdapter:
    def __init__(self, target: str) -> None:
        self._target = target_named(target)
        self._device = tvm.device(self._target.get_target_device_type())
        self._program = functools.lru_cache(PROGRAMS_KEPT)(self._compile)
        self.operators: Collection[str] = BUILDERS.keys() - LACKING
        self.version = f"{tvm.__version__} for {self._target}"
        try:
            if not self._device.exist:
                raise RuntimeError("it finds no such device")
            self.is_healthy()
        except Exception as error:
            raise Unavailable(
                f"TVM {tvm.__version__} cannot run code for '{target}' here ({first_line(error)}). Check the "
                "device and its driver, or name an interpreter whose TVM is built for it with --python"
            ) from error

    def run(self, call: Call) -> tuple[Sequence[Array], str]:
        node = node_of(call)
        feeds = node.feeds()
        if not feeds:
            raise Declined("its operands are all numbers, which the importer folds")
        if node.kind == "MaxPool" and node.outputs > 1:
            raise Declined("Relax's pools give no indices")
        try:
            program, implementation = self._program(node.model(node.opset).SerializeToString())
        except Exception as error:
            if isinstance(error, NotImplementedError) or NO_KERNEL.search(first_line(error)):
                raise Declined(f"{node.kind}: {first_line(error)}") from error
            raise
        returned = program["main"](*(tvm.runtime.tensor(x, self._device) for x in feeds.values()))
        self._device.sync()
        outputs = [returned] if node.outputs == 1 else returned
        return node.results([y.numpy() for y in outputs], call), implementation

    def is_healthy(self) -> bool:
        """After some errors, a device fails every later call."""
        call = Call("neg", {"input": Array("fp32", np.ones(2, np.float32))}, {}, "fp32", (2,))
        return bool(self.run(call)[0][0].data[0] == -1)

    def _compile(self, serialized: bytes) -> tuple[Any, str]:
        """A program, and the Relax operators that it is made of."""
        model = onnx.load_from_string(serialized)
        # The importer prints what it then raises, and warns that the results' types are left to it.
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            module = _built(model) if model.graph.node[0].op_type in UNIMPORTED else from_onnx(model)
        steps = [binding.value for block in module["main"].body.blocks for binding in block.bindings]
        names = [_name_of(step) for step in steps if isinstance(step, relax.Call)]
        program = relax.VirtualMachine(tvm.compile(module, self._target), self._device)
        return program, f"{' '.join(dict.fromkeys(names)) or 'no kernel'} for {self._target.kind.name}"


def _name_of(step: Any) -> str:
    return str(step.args[0].name_hint if step.op.name == "relax.call_tir" else step.op.name)


def _silu(x: Any, alpha: float) -> Any:
    if alpha != 1:
        raise Declined("Relax has no operator for the quick GELU")
    return relax.op.nn.silu(x)


def _attention(q: Any, k: Any, v: Any, mask: Any = None, *, is_causal: int, scale: Any = None) -> Any:
    if int(q.ty.shape[1]) != int(k.ty.shape[1]):
        raise Declined("Relax lowers no attention with grouped heads")
    if mask is not None and str(mask.ty.dtype) == "bool":
        raise Declined("Relax's attention takes no mask of truth values")
    by_token = [relax.op.permute_dims(x, [0, 2, 1, 3]) for x in (q, k, v)]
    factor = None if scale is None else tvm.tirx.FloatImm("float32", scale)
    y = relax.op.nn.attention(*by_token, mask, factor, "TopLeft" if is_causal else None)
    return relax.op.permute_dims(y, [0, 2, 1, 3])


def _nll_loss(*operands: Any, reduction: bytes, ignore_index: int) -> Any:
    return relax.op.nn.nll_loss(*operands, reduction=reduction.decode(), ignore_index=ignore_index)


# Nodes that Relax has an operator for, and its importer does not read.
UNIMPORTED: dict[str, Any] = {
    "QuickGelu": _silu,
    "Attention": _attention,
    "NegativeLogLikelihoodLoss": _nll_loss,
}


def _built(model: Any) -> Any:
    node = model.graph.node[0]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    parameters = []
    for each in model.graph.input:
        shape = [extent.dim_value for extent in each.type.tensor_type.shape.dim]
        dtype = str(onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type))
        parameters.append(relax.Var(each.name, relax.TensorType(shape, dtype)))
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(UNIMPORTED[node.op_type](*parameters, **attributes)))
    return builder.get()


def open_adapter(argument: str) -> TvmAdapter:
    return TvmAdapter(argument.strip() or "llvm")
