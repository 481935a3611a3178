"""One model from capture to verdict, with nothing that the oldest supported PyTorch lacks."""

import sys

import pytest
import torch
import torch.nn.functional as F
from test_capture import notes
from torch import nn

from opcheck import capture


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.words = nn.Embedding(10, 8)
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.1), nn.Linear(8, 10), nn.GELU())

    def forward(self, image, words):
        x = (self.image(image).flatten(2).mT + self.words(words)).contiguous()[:, None]
        return self.head(F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True)[:, 0])


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("dump"), Mixed()
    image, words = torch.randn(3, 2, 8, 8), torch.randint(10, [3, 9])
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with capture(folder):
        F.cross_entropy(model(image, words).flatten(0, 1), words.flatten()).backward()
        optimizer.step()
        with torch.inference_mode():
            model.eval()(image, words)
    return folder


def test_every_call_is_checked_and_passes(dump, opcheck):
    results = opcheck("--input", dump)["results"]
    assert not notes(dump)
    assert [(r["id"], r["message"]) for r in results if r["verdict"] != "pass"] == []
    gradients = {r["op"] for r in results if r["direction"] == "backward"}
    assert gradients >= {"conv2d", "batch_norm", "scaled_dot_product_attention", "layer_norm", "embedding"}


def test_pytorch_replays_it(dump, opcheck):
    results = opcheck("--input", dump, "--backend", "torch:cpu", "--python", sys.executable)["results"]
    assert [(r["id"], r["message"]) for r in results if r["verdict"] not in ("pass", "skip")] == []
    replayed = {r["op"] for r in results if r["verdict"] == "pass" and r["direction"] == "backward"}
    assert replayed >= {"conv2d", "batch_norm", "scaled_dot_product_attention", "layer_norm", "embedding"}
