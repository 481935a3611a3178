"""Times capture beside msProbe on one forward and backward pass: capture_cost.py FOLDER ROUNDS NAME...

NAME is bert, gpt2, whisper or resnet. Each run is a fork of one warm process, and its dump is removed.
"""

import contextlib
import multiprocessing
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import models
import torch
from msprobe.pytorch import PrecisionDebugger

from opcheck import capture

SIDES = [
    ("none", ""),
    *((tool, task) for task in ("tensor", "statistics") for tool in ("opcheck", "msProbe")),
]


def measure(tool: str, task: str, model: Any, batch: Any, folder: Path, seconds: Any) -> None:
    # msProbe patches PyTorch as it is set up, which is not counted.
    if tool == "msProbe":
        debugger = PrecisionDebugger(task=task, dump_path=str(folder), level="mix", step=[0])
    start = time.process_time()
    with contextlib.ExitStack() as stack:
        if tool == "opcheck":
            stack.enter_context(capture(folder, model, statistics=task == "statistics"))
        elif tool == "msProbe":
            debugger.start(model=model)
            stack.callback(debugger.step)
            stack.callback(debugger.stop)
        model(**batch).loss.backward()
    seconds.value = time.process_time() - start


def compare(name: str, folder: Path, rounds: int) -> None:
    torch.manual_seed(0)
    model, batch = getattr(models, name)()
    model(**batch).loss.backward()
    model.zero_grad()
    forks = multiprocessing.get_context("fork")
    best: dict[tuple[str, str], tuple[float, int]] = {}
    for side in SIDES * rounds:
        folder.mkdir(parents=True)
        seconds = forks.Value("d")
        run = forks.Process(target=measure, args=(*side, model, batch, folder, seconds))
        run.start()
        run.join()
        disk = sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
        shutil.rmtree(folder)
        if run.exitcode != 0:
            sys.exit(f"{name}: {side} failed")
        best[side] = min(best.get(side, (seconds.value, disk)), (seconds.value, disk))
    for (tool, task), (least, disk) in best.items():
        print(f"{name:8}{tool:9}{task:11}{least:6.2f} s of CPU {disk / 1e6:8.1f} MB", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for model_name in sys.argv[3:]:
        compare(model_name, Path(sys.argv[1]) / "capture-cost", int(sys.argv[2]))
