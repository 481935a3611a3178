"""Trains small models under opcheck.monitor, with and without faults, and scores `opcheck monitor` on them.

monitor_runs.py FOLDER [SEEDS]    keeps the runs in FOLDER, and reuses those that are there
monitor_runs.py --cost            measures the hook's overhead
"""

import contextlib
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from opcheck import monitor

PROGRAM = os.environ.get("OPCHECK", Path(__file__).parents[1] / "build" / "opcheck")
STEPS = 200
FAULT_STEP = 60
FAULTS = ("batch", "nan", "weight", "gradient", "rate")


def transformer(width: int = 16) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 2, 4 * width, batch_first=True, norm_first=True)
    return nn.Sequential(nn.Unflatten(1, (-1, 8)), nn.Linear(8, width), layer, nn.Flatten(), nn.LazyLinear(4))


def convolutional() -> nn.Module:
    layers = (nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *layers)


MODELS: dict[str, Callable[[], Any]] = {
    "mlp": lambda: nn.Sequential(
        nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 16), nn.GELU(), nn.Linear(16, 4)
    ),
    "cnn": convolutional,
    "transformer": transformer,
}
OPTIMIZERS: dict[str, Callable[[Any], Any]] = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.02, momentum=0.9),
    "adamw": lambda weights: torch.optim.AdamW(weights, 5e-3),
    "rmsprop": lambda weights: torch.optim.RMSprop(weights, 1e-3),
}


def train(folder: Path, model_name: str, optimizer_name: str, seed: int, fault: str) -> None:
    """Odd seeds warm the rate up, and overfit a small set in batches of 4, which makes gradients erratic."""
    torch.manual_seed(seed)
    count, batch = (48, 4) if seed % 2 else (4096, 32)
    data = torch.randn(count, 64)
    labels = (data @ torch.randn(64, 4)).argmax(1)
    model = MODELS[model_name]()
    model(data[:2])
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(weight)
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    rate, last = optimizer.defaults["lr"], model[-1].weight
    with monitor(folder, model, optimizer) as watch:
        for step in range(FAULT_STEP + 5 if fault else STEPS):
            now = fault if step == FAULT_STEP else ""
            warmth = min(step / 30, 1) if seed % 2 else 1
            optimizer.param_groups[0]["lr"] = rate * warmth * (1000 if now == "rate" else 1)
            chosen = torch.randint(count, (batch,))
            x = data[chosen] * (20 if now == "batch" else 1)
            if now == "nan":
                x[0, 0] = math.nan
            if now == "weight":
                last.data *= 10
            loss = nn.functional.cross_entropy(model(x), labels[chosen])
            watch.record("loss", loss)
            (loss * (100 if now == "gradient" else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()


def score(root: Path, seeds: int) -> None:
    kinds = {"weight": "parameter", "gradient": "activation_gradient", "rate": "updated_parameter"}
    counts: Counter[tuple[str, str]] = Counter()
    for model, optimizer, seed, fault in itertools.product(MODELS, OPTIMIZERS, range(seeds), ("", *FAULTS)):
        if fault and seed > 1:
            continue
        folder = root / f"{model}-{optimizer}-{seed}-{fault or 'healthy'}"
        if not folder.exists():
            train(folder, model, optimizer, seed, fault)
        done = subprocess.run([PROGRAM, "monitor", "-i", folder, "--json", "-"], capture_output=True)
        first = json.loads(done.stdout)["first"]
        is_right = (
            first and fault and (first["step"], first["kind"]) == (FAULT_STEP, kinds.get(fault, "activation"))
        )
        outcome = "right step and kind" if is_right else "another alarm" if first else "no alarm"
        counts[fault or "healthy", outcome] += 1
        if not is_right and (first or fault):
            print(folder.name, first)
    for (fault, outcome), count in sorted(counts.items()):
        print(f"{fault:10} {outcome:20} {count}")


def cost() -> None:
    """CPU time of 10 steps of a transformer of width 256 on 1,024 tokens, the sides interleaved."""
    model, x = transformer(256), torch.randn(8, 1024)
    model(x)
    optimizer = torch.optim.AdamW(model.parameters())
    seconds: dict[int, list[float]] = {0: [], 1: [], 10: []}
    for _, every in itertools.product(range(3), seconds):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            with monitor(folder, model, optimizer, every=every) if every else contextlib.nullcontext():
                for _ in range(10):
                    model(x).square().mean().backward()
                    optimizer.step()
                    optimizer.zero_grad()
            seconds[every].append(time.process_time() - start)
    for every, times in seconds.items():
        print(f"every={every or None}: {min(times):.3f} s, {min(times) / min(seconds[0]) - 1:+.1%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1] == "--cost":
        cost()
    else:
        score(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 4)
