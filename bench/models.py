"""Captures a pretrained model's forward and backward pass: models.py NAME PRECISION FOLDER [--fault].

NAME is bert, gpt2, whisper or resnet, and PRECISION is fp32 or bf16, under autocast. With --fault, GELU's
kernels compute x·sigmoid(1.702x) and its gradient. Needs torch, transformers and huggingface.co.
"""

import argparse
from typing import Any

import torch
import transformers

import opcheck

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back into the dark forest."


def bert() -> tuple[Any, dict[str, Any]]:
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = dict(tokenizer([TEXT, "Paris is the capital of France."], padding=True, return_tensors="pt"))
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return transformers.AutoModelForMaskedLM.from_pretrained(name), batch | {"labels": labels}


def gpt2() -> tuple[Any, dict[str, Any]]:
    name = "openai-community/gpt2"
    batch = dict(transformers.AutoTokenizer.from_pretrained(name)([TEXT], return_tensors="pt"))
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return model, batch | {"labels": batch["input_ids"], "use_cache": False}


def whisper() -> tuple[Any, dict[str, Any]]:
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    t = torch.arange(48000) / 16000
    chirp = 0.3 * torch.sin(2000 * t * (1 + t)) + 0.02 * torch.randn(48000)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    batch = dict(extractor(chirp.numpy(), sampling_rate=16000, return_tensors="pt"))
    labels = torch.tensor([[50259, 50359, 50363, 440, 1702, 6292, 21026, 50257]])
    return model, batch | {"labels": labels, "use_cache": False}


def resnet() -> tuple[Any, dict[str, Any]]:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").train()
    smooth = torch.nn.functional.interpolate(torch.randn(2, 3, 16, 16), size=96, mode="bicubic")
    return model, {"pixel_values": smooth + 0.1 * torch.randn(2, 3, 96, 96), "labels": torch.tensor([3, 77])}


MODELS = {"bert": bert, "gpt2": gpt2, "whisper": whisper, "resnet": resnet}


def plant_gelu_fault() -> Any:
    """Replaces the dispatcher's CPU kernels, except for float64, for as long as the result is kept."""
    aten = torch.ops.aten

    def forward(x: torch.Tensor, approximate: str = "none") -> Any:
        if x.dtype == torch.float64:
            return aten.gelu.out(x, approximate=approximate, out=torch.empty_like(x))
        return (x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)

    def backward(g: torch.Tensor, x: torch.Tensor, approximate: str = "none") -> Any:
        if x.dtype == torch.float64:
            return aten.gelu_backward.grad_input(
                g, x, approximate=approximate, grad_input=torch.empty_like(x)
            )
        s = torch.sigmoid(1.702 * x.float())
        return (g * (s + 1.702 * x.float() * s * (1 - s))).to(x.dtype)

    library: Any = torch.library.Library
    kernels = library("aten", "IMPL")
    kernels.impl("gelu", forward, "CPU")
    kernels.impl("gelu_backward", backward, "CPU")
    return kernels


def capture(name: str, autocast: bool, folder: str) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, batch = MODELS[name]()
    with opcheck.capture(folder, model):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
    return float(loss.detach())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("precision", choices=["fp32", "bf16"])
    parser.add_argument("folder")
    parser.add_argument("--fault", action="store_true")
    options = parser.parse_args()
    faulty_kernels = plant_gelu_fault() if options.fault else None
    print(f"loss {capture(options.name, options.precision == 'bf16', options.folder):.7g}")
