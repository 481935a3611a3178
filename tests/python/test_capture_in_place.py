"""Kernels with references that change their arguments: how they are recorded, and how they are run again."""

import sys

import torch
from test_capture import records
from test_capture_references import verdicts

from opcheck import capture, set_reference

KERNELS = """
import torch
FAULT = {fault!r}
AUTOGRAD = True

def add_norm(x, residual):
    residual += x * (1.01 if FAULT else 1)
    return residual / residual.norm(dim=-1, keepdim=True)

def accumulate(x, out):
    out.copy_(x if FAULT else out + x)

def double(x, y):
    if not FAULT:
        y.copy_(x * 2)

def scale(x):
    return x.mul_(3.01 if FAULT else 3)

def turn(x, z):
    return x * (z.real if FAULT else z.imag)

def gate(x):
    return x * torch.sigmoid(x * (1.01 if FAULT else 1))
"""


def load(fault):
    exec(KERNELS.format(fault=fault), kernels := {})
    return kernels


def test_a_backend_runs_them_again(tmp_path, opcheck):
    kernels, plain = load(False), load(False)
    for name in ("add_norm", "accumulate", "scale", "turn"):
        set_reference(kernels[name], plain[name])
    set_reference(kernels["double"], lambda x, y: x * 2)
    set_reference(kernels["gate"], "silu")
    x, other = torch.randn(2, 4, 8)
    with capture(tmp_path / "dump"):
        kernels["add_norm"](x, other)
        kernels["accumulate"](x, other)
        kernels["scale"](x)
        kernels["turn"](x, torch.complex(x, other))
        for _ in range(2):  # The second call writes the bytes that the buffer already has
            kernels["double"](x, other)
        kernels["gate"](x.clone().requires_grad_()).sum().backward()
    recorded = verdicts(opcheck, tmp_path / "dump")
    assert list(recorded.values()) == ["pass"] * 8
    for fault, verdict in [(False, "pass"), (True, "fail")]:
        (tmp_path / "kernels.py").write_text(KERNELS.format(fault=fault))
        backend = ("--backend", f"python:{tmp_path / 'kernels.py'}", "--python", sys.executable)
        assert verdicts(opcheck, tmp_path / "dump", *backend) == dict.fromkeys(recorded, verdict)


def test_a_change_that_the_reference_lacks_is_unchecked_work(tmp_path):
    def add_norm(x, residual, workspace):
        workspace.copy_(x)
        residual += workspace
        return residual.softmax(-1)

    set_reference(add_norm, lambda x, residual, workspace: (x + residual).softmax(-1))
    x, residual, workspace = torch.randn(4, 8), torch.randn(4, 8), torch.zeros(4, 8)
    with capture(tmp_path):
        add_norm(x, residual * 2, workspace)  # Nothing reads this residual again
        residual = residual * 2
        add_norm(x, residual, workspace) + residual
    (unchecked,) = [call for call in records(tmp_path) if "skip" in call]
    assert unchecked["op"] == "unrecorded::write" and "+ residual" in unchecked["source"]["code"]


def test_a_forward_that_multiplies_by_one_only_passes_its_input_on(tmp_path, opcheck):
    class ClipGradient(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor + 0

        @staticmethod
        def backward(ctx, upstream):
            return upstream.clamp(-0.1, 0.1), None

    for factor, expected in [(1.0, []), (2.0, ["fail"])]:
        with capture(tmp_path / str(factor)):
            ClipGradient.apply(torch.randn(8, requires_grad=True), factor).sum().backward()
        assert list(verdicts(opcheck, tmp_path / str(factor)).values()) == expected
