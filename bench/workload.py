"""Captures a full-width forward pass with msProbe: workload.py llama|bert FOLDER.

Needs torch, transformers and mindstudio-probe. Weights are random, since only sizes matter here.
"""

import sys

import torch
from msprobe.pytorch import PrecisionDebugger
from transformers import BertConfig, BertModel, LlamaConfig, LlamaModel

VOCABULARY = 4096


def llama() -> tuple[torch.nn.Module, torch.Tensor]:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    return LlamaModel(config).to(torch.bfloat16), torch.randint(0, VOCABULARY, (1, 512))


def bert() -> tuple[torch.nn.Module, torch.Tensor]:
    model = BertModel(BertConfig(vocab_size=VOCABULARY))
    for layer in model.encoder.layer:  # Looked up at each call, so that msProbe sees it
        layer.intermediate.intermediate_act_fn.act = lambda x: torch.nn.functional.gelu(x)
    return model, torch.randint(0, VOCABULARY, (4, 128))


def capture(workload: str, folder: str) -> None:
    debugger = PrecisionDebugger(task="tensor", dump_path=folder, level="L1", step=[0])
    torch.manual_seed(0)
    model, ids = {"llama": llama, "bert": bert}[workload]()
    debugger.start(model=model.eval())
    with torch.no_grad():
        model(input_ids=ids)
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    capture(sys.argv[1], sys.argv[2])
