"""Compiled code and Triton kernels that capture cannot look into get a record."""

import sys
import types

import pytest
import torch
from test_capture import records
from test_capture_unseen import at, raw, unseen

from opcheck import capture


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
