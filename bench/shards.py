"""How even the shards of a run are: the slowest one's CPU time over the mean.

Usage: bench/shards.py N OPCHECK_OPTIONS...
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

PROGRAM = os.environ.get("OPCHECK", Path(__file__).parents[1] / "build" / "opcheck")


def cpu_seconds(options: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([PROGRAM, *options, "--threads", "1"], stdout=subprocess.DEVNULL)
    if done.returncode == 2:
        sys.exit(2)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    count = int(sys.argv[1])
    times = [cpu_seconds([*sys.argv[2:], "--shard", f"{i + 1}/{count}"]) for i in range(count)]
    print("seconds:", " ".join(f"{time:.2f}" for time in times))
    print(f"slowest over mean: {max(times) * count / sum(times):.2f}")


if __name__ == "__main__":
    main()
