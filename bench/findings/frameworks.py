"""Shows the findings of docs/findings.md in PyTorch and ONNX Runtime, without opcheck.

Each line gives the library's value beside that of the definition in float64.
"""

import math
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper

BF16 = torch.bfloat16


def show(what: str, got: Any, exact: Any) -> None:
    print(f"{what:<66} got {float(got):<14.8g} exact {float(exact):.8g}")


def worst(what: str, got: Any, exact: torch.Tensor) -> None:
    found = torch.as_tensor(got).detach().double().flatten()
    place = (found - exact.flatten()).abs().argmax()
    show(what, found[place], exact.flatten()[place])


def standardised(x: torch.Tensor, *axes: int) -> torch.Tensor:
    centred = x.double() - x.double().mean(axes, keepdim=True)
    return centred / ((centred**2).mean(axes, keepdim=True) + 1e-5).sqrt()


def gradient(function: Any, x: torch.Tensor, incoming: float = 1) -> torch.Tensor:
    x = x.clone().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, torch.full_like(y, incoming))[0]


def pytorch() -> None:
    def one(value: float, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.full([64], value, dtype=dtype)

    show(
        "log_softmax bf16 of [6, 0]",
        torch.tensor([6, 0], dtype=BF16).log_softmax(0)[0],
        -math.log1p(math.exp(-6)),
    )
    x = (torch.randn(6, 8, 5, 5) + 24).to(BF16)
    worst("batch_norm bf16, mean 24", F.batch_norm(x, None, None, training=True), standardised(x, 0, 2, 3))
    worst("instance_norm bf16, mean 24", F.instance_norm(x), standardised(x, 2, 3))
    x = torch.randn(1, 320, 16, 16) + 300
    y = F.group_norm(x.contiguous(memory_format=torch.channels_last), 32)
    worst("group_norm fp32, channels last, mean 300", y, standardised(x.reshape(32, -1), 1))
    q, k = torch.full([1, 1, 1, 16], math.nan), torch.ones(1, 1, 6, 16)
    show("attention fp32, a NaN query", F.scaled_dot_product_attention(q, k, k).max(), math.nan)
    x = torch.randn(4096, 8).to(BF16)
    y = gradient(lambda bias: F.layer_norm(x, [8], one(1, BF16)[:8], bias), one(0, BF16)[:8])
    show("layer_norm bf16, the bias's gradient over 4096 rows", y[0], 4096)
    y = gradient(lambda table: F.embedding(torch.zeros(1000, dtype=torch.long), table), one(0, BF16)[None])
    show("embedding bf16, the gradient of a row used 1000 times", y[0, 0], 1000)
    x, w = torch.rand(1, 1, 40, 40).to(BF16), torch.rand(1, 1, 31, 31).to(BF16)
    worst(
        "conv_transpose2d bf16, 31x31", F.conv_transpose2d(x, w), F.conv_transpose2d(x.double(), w.double())
    )
    show(
        "prod bf16 of 1,000 times 1 + 2^-7",
        torch.full([1000], 1 + 2**-7, dtype=BF16).prod(),
        (1 + 2**-7) ** 1000,
    )
    show("erf bf16 of 2^-30", one(2**-30, BF16).erf()[0], math.erf(2**-30))
    show("hardswish fp32 of 1e38", F.hardswish(one(1e38))[0], 1e38)
    show("silu fp32 of -inf", F.silu(one(-math.inf))[0], 0)
    show(
        "gelu tanh fp32, the gradient at 1e20",
        gradient(lambda x: F.gelu(x, approximate="tanh"), one(1e20))[0],
        1,
    )
    y = gradient(torch.reciprocal, one(2**-9, torch.float16), 2**-6)
    show("reciprocal fp16, the gradient at 2^-9 of 2^-6", y[0], -(2**12))
    x = torch.randn(1 << 24, generator=torch.Generator().manual_seed(0))
    show("norm fp32 of 2^24 normal values", x.norm(), x.double().norm())
    show("with AVX-512: gelu fp32 of 2e38", F.gelu(one(2e38))[0], 2e38)
    x = torch.full([64, 64], 2**-127, dtype=BF16)
    show("with bf16 instructions: 64 times 2^-127 * 1", (x @ torch.ones_like(x))[0, 0], 2**-121)
    x = torch.ones(1, 5, 3, 4, 12, dtype=BF16)
    x[0, 4, 1, 1, 5] = math.inf
    y = F.conv3d(x, torch.ones(5, 5, 3, 3, 3, dtype=BF16), padding=1)
    show("with bf16 instructions: conv3d, inf in the last of 5 channels", y[0, 0, 1, 1, 5], math.inf)


def run(op: str, *inputs: torch.Tensor, opset: int = 23, **attributes: Any) -> Any:
    arrays = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    kind = helper.np_dtype_to_tensor_dtype(arrays["x0"].dtype)
    graph = helper.make_graph(
        [helper.make_node(op, list(arrays), ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(name, kind, x.shape) for name, x in arrays.items()],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]


def onnx_runtime() -> None:
    x = torch.randn(8, 384) + 300
    worst(
        "LayerNormalization fp32, mean 300", run("LayerNormalization", x, torch.ones(384)), standardised(x, 1)
    )
    y = run("GroupNormalization", x[None], torch.ones(8), torch.zeros(8), num_groups=8)
    worst("GroupNormalization fp32, mean 300", y, standardised(x, 1))
    show("Sigmoid fp32 of -15", run("Sigmoid", torch.full([64], -15.0))[0], 1 / (1 + math.exp(15)))
    show(
        "Softplus fp16 of 100, in opset 18", run("Softplus", torch.full([64], 100.0).half(), opset=18)[0], 100
    )
    show("Erf fp32 of NaN", run("Erf", torch.full([64], math.nan))[0], math.nan)
    x = torch.tensor([[[1, math.nan, 2, 0]]])
    show("MaxPool fp32 of [1, NaN, 2, 0]", np.max(run("MaxPool", x, kernel_shape=[4])), math.nan)
    show("ReduceMax fp32 of [1, NaN, 2, 0]", np.max(run("ReduceMax", x)), math.nan)
    q, k, v = torch.randn(3, 1, 1, 32, 64).half()
    q[..., 0], k[..., 0] = 100, 100
    exact = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    worst("Attention fp16, one channel at 100", run("Attention", q, k, v), exact)
    v = torch.arange(4.0).reshape(1, 1, 4, 1)
    y = run("Attention", torch.ones(1, 1, 1, 1), torch.ones(1, 1, 4, 1), v, is_causal=1)
    show("Attention fp32, causal, one query and the values 0, 1, 2, 3", np.max(y), 0)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}")
    pytorch()
    print(f"ONNX Runtime {onnxruntime.__version__}")
    onnx_runtime()
