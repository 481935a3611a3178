"""Large inputs for scale.py. Files with the same content are hard links, so they take little disk."""

import functools
import hashlib
import itertools
import json
import math
import os
import random
import shutil
import struct
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

LAYERS = 4
MOST_LINKS = 60_000  # ext4 allows 65,000 to a file


def made_once(make: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(make)
    def wrapper(folder: Path, *arguments: Any, **keywords: Any) -> None:
        if not (folder / ".made").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder, *arguments, **keywords)
            (folder / ".made").touch()

    return wrapper


class Stored:
    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float32)
        self.exact = self.values.astype(np.float64)
        self.digest = hashlib.sha256(self.values.tobytes()).hexdigest()[:16]
        x = self.exact
        self.figures = {"min": x.min(), "max": x.max(), "mean": x.mean(), "norm": np.linalg.norm(x)}


@dataclass
class Call:
    op: str
    module: str
    inputs: dict[str, Stored]
    output: Stored


def layer(number: int, rows: int, width: int, variant: str) -> list[Call]:
    """Ten calls, of which the GELU may be a wrong one."""
    draw = np.random.default_rng(number + 100 * (variant == "reseeded"))
    calls: list[Call] = []

    faulty = variant == "faulty"

    def run(op: str, module: str, result: np.ndarray, **inputs: Stored) -> Stored:
        calls.append(Call(op, f"layers.{number}.{module}", inputs, Stored(result)))
        return calls[-1].output

    def linear(module: str, x: Stored) -> Stored:
        weight = Stored(draw.standard_normal((width, width)) / math.sqrt(width))
        return run("linear", module, x.exact @ weight.exact.T, input=x, weight=weight)

    x = Stored(draw.standard_normal((rows, width)) * (math.nan if variant == "nan" else 1))
    h = linear("attention.query", x)
    powers = np.exp(h.exact)
    h = run("softmax", "attention", powers / powers.sum(-1, keepdims=True), input=h)
    h = linear("attention.output", h)
    x = run("add", "attention", x.exact + h.exact, input=x, other=h)
    h = linear("mlp.up", x)
    gate = (
        1 / (1 + np.exp(-1.702 * h.exact)) if faulty else np.vectorize(math.erfc)(-h.exact / math.sqrt(2)) / 2
    )
    h = run("gelu", "mlp", h.exact * gate, input=h)
    h = run("mul", "mlp", h.exact * x.exact, input=h, other=x)
    h = linear("mlp.down", h)
    h = run("add", "mlp", x.exact + h.exact, input=x, other=h)
    run("tanh", "mlp", np.tanh(h.exact), input=h)
    return calls


def write_msprobe(folder: Path, calls: list[Call]) -> None:
    """One dump.json, and a file for each use of a tensor."""
    import torch

    folder = folder / "step0/rank0"
    (folder / "dump_tensor_data").mkdir(parents=True)
    originals: dict[str, tuple[str, int]] = {}

    def described(tensor: Stored, name: str) -> dict[str, Any]:
        file = f"{folder}/dump_tensor_data/{name}.pt"
        original, links = originals.get(tensor.digest, (file, 0))
        if links % MOST_LINKS == 0:
            torch.save(torch.from_numpy(tensor.values), original := file)
        else:
            os.link(original, file)
        originals[tensor.digest] = original, links + 1
        figures = {key.title(): value for key, value in tensor.figures.items()}
        kind = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": tensor.values.shape}
        return {**kind, **figures, "requires_grad": False, "data_name": f"{name}.pt"}

    counters = {call.op: itertools.count() for call in calls}
    entries, parents = {}, {}
    names_by_line: dict[str, list[str]] = {}
    for call in calls:
        api = "Functional" if call.op in ("linear", "gelu", "softmax") else "Torch"
        name = f"{api}.{call.op}.{next(counters[call.op])}.forward"
        entries[name] = {
            "input_args": [
                described(tensor, f"{name}.input.{i}") for i, tensor in enumerate(call.inputs.values())
            ],
            "input_kwargs": {"dim": {"type": "int", "value": -1}} if call.op == "softmax" else {},
            "output": [described(call.output, f"{name}.output.0")],
        }
        parents[name] = f"Module.{call.module}.Block.forward.0"
        names_by_line.setdefault(f"hidden_states = {call.op}(hidden_states)", []).append(name)
    stacks = {
        str(i): [names, [f"File /home/user/project/models/network.py, line {i}, in forward, \n {line}"]]
        for i, (line, names) in enumerate(names_by_line.items())
    }
    index = {"task": "tensor", "level": "L1", "framework": "pytorch", "data": entries}
    for name, content in (("dump", index), ("construct", parents), ("stack", stacks)):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1))


def write_opcheck(folder: Path, calls: list[Call]) -> None:
    (folder / "tensors").mkdir()

    @functools.cache
    def described(tensor: Stored) -> dict[str, Any]:
        shape, file = tensor.values.shape, f"tensors/{tensor.digest}.safetensors"
        header = json.dumps(
            {"tensor": {"dtype": "F32", "shape": shape, "data_offsets": [0, tensor.values.nbytes]}}
        )
        (folder / file).write_bytes(
            struct.pack("<Q", 120) + header.ljust(120).encode() + tensor.values.tobytes()
        )
        kind = {"file": file, "key": "tensor", "dtype": "fp32", "shape": shape}
        return {**kind, **tensor.figures, "checksum": tensor.digest}

    def records() -> Iterator[dict[str, Any]]:
        yield {"format": "opcheck-dump", "version": 1, "environment": {"framework": "pytorch"}}
        producers: dict[Stored, dict[str, Any]] = {}
        for number, call in enumerate(calls):
            name = f"step0/rank0/{call.op}.{number}.forward"
            line = f"hidden_states = {call.op}(hidden_states)"
            yield {
                "record": "call",
                "id": name,
                "op": call.op,
                "inputs": {key: described(x) | producers.get(x, {}) for key, x in call.inputs.items()},
                "attributes": {"dim": -1} if call.op == "softmax" else {},
                "outputs": [described(call.output)],
                "module": call.module,
                "step": 0,
                "rank": 0,
                "source": {
                    "file": "/home/user/project/models/network.py",
                    "line": 9,
                    "function": "forward",
                    "code": line,
                },
            }
            producers[call.output] = {"producer": {"id": name, "output": 0}}
        yield {"record": "end"}

    with (folder / "opcheck.jsonl").open("w") as index:
        index.writelines(json.dumps(record) + "\n" for record in records())


@made_once
def network(folder: Path, layout: str, count: int, variant: str, rows: int, width: int) -> None:
    """`count` calls in one step. The variants: "sound"; "reseeded", with other values; "faulty", where every
    GELU is wrong; "one-fault", where a late one is; and "nan", where the second half is NaN."""
    cached_layer = functools.cache(layer)
    calls: list[Call] = []
    for turn in range(count // 10):
        kinds = {
            "one-fault": "faulty" if turn == count // 12 else "sound",
            "nan": "nan" if turn >= count // 20 else "sound",
        }
        calls += cached_layer(turn % LAYERS, rows, width, kinds.get(variant, variant))
    (write_msprobe if layout == "msprobe" else write_opcheck)(folder, calls)


@made_once
def monitor_log(folder: Path, series: int, steps: int) -> None:
    """With a spike near its end."""
    draw = random.Random(0)
    with (folder / "monitor.jsonl").open("w") as log:
        print(json.dumps({"format": "opcheck-monitor", "version": 1, "rank": 0}), file=log)
        for i in range(series):
            record = {
                "record": "series",
                "id": i,
                "kind": "gradient",
                "name": f"layers.{i}.weight",
                "dtype": "fp32",
            }
            print(json.dumps(record), file=log)
        for step in range(steps):
            sizes = [
                round(draw.uniform(1, 1.2), 5) * (1000 if step == steps - 50 else 1) for _ in range(series)
            ]
            rows = [[i, 16, -size, size, 2 * size] for i, size in enumerate(sizes)]
            print(json.dumps({"record": "step", "step": step, "rows": rows}), file=log)


def save_tiled(file: Path, block: np.ndarray, rows: int, transposed: bool = False) -> None:
    shape = (rows, block.shape[1])
    header = {"descr": "<f4", "fortran_order": transposed, "shape": shape[::-1] if transposed else shape}
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
        stream.writelines(itertools.repeat(block.astype("<f4").tobytes(), rows // len(block)))


def save_deflated(file: Path, array: np.ndarray) -> None:
    import torch

    plain = file.with_suffix(".plain")
    torch.save(torch.from_numpy(array), plain)
    with (
        zipfile.ZipFile(plain) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in source.namelist():
            with source.open(name) as member, target.open(name, "w", force_zip64=True) as copy:
                shutil.copyfileobj(member, copy, 1 << 20)
    plain.unlink()


@made_once
def large_cases(folder: Path, rows: int) -> None:
    """Plain cases around an fp32 tensor of `rows` by 4,096. It repeats one row, so it deflates quickly."""
    row = np.random.default_rng(0).standard_normal((1, 4096)).astype(np.float32).astype(np.float64)
    block = row.repeat(100, axis=0)
    for case in ("relu", "softmax", "sum", "linear", "transposed", "deflated", "failing"):
        (folder / case).mkdir()
    x = folder / "relu/input_0.npy"
    save_tiled(x, block, rows)
    for link in ("softmax/input_0.npy", "sum/input_0.npy", "linear/input_1.npy", "failing/input_0.npy"):
        os.link(x, folder / link)
    save_tiled(folder / "relu/output_0.npy", np.maximum(block, 0), rows)
    save_tiled(folder / "failing/output_0.npy", np.maximum(block, 0.01 * block), rows)
    save_tiled(folder / "softmax/output_0.npy", np.exp(block) / np.exp(row).sum(), rows)
    np.save(folder / "sum/output_0.npy", np.float32(row.sum() * rows))
    np.save(folder / "linear/input_0.npy", block[:4].astype(np.float32))
    np.save(folder / "linear/output_0.npy", np.full((4, rows), (row * row).sum(), np.float32))
    save_tiled(folder / "transposed/input_0.npy", block, rows, transposed=True)
    save_tiled(folder / "transposed/output_0.npy", np.maximum(block, 0), rows, transposed=True)
    save_deflated(folder / "deflated/input_0.pt", np.load(x, mmap_mode="c"))
    os.link(folder / "relu/output_0.npy", folder / "deflated/output_0.npy")
