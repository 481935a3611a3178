"""A write that capture cannot see gets a record."""

import contextlib
import ctypes

import numpy as np
import pytest
import torch
from test_capture import notes, records
from torch import nn

from opcheck import capture

F = nn.functional
ADDRESS = torch.Tensor.__base__.data_ptr  # As C++ takes it, with no trace in Python


def unseen(folder):
    assert "stopped" not in notes(folder)
    found = [c for c in records(folder) if c["op"].split("::")[0] in ("compiled", "triton", "unrecorded")]
    found = [call for call in found if "graph" not in call]
    assert all(call["skip"] for call in found)
    return found


def at(address, tensor):
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(address))


def raw(tensor):
    return at(ADDRESS(tensor), tensor)


MEMORY = {
    "numpy": lambda t: t.detach().numpy().reshape(-1),
    "asarray": lambda t: np.asarray(t.data).reshape(-1),
    "data_ptr": lambda t: at(t.data_ptr(), t),
    "dlpack": lambda t: np.from_dlpack(t.detach()).reshape(-1),
    "extension": raw,
}


def into_empty(x, memory):
    result = torch.empty_like(x)
    np.tanh(memory(x), out=memory(result))
    return result


def into_zeros(x, memory):
    result = x.new_zeros(x.shape)
    np.tanh(memory(x), out=memory(result))
    return result


def into_a_result(x, memory):
    result = x * 2
    memory(result)[3] += 1
    return result


def into_a_slice(x, memory):
    result = torch.empty_like(x)
    result[:2] = x[:2]
    np.tanh(memory(x[2:]), out=memory(result[2:]))
    return result


def before_a_recorded_write(x, memory):
    result = torch.empty_like(x)
    np.tanh(memory(x[2:]), out=memory(result[2:]))
    result[:2] = x[:2]
    return result


class Kernel(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.first, self.last, self.kernel = nn.Linear(8, 8), nn.Linear(8, 2), kernel

    def forward(self, x):
        return self.last(self.kernel(self.first(x)))


@pytest.mark.parametrize("in_model", [False, True])
@pytest.mark.parametrize("memory", MEMORY)
@pytest.mark.parametrize(
    "kernel", [into_empty, into_zeros, into_a_result, into_a_slice, before_a_recorded_write]
)
def test_a_write_outside_the_dispatcher_has_one_record(tmp_path, kernel, memory, in_model):
    model, x = Kernel(lambda x: kernel(x, MEMORY[memory])), torch.randn(4, 8)
    with torch.no_grad(), capture(tmp_path, model):
        model(x) if in_model else model.last(model.kernel(model.first(x)))
    (call,) = unseen(tmp_path)
    assert call["op"] == "unrecorded::write"
    assert call["outputs"][0]["dtype"] == "fp32" and call["outputs"][0]["shape"] in ([4, 8], [2, 8])
    assert call["source"]["file"].endswith("test_capture_unseen.py")


@pytest.mark.parametrize("statistics", [False, True])
@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_the_record_has_the_kernels_line_module_and_tensors(tmp_path, opcheck, context, statistics):
    class Sum(nn.Module):
        def forward(self, x):
            result = torch.empty(len(x))
            result.numpy()[:] = x.detach().numpy().sum(1)
            return result

    model, x = nn.Sequential(nn.Linear(8, 8), Sum(), nn.Tanh()), torch.randn(4, 8)
    with context(), capture(tmp_path, model, statistics=statistics):
        for _ in range(3):  # The allocator may hand back a block that holds the result already
            model(x)
    found = unseen(tmp_path)
    assert [call["id"] for call in found] == [f"step0/rank0/unrecorded-write.{n}.forward" for n in range(3)]
    assert {(call["module"], call["source"]["code"][:18]) for call in found} == {("1", "result.numpy()[:] ")}
    assert found[0]["inputs"] == {"tensors.0": {"dtype": "fp32", "shape": [4, 8]}}
    assert found[0]["outputs"] == [{"dtype": "fp32", "shape": [4]}]
    if statistics:
        return
    results = {result["id"]: result for result in opcheck("--input", tmp_path)["results"]}
    assert results[found[0]["id"]]["verdict"] == "skip"
    assert found[0]["skip"] in results[found[0]["id"]]["message"]


def from_numpy(x):
    return torch.from_numpy(np.tanh(x.detach().numpy()))


def from_a_copy(x):
    values = x.detach().numpy()
    return torch.tensor(np.tanh(values))


def from_dlpack(x):
    return torch.from_dlpack(np.tanh(np.from_dlpack(x.detach())))


def from_a_blob(x):
    return torch.frombuffer(np.tanh(raw(x.contiguous())), dtype=x.dtype).view(x.shape)


@pytest.mark.parametrize("in_model", [False, True])
@pytest.mark.parametrize("kernel", [from_numpy, from_a_copy, from_dlpack])
def test_a_result_that_the_kernel_allocates(tmp_path, kernel, in_model):
    model, x = Kernel(kernel), torch.randn(4, 8)
    with torch.no_grad(), capture(tmp_path):
        model(x) if in_model else model.last(kernel(model.first(x)))
    assert [call["source"]["function"] for call in unseen(tmp_path)] == [kernel.__name__]


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("kernel", [from_numpy, from_a_blob, lambda x: into_empty(x.contiguous(), raw)])
def test_a_custom_function(tmp_path, kernel, direction):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return kernel(x) if direction == "forward" else x.tanh()

        @staticmethod
        def backward(ctx, gradient):
            return kernel(gradient) if direction == "backward" else gradient * 2

    model = Kernel(Function.apply)
    with capture(tmp_path):
        model(torch.randn(4, 8)).sum().backward()
    assert [call["direction"] for call in unseen(tmp_path)] == [direction]


@pytest.mark.parametrize("memory", ["numpy", "extension"])
@pytest.mark.parametrize("steps", [1, 2])
def test_an_update_of_the_weights(tmp_path, memory, steps):
    model = nn.Linear(8, 2, bias=False)
    with capture(tmp_path):
        for _ in range(steps):
            model(torch.ones(4, 8)).sum().backward()
            MEMORY[memory](model.weight)[:] -= MEMORY[memory](model.weight.grad)
    assert [call["outputs"][0]["shape"] for call in unseen(tmp_path)] == [[2, 8]] * steps


def test_a_change_to_a_large_tensor_is_found_from_a_slice(tmp_path):
    with capture(tmp_path, statistics=True):
        x = torch.ones(1000, 1000) * 2
        raw(x)[-1] = 3
        x[0].sum()
    (call,) = unseen(tmp_path)
    assert (call["source"]["code"], call["outputs"][0]["shape"]) == ("x[0].sum()", [1000, 1000])


def test_a_run_without_a_model(tmp_path):
    with capture(tmp_path):
        x = torch.empty(4)
        x.numpy()[:] = 3
        x.sum()
    assert [call["source"]["code"] for call in unseen(tmp_path)] == ["x.numpy()[:] = 3"]


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({"modules": "1"}, 2),
        ({"modules": "0"}, 0),
        ({"modules": "2"}, 0),
        ({"ops": "addmm"}, 0),
        ({"ops": "unrecorded::*"}, 2),
        ({"tokens": 1}, 1),
        ({"steps": 1}, 0),
    ],
)
def test_filters_choose_among_unrecorded_writes(tmp_path, filters, count):
    class Tanh(nn.Module):
        def forward(self, x):
            return into_empty(x, raw)

    model = nn.Sequential(nn.Linear(8, 8), Tanh(), nn.Linear(8, 8))
    with capture(tmp_path, model, **filters):
        for _ in range(2):
            model(torch.randn(4, 8))
    assert len(unseen(tmp_path)) == count
