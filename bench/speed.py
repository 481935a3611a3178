"""Times opcheck and baseline.py in turn on the same dumps: speed.py OPCHECK DUMP... Needs PyTorch."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 3


def baseline_seconds(dump: str) -> float:
    return float(subprocess.check_output([sys.executable, Path(__file__).with_name("baseline.py"), dump]))


def opcheck_seconds(command: list[str]) -> float:
    """The whole process, from start to exit."""
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def peak_megabytes(command: list[str]) -> float:
    """The most anonymous memory seen while it runs, which leaves out mapped files."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.002)
    return peak / 1024


def compare(opcheck: str, dump: str) -> None:
    command = [opcheck, "--input", dump]
    memory = peak_megabytes(command)  # This also brings the files into the page cache
    rounds = [
        (baseline_seconds(dump), opcheck_seconds(command), opcheck_seconds([*command, "--threads", "1"]))
        for _ in range(ROUNDS)
    ]
    theirs, ours, one_thread = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(
        f"{dump}: baseline {theirs:.2f} s, opcheck {ours:.2f} s ({theirs / ours:.2f} times as fast), "
        f"one thread {one_thread:.2f} s, {memory:.0f} MB"
    )


if __name__ == "__main__":
    for path in sys.argv[2:]:
        compare(sys.argv[1], path)
