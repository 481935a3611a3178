"""What the adapters do about devices that are missing, or that this machine lacks."""

import importlib
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from test_fused import fused_calls

from opcheck.arrays import Array
from opcheck.replay import torch_backend, torch_functions, tvm_backend
from opcheck.replay.adapter import Call, Declined, Unavailable

X = Array("fp32", np.arange(6, dtype=np.float32).reshape(2, 3))


def unary(op, x=X):
    return Call(op, {"input": x}, {}, x.dtype, x.data.shape)


@pytest.mark.parametrize(
    ("backend", "argument", "remedy"),
    [
        ("torch", "abacus", "Name one such as cpu"),
        ("torch", "cuda:99", "--python"),
        ("onnxruntime", "abacus", "Name one of .*CPUExecutionProvider"),
        ("tvm", "abacus", "Name one such as llvm"),
        ("tvm", "hexagon", "--python"),
    ],
)
def test_a_missing_device_has_a_remedy(backend, argument, remedy):
    with pytest.raises(Unavailable, match=remedy):
        importlib.import_module(f"opcheck.replay.{backend}_backend").open_adapter(argument)


@pytest.mark.parametrize("package", ["torch", "onnxruntime", "tvm"])
def test_a_missing_package_has_a_remedy(monkeypatch, package):
    module = f"opcheck.replay.{package}_backend"
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(Unavailable, match=f"pip install .*{package}"):
        importlib.import_module(module)


def test_a_missing_plugin_has_a_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", None)
    with pytest.raises(Unavailable, match="pip install torch-npu"):
        torch_backend.open_adapter("npu:0")


@pytest.mark.parametrize("text", ["llvm -mcpu=haswell -num-cores=2", '{"kind": "llvm", "mcpu": "haswell"}'])
def test_a_target_may_have_options(text):
    assert tvm_backend.target_named(text).attrs["mcpu"] == "haswell"


def test_every_call_that_falls_back_to_the_cpu_is_declined(monkeypatch):
    once = ["The operator 'aten::exp.out' is not supported on the NPU and will fall back to run on the CPU."]

    def exp(input):
        if once:
            warnings.warn(once.pop(), stacklevel=1)
        return input.exp()

    monkeypatch.setitem(torch_functions.FUNCTIONS, "exp", exp)
    adapter = torch_backend.open_adapter("")
    for op in ["exp", "exp"]:
        with pytest.raises(Declined, match="leaves aten::exp to the CPU"):
            adapter.run(unary(op))
    assert np.array_equal(adapter.run(unary("neg"))[0][0].data, -X.data)


def test_only_a_missing_kernel_is_declined():
    adapter = torch_backend.open_adapter("")
    with pytest.raises(Declined, match="not implemented for"):
        adapter.run(unary("exp", Array("fp8_e4m3", np.zeros(3, np.uint8))))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        adapter.run(Call("mm", {"input": X, "other": X}, {}, "fp32", (2, 3)))
    assert adapter.is_healthy()


def test_the_kernel_sees_the_operands_strides():
    (result,), _ = torch_backend.open_adapter("").run(unary("clone", Array("fp32", X.data.T)))
    assert result.data.strides == X.data.T.strides


def test_fused_operators_reach_torch_npu_with_their_arguments_in_order(opcheck):
    signatures = {op["name"]: op["signature"] for op in opcheck("ops")["operators"]}
    ours = {"npu_swiglu": "swiglu", "npu_rotary_mul": "rotary_embedding"}
    tried = set()
    for name, _, arguments, keywords, _ in fused_calls():
        seen = []
        npu = types.SimpleNamespace(**{name: lambda *a, seen=seen, **k: seen.extend([*a, *k.values()]) or []})
        op = ours.get(name, name)
        if function := torch_functions.npu_functions(npu).get(op):
            names = [each.partition("=")[0].split()[-1] for each in signatures[op].split(", ")]
            given = dict(zip(names, arguments, strict=False))
            defaults = {"rotary_mode": "half"} if op == "rotary_embedding" else {}
            function(**given, **defaults, **{key.replace("epsilon", "eps"): x for key, x in keywords.items()})
            for sent, got in zip([*arguments, *keywords.values()], seen, strict=False):
                assert got is sent or (not torch.is_tensor(sent) and got == sent)
            assert len(seen) >= len(arguments) + len(keywords)
            tried.add(op)
    assert len(tried) == 10
