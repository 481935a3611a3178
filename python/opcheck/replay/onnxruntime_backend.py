"""The backend onnxruntime[:PROVIDER]."""

from __future__ import annotations

import ctypes
import functools
import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import DTYPES, Array
from .adapter import Call, Declined, Unavailable
from .frameworks import first_line, importing

with importing("onnx onnxruntime"):
    import onnx
    import onnxruntime as ort

    from .onnx_node import DTYPE_NAMES, ELEMENT_TYPES, NUMPY_DTYPES, Node, Values
    from .onnx_operators import BUILDERS, node_of

CPU = "CPUExecutionProvider"
BF16_OPSET = 22  # Most operators take bf16 only from here on
SESSIONS_KEPT = 128

NO_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|Type Error: Type '.*is invalid|fallback to CPU EP has been explicitly disabled|"
    r"is under development|No Op registered|only supports?|not supported|unsupported",
    re.IGNORECASE,
)


def provider_named(name: str) -> str:
    available: list[str] = ort.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    raise Unavailable(
        f"ONNX Runtime {ort.__version__} has no provider '{name}'. Name one of {', '.join(available)}, "
        "or install the build that has it, such as onnxruntime-gpu for CUDA"
    )


class OnnxRuntimeAdapter:
    def __init__(self, provider: str) -> None:
        self._provider = provider_named(provider)
        self._session = functools.lru_cache(SESSIONS_KEPT)(self._open)
        self.operators: Collection[str] = BUILDERS.keys()
        # A provider whose driver is missing leaves the session to the CPU, with no more than a warning.
        probe = Node("Relu", [np.zeros(1, np.float32)]).model(18).SerializeToString()
        try:
            session = ort.InferenceSession(probe, providers=[self._provider], enable_fallback=False)
            problem = "" if self._provider in session.get_providers() else "its libraries did not load"
        except Exception as error:  # Its exceptions have no common base
            problem = first_line(error)
        if problem:
            raise Unavailable(f"{self._provider} cannot start ({problem}). Check its device and driver")
        self.version = f"{ort.__version__} on {self._provider}"
        if "use_tf32" in (settings := session.get_provider_options().get(self._provider, {})):
            self.version += f", use_tf32={settings['use_tf32']}"

    def run(self, call: Call) -> tuple[Sequence[Array], str]:
        node = node_of(call)
        try:
            session, implementation = self._session_for(node)
            feeds = {name: _value_of(x) for name, x in node.feeds().items()}
            outputs = session.run_with_ort_values(None, feeds)
        except Exception as error:
            if not NO_KERNEL.search(str(error)):
                raise
            dtypes = " and ".join(sorted({DTYPE_NAMES[x.dtype] for x in node.feeds().values()}))
            raise Declined(f"{self._provider} has no kernel for this {node.kind} of {dtypes}") from error
        return node.results([_array_of(y) for y in outputs], call), implementation

    def is_healthy(self) -> bool:
        """After some errors, a device fails every later call."""
        return self._provider == CPU

    def _session_for(self, node: Node) -> tuple[Any, str]:
        try:
            return self._session(node.model(node.opset).SerializeToString())
        except Exception as error:
            if node.opset >= BF16_OPSET or not NO_KERNEL.search(str(error)):
                raise
        return self._session(node.model(BF16_OPSET).SerializeToString())

    def _open(self, model: bytes) -> tuple[Any, str]:
        """A session, and what it runs."""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # Its exceptions say it all
        # Each session kept would otherwise hold on to its memory, and to a thread for each core.
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = 1
        kind = onnx.load_from_string(model).graph.node[0].op_type
        if self._provider != CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            session = ort.InferenceSession(model, options, [self._provider], enable_fallback=False)
            return session, f"{kind} on {self._provider}"
        with tempfile.TemporaryDirectory() as folder:
            options.optimized_model_filepath = str(Path(folder) / "planned.onnx")
            session = ort.InferenceSession(model, options, [CPU], enable_fallback=False)
            planned = onnx.load(options.optimized_model_filepath).graph.node
        return session, _described(kind, planned)


def _described(kind: str, planned: Sequence[Any]) -> str:
    """What the CPU provider made of the node."""
    own = [node.op_type for node in planned if not node.name.startswith("InsertedPrecisionFreeCast")]
    steps = "" if own == [kind] else f", expanded to {' '.join(dict.fromkeys(own))}"
    casts = "" if len(own) == len(planned) else ", in fp32 between inserted casts"
    return f"{kind} on {CPU}{steps}{casts}"


def _value_of(x: Values) -> Any:
    name = DTYPE_NAMES[x.dtype]
    if x.dtype == DTYPES[name].storage:
        return ort.OrtValue.ortvalue_from_numpy(x)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(DTYPES[name].storage), ELEMENT_TYPES[name])


def _array_of(value: Any) -> Values:
    """By its address, since `numpy()` lacks bf16 and fp8."""
    dtype = next(NUMPY_DTYPES[name] for name, code in ELEMENT_TYPES.items() if code == value.element_type())
    array = np.empty(value.shape(), dtype)
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def open_adapter(argument: str) -> OnnxRuntimeAdapter:
    return OnnxRuntimeAdapter(argument or CPU)
