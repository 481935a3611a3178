"""Dumps with calls of graphs."""

import itertools
import json

import torch
from safetensors.torch import save_file

from opcheck.pytorch.tensors import dtype_name
from opcheck.pytorch.tracing import trace


def graph_of(call):
    """One step that is the call, after steps that make each floating-point operand a computed one."""
    inputs, steps, operands = [], [], {}
    for number, (parameter, tensor) in enumerate(call["inputs"].items()):
        form = {"dtype": tensor["dtype"], "shape": tensor["shape"]}
        inputs.append({"name": f"x{number}", **form})
        operands[parameter] = f"x{number}"
        # ONNX takes settings, such as a range or the scales of a resize, as small tensors.
        is_setting = "opset" in call and len(tensor["shape"]) <= 1
        if tensor["dtype"] in ("fp16", "bf16", "fp32", "fp64") and not is_setting:
            times_one = {
                "op": "aten::mul.Tensor",
                "inputs": {"self": f"x{number}"},
                "attributes": {"other": 1},
            }
            steps.append({**times_one, "outputs": [{"name": f"t{number}", **form}]})
            operands[parameter] = f"t{number}"
    outputs = [
        y and {"name": f"y{number}", "dtype": y["dtype"], "shape": y["shape"]}
        for number, y in enumerate(call["outputs"])
    ]
    own = {key: call[key] for key in ("op", "opset", "attributes") if key in call}
    steps.append({**own, "inputs": operands, "outputs": outputs})
    names = [y["name"] for y in outputs if y]
    return {"record": "graph", "id": call["id"], "inputs": inputs, "steps": steps, "outputs": names}


def as_graphs(index, wanted=None):
    """Rewrites an index. It keeps the calls with the ids in `wanted`, or all."""
    records = []
    for record in map(json.loads, index.read_text().splitlines()):
        if record.get("record") != "call":
            records.append(record)
        elif wanted is None or record["id"] in wanted:
            inputs = {f"x{number}": tensor for number, tensor in enumerate(record["inputs"].values())}
            outputs = [y for y in record["outputs"] if y]
            members = {"graph": record["id"], "inputs": inputs, "outputs": outputs, "attributes": {}}
            records += [graph_of(record), {**record, **members}]
    index.write_text("".join(json.dumps(record) + "\n" for record in records))


class GraphWriter:
    """Writes calls of PyTorch functions, each with its graph."""

    def __init__(self, folder):
        self.folder = folder
        self.records = [{"format": "opcheck-dump", "version": 1}]
        self.numbers = itertools.count()
        folder.mkdir(exist_ok=True)

    def stored(self, tensor):
        file = f"{next(self.numbers)}.safetensors"
        save_file({"t": tensor.detach().clone(memory_format=torch.contiguous_format)}, self.folder / file)
        return {"file": file, "key": "t", "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}

    def add(self, name, function, inputs, outputs, incoming=None):
        """With `incoming`, the first result's gradient, the outputs are those of the float inputs."""
        traced = trace(function, inputs)
        call = {"record": "call", "id": f"{name}.{len(self.records)}", "op": f"vendor::{name}"}
        call["inputs"] = {key: self.stored(x) for key, x in traced.inputs.items()}
        call["outputs"] = [self.stored(y) for y in outputs]
        if incoming is not None:
            call["inputs"]["grad_output"] = self.stored(incoming)
            wrt = ",".join(key for key, x in traced.inputs.items() if x.is_floating_point())
            call.update(direction="backward", attributes={"wrt": wrt})
        graph = {**traced.graph.record(self.stored), "record": "graph", "id": call["id"]}
        self.records += [graph, {**call, "graph": call["id"]}]

    def close(self):
        records = [*self.records, {"record": "end"}]
        (self.folder / "opcheck.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return self.folder
