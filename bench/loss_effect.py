"""Holds the estimated effect of a fault on the loss against the true one: loss_effect.py OPCHECK MODEL.

MODEL is gpt2 or whisper. Each fault is planted alone, and then three together. Needs torch, transformers and
huggingface.co.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import models
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import opcheck

Kernel = Callable[..., Any]
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def first_times(factor: float) -> Kernel:
    def kernel(sound: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = sound(*args, **kwargs)
        return (result[0] * factor, *result[1:]) if isinstance(result, tuple) else result * factor

    return kernel


def int8_rows(weight: torch.Tensor) -> torch.Tensor:
    scale = weight.abs().amax(0, keepdim=True) / 127
    return (weight / scale).round() * scale


def truncated(x: torch.Tensor) -> torch.Tensor:
    return (x.view(torch.int32) & -65536).view(torch.float32)


# By name: the operator in the dispatcher, and a kernel that gets the sound one as its first argument.
FAULTS: dict[str, tuple[str, Kernel]] = {
    "GELU is x·sigmoid(1.702x)": ("gelu", lambda _, x, **__: x * torch.sigmoid(1.702 * x)),
    "tanh is 2% low": ("tanh", first_times(0.98)),
    "layer norm has eps 0.001": ("native_layer_norm", lambda sound, *args: sound(*args[:4], 1e-3)),
    "layer norm is 2% high": ("native_layer_norm", first_times(1.02)),
    "attention is 3% high": (ATTENTION, first_times(1.03)),
    "attention's scale is 10% low": (ATTENTION, lambda sound, q, *args, **kw: sound(0.9 * q, *args, **kw)),
    "products lose their last term": ("addmm", lambda sound, b, x, w: sound(b, x[:, :-1], w[:-1])),
    "products have int8 weights": ("addmm", lambda sound, b, x, w: sound(b, x, int8_rows(w))),
    "products are 1% high": ("addmm", first_times(1.01)),
    "products truncate to bf16": ("addmm", lambda sound, b, x, w: sound(b, truncated(x), truncated(w))),
    "layer norm's bias is 10% low": (
        "native_layer_norm",
        lambda sound, x, shape, w, b, eps: sound(x, shape, w, 0.9 * b, eps),
    ),
    "attention's values are in fp8": (
        ATTENTION,
        lambda sound, q, k, v, *args, **kw: sound(q, k, v.to(torch.float8_e4m3fn).float(), *args, **kw),
    ),
}
LOSS = ["nll_loss_forward"]
TOGETHER = ["layer norm is 2% high", "attention is 3% high", "products lose their last term"]


class Planted(TorchDispatchMode):
    def __init__(self, names: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self.kernels = dict(FAULTS[name] for name in names)
        self.calls = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kernel = self.kernels.get(operator.overloadpacket.__name__)
        if kernel is None:
            return operator(*args, **(kwargs or {}))
        self.calls += 1
        return kernel(operator, *args, **(kwargs or {}))


def run(program: str, model: Any, batch: dict[str, Any], names: list[str]) -> tuple[float, list[Any]]:
    """The loss with these faults, and the findings of the forward calls of their operators."""
    with tempfile.TemporaryDirectory() as folder:
        with Planted(names) as planted, opcheck.capture(folder, model, ops=[*planted.kernels, *LOSS]):
            loss = model(**batch).loss
            if planted.calls == 0:
                return float(loss.detach()), []
            loss.backward()
        command = [program, "--input", folder, "--direction", "forward", "--json", "-"]
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
    return float(loss.detach()), report["findings"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, batch = models.MODELS[sys.argv[2]]()
    # Only the first weights need a gradient, for one to reach every call.
    for name, weight in model.named_parameters():
        weight.requires_grad_("wpe" in name or "conv1" in name or "decoder.embed_positions" in name)
    with torch.no_grad():
        sound = float(model(**batch).loss)
    print(f"sound loss {sound:.6f}\n{'fault':32}{'true':>10}{'estimate':>10}{'ratio':>7}  causes")
    for name in FAULTS:
        loss, findings = run(sys.argv[1], model, batch, [name])
        if findings:
            estimate = sum(finding["loss_effect"] or 0 for finding in findings)
            causes = ", ".join(f"{finding['calls']} {finding['cause']}" for finding in findings)
            print(
                f"{name:32}{loss - sound:+10.4f}{estimate:+10.4f}{estimate / (loss - sound):7.2f}  {causes}"
            )
    loss, findings = run(sys.argv[1], model, batch, TOGETHER)
    listed = ", ".join(f"{finding['op']} {finding['loss_effect']:+.4f}" for finding in findings)
    print(f"together {loss - sound:+.4f}, listed as {listed}")
