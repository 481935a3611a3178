"""CPU time and peak memory of every command, at the usual size and at ten times that.

    scale.py OPCHECK FOLDER [--part calls bytes tensor] [--times 1 10] [--only REGEX] [--max-memory MEGABYTES]

Dumps are made in FOLDER, and kept for the next run. Memory is RssAnon + RssShmem of the opcheck process,
read every 10 ms. The exit status is 1 if a command ends otherwise than expected, or goes over the limit.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import scale_dumps

EVERY_FORMAT = "--json out/r.json --csv out/r.csv --html out/r.html"
CHECK_FORMATS = f"{EVERY_FORMAT} --junit out/r.xml"

Command = tuple[str, int, str]  # A name, the exit status that it must have, and its arguments


def many_calls(folder: Path, times: int) -> Iterator[Command]:
    def dump(layout: str, variant: str) -> str:
        name = f"{layout}-{variant}"
        scale_dumps.network(folder / name, layout, 20_000 * times, variant, rows=4, width=16)
        return name

    for layout in ("msprobe", "opcheck"):
        sound, one_fault = dump(layout, "sound"), dump(layout, "one-fault")
        yield f"{layout}: check", 0, f"-i {sound} {CHECK_FORMATS}"
        yield f"{layout}: check --op", 0, f"-i {sound} --op GELU"
        yield f"{layout}: compare", 1, f"compare -i {one_fault} --golden {sound} {EVERY_FORMAT}"
        yield f"{layout}: overflow", 0, f"overflow -i {sound} {EVERY_FORMAT}"
        yield f"{layout}: advise", 0, f"advise -i {sound} --dtype bf16 {EVERY_FORMAT}"
        yield f"{layout}: env", 0, f"env {sound} {one_fault} {EVERY_FORMAT}"
        yield f"{layout}: show", 0, f"show {sound} {EVERY_FORMAT}"
    yield "check, replay", 0, f"-i {sound} --backend onednn"
    yield "check, a tenth fails", 1, f"-i {dump('opcheck', 'faulty')} {CHECK_FORMATS}"
    yield (
        "compare, all differ",
        1,
        f"compare -i {dump('opcheck', 'reseeded')} --golden {sound} {EVERY_FORMAT}",
    )
    yield "overflow, half NaN", 1, f"overflow -i {dump('opcheck', 'nan')} {EVERY_FORMAT}"
    yield "extract", 0, f"extract -i {one_fault} -o out/repro"
    (folder / "journal").unlink(missing_ok=True)
    for name in ("check, journal", "check, resumed"):
        yield name, 0, f"-i {sound} --details --resume journal --json whole.json"
    yield "report", 0, f"report -i whole.json {CHECK_FORMATS}"
    yield "versus", 0, f"versus -i whole.json --golden whole.json {EVERY_FORMAT}"
    for shard in (1, 2):
        yield f"check, shard {shard}/2", 0, f"-i {sound} --shard {shard}/2 --json shards/{shard}.json"
    (folder / "baseline.json").unlink(missing_ok=True)
    yield "merge", 0, f"merge shards --baseline baseline.json --update-baseline {CHECK_FORMATS}"
    yield "regress", 0, f"regress {sound} --baseline baseline.json {CHECK_FORMATS}"
    scale_dumps.monitor_log(folder / "monitor", series=200, steps=1000 * times)
    yield "monitor", 1, f"monitor -i monitor {EVERY_FORMAT}"


def many_bytes(folder: Path, times: int) -> Iterator[Command]:
    for variant in ("sound", "one-fault"):
        scale_dumps.network(folder / variant, "msprobe", 110 * times, variant, rows=8192, width=128)
    yield "check", 0, f"-i sound {CHECK_FORMATS}"
    yield "check --op", 0, "-i sound --op GELU"
    yield "check, replay", 0, "-i sound --backend onednn"
    yield "extract", 0, "extract -i one-fault -o out/repro"
    yield "compare", 1, "compare -i one-fault --golden sound"
    yield "overflow", 0, "overflow -i sound"
    yield "advise", 0, "advise -i sound --dtype bf16"


def one_tensor(folder: Path, times: int) -> Iterator[Command]:
    scale_dumps.large_cases(folder, rows=12_800 * times)
    for op in ("relu", "softmax", "sum", "linear"):
        yield op, 0, f"--op {op} -i {op}"
        for backend in ("onednn", "eigen"):
            yield f"{op} on {backend}", 0, f"--op {op} -i {op} --backend {backend}"
    yield (
        "relu on torch:cpu",
        0,
        f"--op relu -i relu --backend torch:cpu --python {sys.executable} --timeout 0",
    )
    yield "relu, --details", 0, "--op relu -i relu --details"
    yield "relu, transposed file", 0, "--op relu -i transposed"
    yield "relu, deflated file", 0, "--op relu -i deflated"
    yield "relu, failing", 1, f"--op relu -i failing {CHECK_FORMATS}"
    yield "extract", 0, "extract --op relu -i failing -o out/repro"
    yield "show", 0, "show relu/input_0.npy --save out/saved.npy"
    yield "compare", 1, "compare --op relu -i failing --golden relu"
    yield "overflow", 0, "overflow --op relu -i relu"
    yield "advise", 0, "advise --op relu -i relu --dtype bf16"


def resident_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return sum(int(kilobytes) for kilobytes in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)) / 1024


def measure(command: list[str], folder: Path) -> tuple[int, float, float]:
    """The exit status, CPU seconds and peak megabytes."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    peak = 0.0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, resident_megabytes(process.pid))
        time.sleep(0.01)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    return process.returncode, ended[2].ru_utime + ended[2].ru_stime, peak


def main() -> int:
    parts = {"calls": many_calls, "bytes": many_bytes, "tensor": one_tensor}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("opcheck", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--only", default="", help="the commands whose name matches")
    parser.add_argument("--max-memory", type=int, metavar="MEGABYTES")
    options = parser.parse_args()
    limit = [f"--max-memory={options.max_memory}M"] if options.max_memory else []
    faults = 0
    for part in options.part:
        for times in options.times:
            folder = options.folder / f"{part}-{times}"
            folder.mkdir(parents=True, exist_ok=True)
            for name, expected, arguments in parts[part](folder, times):
                if not re.search(options.only, name):
                    continue
                command = [str(options.opcheck.resolve()), *shlex.split(arguments), *limit]
                status, seconds, megabytes = measure(command, folder)
                fault = " OVER THE LIMIT" if megabytes > (options.max_memory or 2048) else ""
                if status != expected:
                    fault += f" EXIT STATUS {status}: {(folder / 'log').read_text()[-300:]}"
                faults += bool(fault)
                print(
                    f"{part:6} {times:2}x  {name:24} {seconds:7.2f} s {megabytes:6.0f} MB{fault}", flush=True
                )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
