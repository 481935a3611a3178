"""What --sample catches of the faults that the complete check does, in full-size calls: sampling.py OPCHECK.

Needs torch, onnx and onnxruntime, and scripts/ on PYTHONPATH. It takes about five minutes.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import make
import planted
import torch
from full_size import CASES
from kernels import Operator, outliers
from operators import OPERATORS
from torch import rand, randn


def full_size_inputs(op: Operator) -> list[list[Any]]:
    """The corpus's kinds of value, in the shapes of a small language model's layer."""
    name = op.api.split(".")[1]
    if name == "matmul":
        return [[outliers(randn(256, 768)), randn(768, 768) * 0.03], [rand(256, 768), rand(768, 768) * 0.05]]
    if name == "linear":
        return [[outliers(randn(256, 768)), randn(768, 768) * 0.03, randn(768) * 0.1]]
    if name == "conv2d":
        return [[randn(1, 64, 56, 56).relu(), randn(64, 64, 3, 3) * 0.05, randn(64) * 0.02, 1, 1]]
    if name == "scaled_dot_product_attention":
        return [
            [randn(1, 12, 384, 64) * s, randn(1, 12, 384, 64) * s, randn(1, 12, 384, 64)] for s in (1, 4, 64)
        ]
    # The others work on rows or on single elements, so fresh small inputs are joined into large ones.
    draws = [op.inputs() for _ in range(128)]
    joined = []
    for variant, arguments in enumerate(draws[0]):
        joined.append(list(arguments))
        for place, first in enumerate(arguments):
            if torch.is_tensor(first) and first.shape == arguments[0].shape:
                columns = torch.arange(first.shape[-1])
                pieces = [draw[variant][place] for draw in draws]
                joined[-1][place] = torch.cat([x[..., columns % x.shape[-1]] for x in pieces])
    return joined


def verdicts(program: str, dump: Path, *options: str) -> dict[str, dict[str, Any]]:
    done = subprocess.run([program, "--input", dump, "--json", "-", *options], capture_output=True)
    return {result["id"].split("/")[-1]: result for result in json.loads(done.stdout)["results"]}


def score(program: str, dump: Path, faults: dict[str, str | None], counts: Counter[str]) -> None:
    """`faults` describes each call's fault, and has None for a sound call."""
    complete, sampled = verdicts(program, dump), verdicts(program, dump, "--sample")
    for call, fault in faults.items():
        due, got = complete[call]["verdict"], sampled[call]["verdict"]
        if fault is None:
            counts.update(
                sound=1, sampled=sampled[call]["sampled"] is not None, alarms=got not in ("pass", due)
            )
        elif due in ("warn", "fail"):
            counts.update(faulty=1, caught=got == due)
            if got != due:
                print(f"missed: {fault}, in a sample of {sampled[call]['sampled']:.1%}", flush=True)
        elif due != "pass":
            sys.exit(f"{fault}: {complete[call]['message']}")


def main(program: str) -> None:
    torch.manual_seed(0)
    random.seed(0)
    corpus: Counter[str] = Counter()
    for op in OPERATORS:
        with tempfile.TemporaryDirectory() as scratch:
            labels = make.write_calls(Path(scratch), [replace(op, inputs=partial(full_size_inputs, op))])
            faults = {
                call: f"{op.api} {label['kernel']} in {label['dtype']}" if label["cause"] else None
                for call, label in labels.items()
            }
            score(program, Path(scratch), faults, corpus)
    mistakes: Counter[str] = Counter()
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            score(
                program,
                Path(scratch),
                {call: call for call in planted.write(Path(scratch), [case])},
                mistakes,
            )
    for name, counts in (("corpus", corpus), ("mistakes", mistakes), ("in all", corpus + mistakes)):
        caught, faulty = counts["caught"], counts["faulty"]
        print(f"{name}: caught {caught} of {faulty} ({caught / faulty:.1%})")
    print("{sound} sound calls, {sampled} passed on a sample, {alarms} false alarms".format_map(corpus))


if __name__ == "__main__":
    main(sys.argv[1])
