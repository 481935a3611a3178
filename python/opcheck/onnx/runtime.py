"""Runs nodes through ONNX Runtime, each in a session of its own.

Within one session, the CPU provider passes unrounded fp32 values between fp16 nodes, so the tensors that it
shows are not those that its kernels read. Alone, a node reads exactly what is recorded.
"""

from __future__ import annotations

import ctypes
import math
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from ..arrays import DTYPES, Array
from .model import Model
from .values import CODE_OF_DTYPE, DTYPE_OF_CODE, Opaque, Value, from_proto, to_proto

CPU = "CPUExecutionProvider"


class NodeError(Exception):
    """ONNX Runtime could not run a node."""


def _type_of(kind: str) -> Any:
    outer, _, inner = kind[:-1].partition("(")
    if outer == "tensor":
        return helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), None)
    if outer == "seq":
        return helper.make_sequence_type_proto(_type_of(inner))
    raise NodeError(f"a value of the type {kind} cannot be passed to it")


def _to_runtime(array: Array) -> Any:
    data = np.array(array.data, order="C")
    if array.dtype == "bf16" or array.dtype.startswith("fp8"):
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(data, CODE_OF_DTYPE[array.dtype])
    return onnxruntime.OrtValue.ortvalue_from_numpy(data)


def _from_runtime(value: Any) -> Value:
    if not value.has_value():
        return Opaque("optional")
    dtype = DTYPE_OF_CODE.get(value.element_type()) if value.is_tensor() else None
    if dtype is None:
        return Opaque(value.data_type(), value)
    if DTYPES[dtype].is_sub_byte:
        packed = ctypes.string_at(value.data_ptr(), (math.prod(value.shape()) + 1) // 2)
        return from_proto(
            onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed)
        )
    data = np.empty(value.shape(), DTYPES[dtype].storage)
    ctypes.memmove(data.ctypes.data, value.data_ptr(), data.nbytes)
    return Array(dtype, data)


def _resolved(provider: Any) -> tuple[str, dict[str, Any]]:
    """From "cuda", "CUDAExecutionProvider", or either with its options."""
    typed, options = (provider, {}) if isinstance(provider, str) else provider
    available = onnxruntime.get_available_providers()
    for name in available:
        if name.lower() in (typed.lower(), f"{typed.lower()}executionprovider"):
            return name, dict(options)
    raise ValueError(f"this onnxruntime has no provider '{typed}'. It has {', '.join(available)}")


class Runtime:
    def __init__(self, providers: Any = None) -> None:
        listed: Sequence[Any] = [providers] if isinstance(providers, str) else providers or []
        self.providers = dict(map(_resolved, listed))
        self.providers.setdefault(CPU, {})

    def environment(self) -> dict[str, Any]:
        return {
            "framework": "onnx",
            "versions": {
                "python": platform.python_version(),
                "onnx": onnx.__version__,
                "onnxruntime": onnxruntime.__version__,
            },
            "platform": f"{platform.system()} {platform.machine()}",
            "providers": list(self.providers),
        }

    def _session(self, model: Any, options: Any, names: list[str]) -> Any:
        options.log_severity_level = 4
        providers = [(name, self.providers[name]) for name in names]
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        session.disable_fallback()
        return session

    def optimized(self, model: Model, folder: Path) -> Model:
        """With ONNX Runtime's fusions, but without the layouts that it keeps for one processor."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(folder / "optimized.onnx")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            source = str(model.path) if model.path else model.proto.SerializeToString()
            self._session(source, options, list(self.providers))
        except Exception as error:  # Its exceptions share no narrower base
            raise ValueError(
                f"{model.name}: ONNX Runtime cannot optimise it ({error}). Capture it as it is"
            ) from error
        return Model(options.optimized_model_filepath)

    def run(
        self, model: Model, node: Any, values: dict[str, Value], constants: set[str]
    ) -> tuple[list[Value], str]:
        """The outputs that the node names, and the provider that computed them."""
        outputs = [name for name in node.output if name]
        graph = onnx.GraphProto(
            name="node", node=[node], output=[onnx.ValueInfoProto(name=n) for n in outputs]
        )
        feeds = {}
        for name, value in values.items():
            # Kernels pack constant weights in advance, and NumPy cannot feed 4-bit elements.
            if isinstance(value, Array) and (name in constants or DTYPES[value.dtype].is_sub_byte):
                graph.initializer.append(to_proto(value, name))
            elif isinstance(value, Array):
                graph.input.append(
                    helper.make_tensor_value_info(name, CODE_OF_DTYPE[value.dtype], value.data.shape)
                )
                feeds[name] = _to_runtime(value)
            elif isinstance(value.content, onnx.TensorProto):
                graph.initializer.append(value.content)
                graph.initializer[-1].name = name
            elif value.content is None:
                raise NodeError(f"its input '{name}' ({value.kind}) cannot be passed to it")
            else:
                graph.input.append(helper.make_value_info(name, _type_of(value.kind)))
                feeds[name] = value.content
        alone = onnx.ModelProto(
            graph=graph,
            ir_version=max(model.proto.ir_version, 4),
            opset_import=model.proto.opset_import,
            functions=model.proto.functions,
        )
        try:
            session, provider = self._first_able(alone.SerializeToString())
            return [_from_runtime(value) for value in session.run_with_ort_values(outputs, feeds)], provider
        except Exception as error:
            raise NodeError(" ".join(str(error).split())) from error

    def _first_able(self, model: bytes) -> tuple[Any, str]:
        """Each provider is asked alone, since ONNX Runtime does not say when the CPU stands in for one."""
        for name in self.providers:
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            if name == CPU:
                return self._session(model, options, [name]), name
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            try:
                return self._session(model, options, [name]), name
            except Exception:
                continue
        raise AssertionError("the CPU is always among the providers")
