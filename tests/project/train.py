"""The model that the manual's examples speak of. As a script, it trains for two steps."""

from types import SimpleNamespace

import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.wo = nn.LayerNorm(16), nn.Linear(16, 16)

    def forward(self, x):
        return self.wo(nn.functional.gelu(self.norm(x))).softmax(-1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleDict({"layers": nn.Sequential(*(Layer() for _ in range(4)))})

    def forward(self, x):
        logits = self.encoder.layers(x)
        return SimpleNamespace(logits=logits, loss=logits.square().mean())


def criterion(result, target):
    return nn.functional.mse_loss(result.logits, target)


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = {"x": torch.randn(4, 16)}
batches = [(torch.randn(4, 16), torch.rand(4, 16)) for _ in range(2)]
ids, mask = torch.arange(6).numpy(), torch.ones(6, dtype=torch.int64).numpy()

if __name__ == "__main__":
    for x, y in batches:
        criterion(model(x), y).backward()
        optimizer.step()
