"""Captures a full-width workload with msProbe: workload.py NAME FOLDER.

Needs torch, transformers and mindstudio-probe. Weights are random, since only sizes matter here.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
from msprobe.pytorch import PrecisionDebugger
from transformers import BertConfig, BertModel, LlamaConfig, LlamaModel

VOCABULARY = 4096

Work = Callable[[], object]


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(0, VOCABULARY, shape)


def llama_model() -> torch.nn.Module:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    model: torch.nn.Module = LlamaModel(config).to(torch.bfloat16).eval()
    return model


def bert_model() -> torch.nn.Module:
    model = BertModel(BertConfig(vocab_size=VOCABULARY))
    for layer in model.encoder.layer:  # Looked up at each call, so that msProbe sees it
        layer.intermediate.intermediate_act_fn.act = lambda x: torch.nn.functional.gelu(x)
    evaluating: torch.nn.Module = model.eval()
    return evaluating


def llama() -> Work:
    return partial(llama_model(), input_ids=tokens(1, 512))


def bert() -> Work:
    return partial(bert_model(), input_ids=tokens(4, 128))


def convolution() -> Work:
    """Each shape of convolution in ResNet-50, on 8 images."""
    layers = [(3, 64, 224, 7, 2)]
    for width, side in (64, 56), (128, 28), (256, 14), (512, 7):
        layers += [(4 * width, width, side, 1, 1), (width, width, side, 3, 1), (width, 4 * width, side, 1, 1)]
        if width > 64:
            layers += [(width, width, 2 * side, 3, 2), (2 * width, 4 * width, 2 * side, 1, 2)]
    calls = [
        (torch.randn(8, inputs, side, side).relu(), torch.randn(outputs, inputs, taps, taps) / 20, stride)
        for inputs, outputs, side, taps, stride in layers
    ]
    return lambda: [torch.nn.functional.conv2d(x, w, None, s, w.shape[-1] // 2) for x, w, s in calls]


def attention(dtype: torch.dtype, causal: bool) -> Work:
    q, k, v = torch.randn(3, 1, 16, 4096, 128, dtype=dtype).clone().unbind()
    return lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attention_gradients() -> Work:
    q, k, v, g = (torch.randn(1, 16, 2048, 128, dtype=torch.bfloat16).requires_grad_() for _ in range(4))

    @torch.enable_grad()
    def step() -> None:
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        torch.autograd.backward(y, g.detach())

    return step


def gradients() -> Work:
    """Four blocks of BERT's width on 512 tokens. msProbe misses Linear's gradients unless it is 2-D."""
    functional = torch.nn.functional
    sides = [(768, 768)] * 4 + [(3072, 768), (768, 3072)]
    blocks = [[(torch.randn(side) / 30).requires_grad_() for side in sides] for _ in range(4)]
    x, target = torch.randn(512, 768, requires_grad=True), torch.randn(512, 768)
    gain, shift = torch.ones(768, requires_grad=True), torch.zeros(768, requires_grad=True)

    @torch.enable_grad()
    def step() -> None:
        h = x
        for *projections, out, up, down in blocks:
            q, k, v = (functional.linear(h, w).view(4, 128, 12, 64).transpose(1, 2) for w in projections)
            mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(512, 768)
            h = functional.layer_norm(h + functional.linear(mixed, out), [768], gain, shift)
            wide = functional.gelu(functional.linear(h, up))
            h = functional.layer_norm(h + functional.linear(wide, down), [768], gain, shift)
        torch.autograd.backward(h, target)

    return step


def decoding() -> Work:
    """Four tokens, one at a time, after 512."""
    model = llama_model()
    cache = model(input_ids=tokens(1, 512), use_cache=True).past_key_values
    return lambda: [model(input_ids=ids, past_key_values=cache) for ids in tokens(4, 1, 1)]


WORKLOADS: dict[str, Callable[[], Work]] = {
    "llama": llama,
    "bert": bert,
    "convolution": convolution,
    "attention": partial(attention, torch.bfloat16, causal=True),
    "attention-fp32": partial(attention, torch.float32, causal=False),
    "attention-gradients": attention_gradients,
    "gradients": gradients,
    "decoding": decoding,
}


@torch.no_grad()
def capture(workload: str, folder: str) -> None:
    debugger = PrecisionDebugger(task="tensor", dump_path=folder, level="L1", step=[0])
    torch.manual_seed(0)
    work = WORKLOADS[workload]()
    debugger.start()
    work()
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    capture(sys.argv[1], sys.argv[2])
