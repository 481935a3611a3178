"""Answers the checker's requests with an adapter."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import DTYPES, Array
from .adapter import Adapter, Call, Declined, Unavailable
from .channel import Channel
from .used_files import UsedFiles

ALIGNMENT = 256


def serve(channel: Channel, kind: str, argument: str) -> None:
    used_files = UsedFiles()
    try:
        adapter: Adapter = importlib.import_module(f".{kind}_backend", __package__).open_adapter(argument)
    except Unavailable as error:
        channel.refuse(str(error))
    except ImportError as error:
        channel.refuse(f"{describe(error)}. Install it for {sys.executable}, or name another with --python")
    except Exception as error:
        channel.refuse(describe(error))
    else:
        used_files.list_new_libraries()
        channel.greet(str(adapter.version), sorted(adapter.operators), getattr(adapter, "strided", True))
        for request in channel.requests():
            memory = np.frombuffer(channel.memory(request["size"]), np.uint8, request["size"])
            reply = answer(adapter, request, memory)
            used_files.list_new_libraries()
            channel.send(id=request["id"], **reply)


def answer(adapter: Adapter, request: dict[str, Any], memory: NDArray[Any]) -> dict[str, Any]:
    try:
        call = call_of(request, memory)
        results, implementation = adapter.run(call)
        outputs = deliver(results, call, request, memory)
    except Declined as reason:
        return {"status": "declined", "message": str(reason) or "it declined this call"}
    except Exception as error:
        return {"status": "failed", "message": describe(error), "restart": not is_healthy(adapter)}
    return {"status": "done", "outputs": outputs, "implementation": implementation}


def is_healthy(adapter: Any) -> bool:
    try:
        return bool(adapter.is_healthy())
    except Exception:
        return False


def describe(error: BaseException) -> str:
    """The exception, and the first line outside opcheck that led to it."""
    own = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = traceback.extract_tb(error.__traceback__)
    places = [f for f in frames if not f.filename.startswith((own, "<")) and "importlib" not in f.filename]
    places = [f for f in places if f.filename == places[0].filename]
    where = f" ({places[-1].filename}, line {places[-1].lineno})" if places else ""
    return f"{type(error).__name__}: {error}{where}"


def view(memory: NDArray[Any], placement: dict[str, Any]) -> Array:
    storage = np.dtype(DTYPES[placement["dtype"]].storage)
    strides = [stride * storage.itemsize for stride in placement["strides"]]
    data: NDArray[Any] = np.ndarray(placement["shape"], storage, memory.data, placement["offset"], strides)
    return Array(placement["dtype"], data)


def value_of(attribute: dict[str, Any]) -> Any:
    """NaN and the infinities come as text."""
    if attribute["kind"] == "real":
        return float(attribute["value"])
    if attribute["kind"] == "reals":
        return [float(item) for item in attribute["value"]]
    return attribute["value"]


def call_of(request: dict[str, Any], memory: NDArray[Any]) -> Call:
    buffers = [view(memory, placement) for placement in request["outputs"]]
    return Call(
        op=request["op"],
        inputs={name: view(memory, placement) for name, placement in request["inputs"].items()},
        attributes={name: value_of(attribute) for name, attribute in request["attributes"].items()},
        dtype=buffers[0].dtype,
        shape=buffers[0].data.shape,
        parameters=request["parameters"],
        defaults={name for name, attribute in request["attributes"].items() if attribute["default"]},
        buffers=buffers,
        memory=memory[: request["spare"]],
    )


def deliver(
    results: Sequence[Array], call: Call, request: dict[str, Any], memory: NDArray[Any]
) -> list[dict[str, Any]]:
    """Says where each result lies, after copying those that are not in their buffers to the spare room."""
    if len(results) > len(call.buffers):
        raise ValueError(f"the kernel gave {len(results)} results, but this call has {len(call.buffers)}")
    outputs = []
    free = request["spare"]
    for i, result in enumerate(results):
        buffer = call.buffers[i]
        shape = list(result.data.shape)
        if result.data.shape != buffer.data.shape:
            raise ValueError(
                f"result {i} has shape {shape}, but this call must give {list(buffer.data.shape)}"
            )
        offset = request["outputs"][i]["offset"]
        if result is not buffer:
            offset = free
            room = np.ndarray(shape, DTYPES[result.dtype].storage, memory.data, offset)
            np.copyto(room, result.data, casting="equiv")
            free += -(-room.nbytes // ALIGNMENT) * ALIGNMENT
        outputs.append({"dtype": result.dtype, "shape": shape, "offset": offset})
    return outputs
