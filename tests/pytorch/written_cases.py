"""Calls written straight into a dump, with results from an independent computation."""

import random
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import torch

from opcheck.arrays import DTYPES, Array
from opcheck.dump import DumpWriter
from opcheck.pytorch.tensors import to_array


@dataclass
class Case:
    op: str
    inputs: dict
    outputs: list
    attributes: dict = field(default_factory=dict)
    members: dict = field(default_factory=dict)


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, DTYPES[name].torch, DTYPES[name].torch))


def narrow(values, dtype):
    """An Array of these values, as ml_dtypes rounds them."""
    return Array(dtype, np.asarray(values, np.float32).astype(numpy_dtype(dtype)).view(DTYPES[dtype].storage))


def wide(array):
    return torch.from_numpy(array.data.view(numpy_dtype(array.dtype)).astype(np.float64))


def as_array(x):
    return x if isinstance(x, Array) else to_array(x.contiguous())


def write(folder, cases):
    with DumpWriter(folder, {}) as writer:
        for number, case in enumerate(cases):
            writer.call(
                id=f"{number}.{case.op}",
                op=case.op,
                attributes=case.attributes,
                inputs={name: writer.tensor(as_array(x)) for name, x in case.inputs.items()},
                outputs=[None if y is None else writer.tensor(as_array(y)) for y in case.outputs],
                **case.members,
            )
    return folder


def spoiled(case, number):
    """With one element of an output changed: by a fifth of the largest, or to another code."""
    y = as_array(case.outputs[number])
    values, data = wide(y).flatten(), y.data.copy()
    at = random.randrange(data.size)
    if data.itemsize == 1 or not y.dtype.startswith(("fp", "bf")):
        data.reshape(-1)[at] ^= True if y.dtype == "bool" else 4
    else:
        data.reshape(-1)[at] = narrow(values[at] + 0.2 * values.abs().max(), y.dtype).data
    outputs = [*case.outputs[:number], Array(y.dtype, data), *case.outputs[number + 1 :]]
    return Case(case.op, case.inputs, outputs, case.attributes, case.members)


def verdicts(opcheck, folder, cases, *options):
    results = opcheck("--input", write(folder, cases), *options)["results"]
    assert len(results) == len(cases)
    return results


def assert_all(verdict, results):
    wrong = [f"{r['id']}: {r['verdict']}, {r['message']}" for r in results if r["verdict"] != verdict]
    assert results and not wrong, "\n".join(wrong)


def hold(opcheck, folder, cases, outputs_tried=None):
    """Each case passes, and fails once any of its outputs, or of a sample of them, has a wrong element."""
    cases = list(cases)
    assert_all("pass", verdicts(opcheck, folder / "sound", cases))
    faulty = []
    for case in cases:
        numbers = [n for n, y in enumerate(case.outputs) if y is not None and as_array(y).data.size]
        tried = random.sample(numbers, outputs_tried) if outputs_tried else numbers
        faulty += [spoiled(case, number) for number in tried]
    assert_all("fail", verdicts(opcheck, folder / "faulty", faulty))
