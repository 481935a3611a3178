"""An ONNX model, whose weights are read when a node needs them."""

from __future__ import annotations

import heapq
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]


def subgraphs(node: Any) -> list[Any]:
    return [graph for a in node.attribute for graph in ([a.g] if a.HasField("g") else a.graphs)]


def tensors_within(node: Any) -> Iterator[Any]:
    yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for graph in subgraphs(node):
        yield from graph.initializer
        for inner in graph.node:
            yield from tensors_within(inner)


def names_read(node: Any) -> list[str]:
    """Its inputs, and what its subgraphs take from the scope around them, each once."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {entry.name for entry in [*graph.input, *graph.initializer]}
        own.update(name for inner in graph.node for name in inner.output)
        names += [name for inner in graph.node for name in names_read(inner) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def domain_of(entry: Any) -> str:
    return "onnx" if entry.domain in ("", "ai.onnx") else str(entry.domain)


def in_execution_order(nodes: list[Any]) -> list[Any]:
    """The file's own order, where that is possible. Not every exporter sorts its nodes."""
    made = {name for node in nodes for name in node.output}
    waiting = [{name for name in names_read(node) if name in made} for node in nodes]
    readers = defaultdict(list)
    for number, names in enumerate(waiting):
        for name in names:
            readers[name].append(number)
    ready = [number for number, names in enumerate(waiting) if not names]
    order = []
    while ready:
        order.append(nodes[heapq.heappop(ready)])
        for name in order[-1].output:
            for number in readers.pop(name, []):
                waiting[number].discard(name)
                if not waiting[number]:
                    heapq.heappush(ready, number)
    if len(order) != len(nodes):
        raise ValueError("its graph has a cycle")
    return order


class Model:
    def __init__(self, source: Any) -> None:
        self.path = Path(source) if isinstance(source, (str, os.PathLike)) else None
        self.name = str(self.path or "the model")
        try:
            self.proto = source if self.path is None else onnx.load(str(self.path), load_external_data=False)
            if not isinstance(self.proto, onnx.ModelProto) or not self.proto.graph.node:
                raise ValueError("it has no nodes")
            self._inline_functions()
            self.nodes = in_execution_order(list(self.proto.graph.node))
        except (DecodeError, ValueError) as error:
            raise ValueError(f"{self.name}: not an ONNX model ({error}). Export or copy it again") from error
        self.graph = self.proto.graph
        self.opsets = {domain_of(entry): entry.version for entry in self.proto.opset_import}
        self.functions = {(function.domain, function.name) for function in self.proto.functions}
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        for tensor in [*self.graph.initializer, *(t for node in self.nodes for t in tensors_within(node))]:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                self._external_place(tensor)

    def _inline_functions(self) -> None:
        """A function of another opset than the model's stays a single node."""
        if self.proto.functions:
            self.proto = onnx.inliner.inline_local_functions(self.proto)

    def _external_place(self, tensor: Any) -> tuple[Path, int, int]:
        """Models come from strangers and dumps get shared, so no name or link may lead out of the folder."""
        where = f"{self.name}: the tensor '{tensor.name}'"
        if self.path is None:
            raise ValueError(f"{where} is in an external file. Give the model's path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = (self.path.parent / location).resolve()
        # Hugging Face's cache links both the model and its data into another folder.
        folders = {self.path.parent.resolve(), self.path.resolve().parent}
        if folders.isdisjoint(file.parents):
            raise ValueError(f"{where} is in '{location}', outside the model's folder. Save the model again")
        size = file.stat().st_size if file.is_file() else -1
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise ValueError(f"{where} is in '{location}', which is missing or cut short. Copy that file too")
        return file, offset, length

    def _fill(self, tensor: Any) -> None:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return
        path, offset, length = self._external_place(tensor)
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def initializer(self, name: str) -> Any:
        """With its data, which the model itself does not keep."""
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.initializers[name])
        self._fill(tensor)
        return tensor

    def complete(self, node: Any) -> Any:
        """A copy with the data of the tensors among its attributes."""
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        for tensor in tensors_within(copy):
            self._fill(tensor)
        return copy
