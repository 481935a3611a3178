"""Times opcheck and a PyTorch script in turn on the same dumps: speed.py OPCHECK DUMP... Needs PyTorch."""

import argparse
import math
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path


def baseline_seconds(script: Path, dump: str) -> float:
    """The first figure with decimals that the script prints."""
    printed = subprocess.check_output([sys.executable, script, dump], text=True)
    return float(re.findall(r"\d+\.\d+", printed)[0])


def opcheck_seconds(command: list[str]) -> float:
    """The whole process, from start to exit. NaN unless it checked the dump."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True)
    return time.perf_counter() - start if done.returncode in (0, 1) else math.nan


def compare(dump: str, options: argparse.Namespace) -> None:
    command = [options.opcheck, "--input", dump]
    variants = [[], ["--threads=1"], ["--sample"], ["--backend=onednn"]]
    rounds = []
    for _ in range(options.rounds):
        opcheck_seconds(command)  # This brings the files into the page cache
        rounds.append(
            [
                baseline_seconds(options.script, dump),
                *(opcheck_seconds(command + more) for more in variants),
            ]
        )
    theirs, ours, one_thread, sample, replay = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{dump}: script {theirs:.2f} s, opcheck {ours:.2f} s ({theirs / ours:.2f} times as fast), "
        f"one thread {one_thread:.2f} s ({one_thread / ours:.2f}), "
        f"a sample {sample:.2f} s ({theirs / sample:.1f} times as fast), replay on oneDNN {replay:.2f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opcheck")
    parser.add_argument("dumps", nargs="+")
    parser.add_argument("--script", type=Path, default=Path(__file__).with_name("baseline.py"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for path in arguments.dumps:
        compare(path, arguments)
