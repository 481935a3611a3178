"""Captures a small transformer block with msProbe itself: msprobe_runs.py FOLDER TASK

Step 0 is sound, step 1 has a faulty GELU, and steps 2 and 3 are sound runs in bf16 and fp16.
"""

import contextlib
import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from faulty_gelu import faulty_gelu
from msprobe.pytorch import PrecisionDebugger
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 16)
        self.query, self.up, self.down = nn.Linear(16, 16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = x + torch.matmul(torch.softmax(torch.matmul(self.query(x), x.t()) * 0.25, -1), x)
        return x + self.down(F.gelu(self.up(F.layer_norm(x, [16]))))


def main(folder, task):
    config = folder / f"{task}.json"
    config.write_text(json.dumps({"task": task, "level": "mix", "risk_level": "ALL"}))
    debugger = PrecisionDebugger(config_path=str(config), dump_path=str(folder / task))
    for step, dtype in enumerate([torch.float32, torch.float32, torch.bfloat16, torch.float16]):
        torch.manual_seed(0)
        model, tokens = Block().to(dtype), torch.randint(20, [8])
        with faulty_gelu() if step == 1 else contextlib.nullcontext():
            debugger.start(model)
            model(tokens).sum().backward()
            debugger.stop()
        debugger.step()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
