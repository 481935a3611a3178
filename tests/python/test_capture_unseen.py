"""Work that capture cannot see gets a record, and healthy runs get none."""

import contextlib
import copy
import ctypes
import io
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
import torch
from test_capture import Net, notes, records, train
from torch import nn
from torch.utils.data import DataLoader

from opcheck import capture, override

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


def batches():
    return [np.full((4, 8), number + 1, np.float32) for number in range(3)]


def numpy_inputs(model):
    return [model(torch.from_numpy(batch)).detach().numpy() for batch in batches()]


def a_reused_array(model):
    array = np.zeros((4, 8), np.float32)
    x = torch.from_numpy(array)
    for batch in batches():
        array[:] = batch
        model(x.div_(2)).detach().numpy()


def a_hook_that_logs_inputs(model):
    model.first.register_forward_hook(lambda _, inputs, __: print(inputs[0].numpy()))
    a_reused_array(model)


def reused_tensors(model):
    x, target = torch.empty(4, 8), torch.zeros(4, 2)
    for batch in batches():
        x.numpy()[:] = batch
        target.numpy()[:] = batch[:, :2]
        F.mse_loss(model(x / 255), target).detach().numpy()


def fresh_buffers(model):
    for batch in batches():
        x = torch.empty(4, 8)
        io.BytesIO(batch.tobytes()).readinto(x.numpy())
        model(x).detach().numpy()


def a_prefetching_thread(model):
    x = torch.empty(4, 8)
    for batch in batches():
        thread = threading.Thread(target=x.copy_, args=(torch.from_numpy(batch),))
        thread.start()
        thread.join()
        model(x)


def a_loader(model):
    class Augmented(list):
        def __getitem__(self, index):
            x = torch.from_numpy(super().__getitem__(index)) * 2
            x.numpy()[0] = 0
            return from_numpy(x)

    for workers in (0, 1):
        for x in DataLoader(Augmented(batches()), batch_size=2, num_workers=workers):
            model(x)


def blank_memory(model):
    x, result = torch.ones(4, 8), torch.empty(4, 2)
    for row in range(4):
        result[row] = model(x[row])
    result.sum()
    torch.empty(4).scatter_(0, torch.arange(4), x[:, 0]).sum()
    torch.addmm(torch.empty(4, 4), x, x.t(), beta=0)
    torch.zeros_like(torch.empty(3)) + x.new_empty(3).new_ones(3) + torch.empty(3).double().fill_(1)
    torch.mul(x, x, out=torch.empty(1).resize_(0)).sum()


def saving_and_loading(model):
    x, file = torch.ones(4, 8), io.BytesIO()
    model(x)
    torch.save(Kernel(F.relu).state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file))
    model.last.weight.data.mul_(2)
    copy.deepcopy(model).share_memory()(x)
    model.double()(x.double())


def two_storages_of_one_memory(model):
    y = model(torch.ones(4, 8)).detach()
    twin = torch.from_numpy(y.numpy())
    twin.add_(1)
    y.mul_(2)
    twin.sum()


def packed_sequences(model):
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 8), [3, 2])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 8)(packed)[0])
    loss = (padded.sum((0, 2)) / lengths).sum() + nn.LSTM(8, 8)(padded)[0].sum()
    loss.backward(retain_graph=True)
    loss.backward()


def functions_that_pass_tensors_on(model):
    model.first.register_full_backward_hook(lambda *_: None)
    x = torch.from_numpy(batches()[0]).requires_grad_()
    model(x).backward(torch.from_numpy(np.ones((4, 2), np.float32)))


def optimizers(model):
    for options in ({}, {"foreach": True}, {"fused": True}):
        for kind in (torch.optim.AdamW, torch.optim.SGD):
            optimizer = kind(model.parameters(), 0.1, **options)
            for _ in range(2):
                model(torch.ones(4, 8)).sum().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()


def an_extension_with_an_unmarked_write(model):
    with torch.library._scoped_library("vendor", "FRAGMENT") as library:
        library.define("fill(Tensor target) -> Tensor")
        library.impl("fill", lambda target: target.fill_(2) + 1, "CPU")
        x = torch.empty(4, 8)
        model(torch.ops.vendor.fill(x) + x)


def quasirandom_inputs(model):
    model(torch.quasirandom.SobolEngine(8).draw(4))


def an_override(model):
    with override("addmm", dtype=torch.float64):
        model(torch.ones(4, 8)).sum().backward()


@pytest.mark.parametrize(
    "run",
    [
        *(numpy_inputs, a_reused_array, reused_tensors, fresh_buffers, a_prefetching_thread, a_loader),
        *(blank_memory, saving_and_loading, two_storages_of_one_memory, packed_sequences),
        *(functions_that_pass_tensors_on, optimizers, an_override, a_hook_that_logs_inputs),
        *(an_extension_with_an_unmarked_write, quasirandom_inputs),
    ],
)
def test_a_healthy_run_has_no_record(tmp_path, run):
    with capture(tmp_path):
        run(Kernel(F.gelu))
    assert records(tmp_path) and unseen(tmp_path) == []


@pytest.mark.parametrize(
    ("recompute", "options"),
    [
        (True, {}),
        (False, {"statistics": True}),
        (None, {"ops": "linear,unrecorded::write"}),
        (None, {"modules": "block.norm1,stem.1"}),
        (None, {"steps": "0,2"}),
    ],
)
def test_healthy_training_has_no_record(tmp_path, recompute, options):
    with capture(tmp_path, **options), torch.autocast("cpu", torch.bfloat16):
        train(Net(recompute), steps=3)
    assert records(tmp_path) and unseen(tmp_path) == []


SHARDED = """
import sys, torch, opcheck
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import fully_shard

folder, rank = sys.argv[1:]
distributed.init_process_group("gloo", f"file://{folder}/store", rank=int(rank), world_size=2)
for kind in ("ddp", "hook", "fsdp"):
    for name, options in {"all": {}, "some": {"ops": "addmm,write"}}.items():
        with opcheck.capture(f"{folder}/{kind}-{name}", **options):
            model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
            model = fully_shard(model) if kind == "fsdp" else nn.parallel.DistributedDataParallel(model)
            if kind == "hook":
                model.register_comm_hook(None, fp16_compress_hook)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(3):
                model(torch.randn(4, 8)).sum().backward()
                optimizer.step()
distributed.destroy_process_group()
"""


def test_healthy_training_on_two_ranks_has_no_record(tmp_path):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", SHARDED, tmp_path, n], env=variables) for n in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    folders = list(tmp_path.glob("*/rank?"))
    assert len(folders) == 12
    assert all(records(folder) and unseen(folder) == [] for folder in folders)


def test_what_runs_between_two_blocks_is_left_out(tmp_path):
    model, recording = Net(), capture(tmp_path)
    for context in (recording, contextlib.nullcontext(), recording):
        with context:
            train(model, steps=1)
    assert records(tmp_path) and unseen(tmp_path) == []
    assert "numpy" not in vars(torch.Tensor)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_compiled_graph_of_recorded_calls_hides_nothing(tmp_path, backend):
    x = torch.randn(4, 4, requires_grad=backend == "aot_eager")
    with capture(tmp_path):
        torch.compile(lambda x: x @ x, backend=backend)(x).sum()
    assert len(records(tmp_path)) == 2 + (backend == "inductor") and unseen(tmp_path) == []


def test_the_inside_of_cond(tmp_path):
    x = torch.ones(3)
    with capture(tmp_path):
        torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).sum()
    assert [call["op"] for call in unseen(tmp_path)] == ["compiled::cond"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("fuses", [False, True])
def test_torchscript_is_recorded_when_it_fuses(tmp_path, request, fuses, trains):
    could_fuse, needed_llvm = torch._C._jit_can_fuse_on_cpu(), torch._C._jit_get_te_must_use_llvm_cpu()
    request.addfinalizer(lambda: torch._C._jit_override_can_fuse_on_cpu(could_fuse))
    request.addfinalizer(lambda: torch._C._jit_set_te_must_use_llvm_cpu(needed_llvm))
    torch._C._jit_override_can_fuse_on_cpu(fuses)
    torch._C._jit_set_te_must_use_llvm_cpu(False)

    def gate(x):
        return (x * x + x).tanh()

    x = torch.randn(8, requires_grad=trains)
    traced = torch.jit.trace(gate, x, check_trace=False)
    for _ in range(3):
        traced(x)
    with capture(tmp_path):
        traced(x)
    assert [call["op"] for call in unseen(tmp_path)] == ["compiled::gate"] * fuses
    assert any(call["op"] == "aten::tanh" for call in records(tmp_path)) != fuses


def test_a_cuda_graphs_replay_stands_for_its_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda static: raw(static).fill(7))
    with capture(tmp_path):
        static = torch.ones(4) * 2
        torch.cuda.CUDAGraph.replay(static)
        static.sum()
    assert [call["op"] for call in unseen(tmp_path)] == ["compiled::cuda_graph"]


class JITFunction:
    """The part of Triton's interface that a launch passes through."""

    arg_names = ("source", "target")

    def __init__(self, fn):
        self.fn = fn

    def run(self, *args, grid, warmup):
        if not warmup:
            self.fn(*(at(tensor.data_ptr(), tensor) for tensor in args))


class Autotuner:
    arg_names = JITFunction.arg_names

    def __init__(self, fn):
        self.fn = fn

    def run(self, *args, **options):
        for _ in range(3):
            self.fn.run(*args, **options)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_triton_launch_has_one_record(tmp_path, monkeypatch, is_tuned):
    def add(source, target):
        target[:] = source + 1

    kernel = Autotuner(JITFunction(add)) if is_tuned else JITFunction(add)

    @torch.library.custom_op(f"vendor::add_{is_tuned}", mutates_args=("target",))
    def registered(source: torch.Tensor, target: torch.Tensor) -> None:
        kernel.run(source, target, grid=(1,), warmup=False)

    # Another test may have imported the real Triton, which the capture would then watch instead.
    for module in ("jit", "autotuner"):
        monkeypatch.delitem(sys.modules, f"triton.runtime.{module}", raising=False)
    x = torch.ones(4)
    with capture(tmp_path):
        for module, kind in (("jit", JITFunction), ("autotuner", Autotuner)):
            members = types.SimpleNamespace(**{kind.__name__: kind})
            monkeypatch.setitem(sys.modules, f"triton.runtime.{module}", members)
        monkeypatch.setitem(sys.modules, "kernels", types.ModuleType("kernels"))
        result = torch.empty(4)
        kernel.run(x, result, grid=(1,), warmup=True)
        kernel.run(x, result, grid=(1,), warmup=False)
        registered(result + 1, result)
    (call,) = unseen(tmp_path)
    assert (call["op"], call["id"]) == ("triton::add", "step0/rank0/triton-add.0.forward")
    assert call["source"]["code"] == "kernel.run(x, result, grid=(1,), warmup=False)"
    assert list(call["inputs"]) == ["source"] and call["outputs"] == [{"dtype": "fp32", "shape": [4]}]
    assert records(tmp_path)[1]["id"] == "step0/rank0/add.0.forward"
    assert result.tolist() == [4] * 4
