"""Small ONNX models, and dumps whose outputs are spoiled."""

import json

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from opcheck.arrays import DTYPES
from opcheck.onnx.values import CODE_OF_DTYPE


def model_of(nodes, inputs, outputs, weights=None, opset=21, **more):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    initializers = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", declared, [ValueInfoProto(name=n) for n in outputs], initializers)
    opsets = [helper.make_opsetid(*pair) for pair in (("", opset), ("com.microsoft", 1), ("own", 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **more)


def records(folder):
    return [json.loads(line) for line in (folder / "opcheck.jsonl").read_text().splitlines()]


def calls(folder):
    return [record for record in records(folder) if record.get("record") == "call"]


def read(folder, reference):
    content = (folder / reference["file"]).read_bytes()
    body = content[8 + int.from_bytes(content[:8], "little") :]
    dtype = helper.tensor_dtype_to_np_dtype(CODE_OF_DTYPE[reference["dtype"]])
    return np.frombuffer(body, dtype).reshape(reference["shape"])


def _spoiled(array):
    """Moves one element: a float by at least a tenth of the largest, an integer by 2."""
    flat = array.copy().reshape(-1)
    with np.errstate(all="ignore"):
        wide = flat.astype(np.float64)
    finite = np.flatnonzero(np.isfinite(wide))
    if finite.size == 0:
        return None
    at = finite[finite.size // 2]
    if flat.dtype == bool:
        flat[at] = not flat[at]
    elif flat.dtype.kind in "iu":
        flat[at] ^= 2
    else:
        step = max(np.abs(wide[finite]).max(), 1) * (0.1 if flat.itemsize > 1 else 1)
        flat[at] = wide[at] - step if wide[at] > 0 else wide[at] + step
    return flat


def spoil(folder):
    """Replaces each call of a dump by one for each of its outputs, with that output spoiled."""
    header, *rest = records(folder)
    lines = [header]
    for call in (record for record in rest if record["record"] == "call" and "skip" not in record):
        for number, output in enumerate(call["outputs"]):
            flat = output and _spoiled(read(folder, output))
            if flat is None:
                continue
            entry = {"dtype": DTYPES[output["dtype"]].safetensors, "shape": output["shape"]}
            head = json.dumps({"tensor": {**entry, "data_offsets": [0, flat.nbytes]}}).encode()
            name = f"spoiled{len(lines)}.safetensors"
            (folder / name).write_bytes(len(head).to_bytes(8, "little") + head + flat.tobytes())
            outputs = list(call["outputs"])
            outputs[number] = {
                "file": name,
                "key": "tensor",
                "dtype": output["dtype"],
                "shape": output["shape"],
            }
            lines.append({**call, "id": f"{call['id']}.{number}", "outputs": outputs})
    (folder / "opcheck.jsonl").write_text(
        "".join(json.dumps(line) + "\n" for line in [*lines, {"record": "end"}])
    )
