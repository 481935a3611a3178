"""Captures a pretrained model's forward and backward pass with msProbe: models.py NAME DTYPE FOLDER.

NAME is bert, gpt2, whisper or resnet. Needs torch, transformers, mindstudio-probe and huggingface.co.
"""

import sys
from typing import Any

import torch
import transformers
from msprobe.pytorch import PrecisionDebugger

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


def capture(name: str, dtype: torch.dtype, folder: str) -> None:
    torch.set_num_threads(1)
    debugger = PrecisionDebugger(task="tensor", dump_path=folder, level="mix", step=[0])
    torch.manual_seed(0)
    model, batch = {"bert": bert, "gpt2": gpt2, "whisper": whisper, "resnet": resnet}[name]()
    for key, value in batch.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            batch[key] = value.to(dtype)
    debugger.start(model=model.to(dtype))
    model(**batch).loss.backward()
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    capture(sys.argv[1], getattr(torch, sys.argv[2]), sys.argv[3])
