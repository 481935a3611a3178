"""Each framework's form of an operator is as sharp as the core operator, on the same spoiled outputs."""

import json

import pytest
import torch
from safetensors.torch import save_file

F = torch.nn.functional
NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16", torch.int64: "int64"}

# ONNX defines attention as separate steps, so sound kernels also store the scaled operands and the scores.
# ATB does so with the scores where it is asked to.
STORES_SCORES = {torch.float16: 5, torch.bfloat16: 5}

# ONNX leaves open how a source position is computed, so its form allows any runtime's error in that position.
ROUNDS_POSITIONS = {torch.float32: 5}


def attention(draw):
    q, k, v = (draw(1, 2, 24, 32) for _ in range(3))
    tensors, scale, lengths = {"query": q, "key": k, "value": v}, 32**-0.5, torch.tensor([24])
    padded = tensors | {"query_lengths": lengths, "key_lengths": lengths}
    return F.scaled_dot_product_attention(q.double(), k.double(), v.double()), [
        ("scaled_dot_product_attention", tensors, {}),
        ("npu_fusion_attention", tensors, {"head_num": 2, "input_layout": "BNSD", "scale": scale}),
        ("atb_attention", padded, {"scale": scale}),
        ("atb_attention", padded, {"scale": scale, "fp16_scores": True}, STORES_SCORES),
        ("onnx_attention", tensors, {}, STORES_SCORES),
    ]


def layer_norm(draw):
    tensors = {"input": draw(6, 64) + 3, "weight": draw(64), "bias": draw(64)}
    x, weight, bias = (t.double() for t in tensors.values())
    return F.layer_norm(x, [64], weight, bias), [
        (op, tensors, {}) for op in ("layer_norm", "onnx_layer_norm", "atb_layer_norm")
    ]


def rms_norm(draw):
    tensors, eps = {"input": draw(6, 64), "weight": draw(64)}, {"eps": 1e-6}
    forms = [(op, tensors, eps) for op in ("rms_norm", "npu_rms_norm", "atb_rms_norm")]
    forms.append(("onnx_layer_norm", tensors, eps | {"centred": False}))
    return F.rms_norm(tensors["input"].double(), [64], tensors["weight"].double(), 1e-6), forms


def rotary(draw):
    x, cos, sin = draw(1, 1, 12, 16), draw(1, 12, 8), draw(1, 12, 8)
    whole = {"cos": cos[0].repeat(1, 2), "sin": sin[0].repeat(1, 2)}
    turned = torch.cat([-x[..., 8:], x[..., :8]], -1).double()
    return x.double() * whole["cos"] + turned * whole["sin"], [
        ("rotary_embedding", {"input": x} | whole, {}),
        ("onnx_rotary_embedding", {"input": x, "cos": cos, "sin": sin}, {}),
        ("atb_rope", {"query": x.transpose(1, 2), "key": x.transpose(1, 2)} | whole, {"chunks": 2}),
    ]


def linear(draw):
    x, weight, bias = draw(6, 48), draw(20, 48), draw(20)
    tensors = {"input": x, "weight": weight, "bias": bias}
    forms = [("linear", tensors, {}), ("atb_linear", tensors, {})]
    forms.append(("onnx_matmul", {"input": x, "other": weight.T, "bias": bias}, {}))
    return F.linear(x.double(), weight.double(), bias.double()), forms


def swiglu(draw):
    x = draw(6, 64)
    return F.silu(x[:, :32].double()) * x[:, 32:], [(op, {"input": x}, {}) for op in ("swiglu", "atb_swiglu")]


def silu(draw):
    x = {"input": draw(6, 64)}
    forms = [
        ("silu", x, {}),
        ("atb_swish", x, {}),
        ("onnx_activation", x, {"activation": "swish", "alpha": 1}),
    ]
    return F.silu(x["input"].double()), forms


def gelu(draw):
    x = {"input": draw(6, 64)}
    return F.gelu(x["input"].double()), [("gelu", x, {}), ("onnx_activation", x, {"activation": "gelu"})]


def softmax(draw):
    x = draw(1, 1, 6, 64)
    masked = {"input": x, "mask": torch.zeros(x.shape, dtype=torch.int64)}
    return x.double().softmax(-1), [("softmax", {"input": x}, {}), ("npu_scaled_masked_softmax", masked, {})]


def convolution(draw):
    tensors = {"input": draw(2, 6, 7, 7), "weight": draw(4, 6, 3, 3), "bias": draw(4)}
    exact = F.conv2d(*(t.double() for t in tensors.values()))
    return exact, [("conv2d", tensors, {}), ("onnx_conv", tensors, {})]


def transposed_convolution(draw):
    tensors = {"input": draw(2, 6, 5, 5), "weight": draw(6, 4, 3, 3), "bias": draw(4)}
    exact = F.conv_transpose2d(*(t.double() for t in tensors.values()))
    return exact, [("conv_transpose2d", tensors, {}), ("onnx_conv_transpose", tensors, {})]


def average_pool(draw):
    x, window = {"input": draw(2, 3, 9, 9)}, {"kernel_size": [3, 3], "stride": [3, 3]}
    form = ("onnx_pool", x, window | {"function": "avg", "output_size": [3, 3]})
    return F.avg_pool2d(x["input"].double(), 3), [("avg_pool2d", x, window), form]


def resize(draw):
    x, sizes = {"input": draw(1, 2, 6, 6)}, {"size": [1, 2, 9, 9], "scales": [1, 1, 1.5, 1.5]}
    return F.interpolate(x["input"].double(), [9, 9], mode="bilinear"), [
        ("interpolate", x, {"size": [9, 9], "mode": "bilinear"}),
        ("onnx_resize", x, sizes | {"mode": "linear"}, ROUNDS_POSITIONS),
    ]


def batch_norm(draw):
    tensors = {"input": draw(4, 6, 16) + 3, "weight": draw(6), "bias": draw(6)}
    x, weight, bias = (t.double() for t in tensors.values())
    tensors |= {"running_mean": draw(6), "running_var": draw(6).abs()}
    forms = [("batch_norm", tensors, {"training": True}), ("onnx_batch_norm", tensors, {"results": [0]})]
    return F.batch_norm(x, None, None, weight, bias, True), forms


def product(draw):
    x = {"input": 1 + draw(6, 16) / 8}
    forms = [("prod", x, {"dim": 1}), ("onnx_reduce", x, {"dim": [1], "function": "prod"})]
    return x["input"].double().prod(1), forms


def running_sum(draw):
    x = {"input": draw(6, 64)}
    return x["input"].double().cumsum(1), [(op, x, {"dim": 1}) for op in ("cumsum", "onnx_cumsum")]


def cross_entropy(draw):
    tensors = {"input": draw(6, 64), "target": torch.arange(6)}
    forms = [(op, tensors, {"reduction": "none"}) for op in ("cross_entropy", "onnx_cross_entropy")]
    return F.cross_entropy(tensors["input"].double(), tensors["target"], reduction="none"), forms


def prelu(draw):
    x, slope = draw(6, 64), draw(64)
    forms = [("prelu", {"input": x, "weight": slope}, {}), ("onnx_prelu", {"input": x, "slope": slope}, {})]
    return F.prelu(x.double(), slope.double()), forms


def write_dump(folder, calls):
    tensors, lines = {}, [{"format": "opcheck-dump", "version": 1}]

    def stored(tensor):
        key = str(len(tensors))
        tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
        return {
            "file": "all.safetensors",
            "key": key,
            "dtype": NAMES[tensor.dtype],
            "shape": list(tensor.shape),
        }

    for number, (op, inputs, attributes, output) in enumerate(calls):
        shaped = output.transpose(1, 2) if op == "atb_rope" else output
        record = {"record": "call", "id": f"{op}.{number}", "op": op, "attributes": attributes}
        lines.append(
            record | {"inputs": {k: stored(t) for k, t in inputs.items()}, "outputs": [stored(shaped)]}
        )
    save_file(tensors, folder / "all.safetensors")
    (folder / "opcheck.jsonl").write_text(
        "".join(json.dumps(line) + "\n" for line in [*lines, {"record": "end"}])
    )
    return folder


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "family",
    [
        *(attention, layer_norm, rms_norm, batch_norm, rotary, linear, convolution, transposed_convolution),
        *(average_pool, resize, product, running_sum, cross_entropy, swiglu, silu, gelu, prelu, softmax),
    ],
    ids=lambda f: f.__name__,
)
def test_forms_have_the_limits_of_their_core_operator(opcheck, tmp_path, family, dtype):
    torch.manual_seed(0)
    exact, forms = family(lambda *shape: torch.randn(shape).to(dtype))
    gain = 1.2 if dtype == torch.bfloat16 else 1.02
    calls = [(*form[:3], (exact * factor).to(dtype)) for form in forms for factor in (1, gain)]
    results = opcheck("--input", write_dump(tmp_path, calls))["results"]
    assert [r["verdict"] for r in results] == ["pass", "fail"] * len(forms)
    core, *others = (r["metrics"]["budget_used"] for r in results[1::2])
    for (op, _, _, *wider), used in zip(forms[1:], others, strict=True):
        assert 1 / 2 <= core / used <= dict(*wider).get(dtype, 2), op
