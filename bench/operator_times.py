"""Times the check of every operator and gradient beside PyTorch: operator_times.py OPCHECK [PATTERN]

Each of the tests' random calls is enlarged to a usual size, and to about ten times that. All figures are
CPU time on one thread, less start-up. Exits with 1 if a check grows more than 15 times for ten times the
work, or takes more than 20 times PyTorch's time plus 0.3 s. Needs PYTHONPATH=python:scripts:tests/pytorch.
"""

import argparse
import contextlib
import importlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from enlarge import Call, elements_of, enlarged, results_of
from msprobe_dump import Dump, function_of

import opcheck

calls, aten_calls, test_gradients = map(importlib.import_module, ["calls", "aten_calls", "test_gradients"])

MOST_GROWTH = 15
MOST_TIMES_PYTORCH = 20
ALLOWANCE = 0.3
NOISE = 0.01  # The start of a process varies by this much
LONGEST = 10  # A check is stopped after this many seconds


@dataclass
class Timing:
    pytorch: float
    opcheck: float
    work: float
    elements: int
    verdicts: set[str]


def run_in_pytorch(call: Call) -> dict[str, float]:
    """The seconds of the call, and of its backward pass if it has one."""
    function = function_of(call.api) if isinstance(call.api, str) else call.api
    copy = call.mapped(lambda t: t.clone().requires_grad_() * 1 if t.is_floating_point() else t.clone())
    start = time.process_time()
    try:
        result = function(*copy.args, **copy.kwargs)
    except RuntimeError:  # An argument must not require a gradient
        result = call.run()
    seconds = {"forward": time.process_time() - start}
    flowing = [y for y in ([result] if torch.is_tensor(result) else result) if y.requires_grad]
    incoming = [torch.randn_like(y) for y in flowing]
    start = time.process_time()
    with contextlib.suppress(RuntimeError):
        if flowing:
            torch.autograd.backward(flowing, incoming)
            seconds["backward"] = time.process_time() - start
    return seconds


def record(call: Call, folder: Path) -> None:
    """Calls of the dispatcher are captured, and the others written as msProbe would."""
    if not isinstance(call.api, str):
        with opcheck.capture(folder):
            run_in_pytorch(call)
        return
    dump = Dump(folder)
    entry = test_gradients.last_node_entry(call)
    name = dump.add(call.api, call.args, call.kwargs, entry[0] if entry else call.run())
    if entry:
        dump.add_backward(name, *entry[1:])
    dump.save()


def check(program: str, folder: Path, direction: str) -> tuple[float, list[dict[str, float | str]]]:
    command = [program, "--input", str(folder), "--threads=1", f"--direction={direction}", "--json=-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        resource.prlimit(child.pid, resource.RLIMIT_CPU, (LONGEST, LONGEST))
        printed = child.stdout.read() if child.stdout else b""
        usage = os.wait4(child.pid, 0)[2]
    results = json.loads(printed)["results"] if printed else []
    return usage.ru_utime + usage.ru_stime, [result for result in results if result["metrics"]]


def timings_of(program: str, call: Call, start_up: float = 0) -> dict[str, Timing]:
    timings = {}
    elements = elements_of(call, results_of(call))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "dump")
        record(call, folder)
        for direction, pytorch in run_in_pytorch(call).items():
            seconds, results = check(program, folder, direction)
            if results or seconds > LONGEST - 1:
                work = max(sum(float(result["work"]) for result in results), 1)
                verdicts = {str(result["verdict"]) for result in results}
                timings[direction] = Timing(pytorch, max(seconds - start_up, 0), work, elements, verdicts)
    return timings


def report(name: str, usual: Timing, large: Timing) -> bool:
    """Prints a row, and returns whether it is within the limits."""
    more_work = max(large.work / usual.work, large.elements / usual.elements)
    growth = large.opcheck / max(usual.opcheck, NOISE) * 10 / more_work
    faults = ["grows too fast"] * (growth > MOST_GROWTH)
    faults += ["too slow"] * (large.opcheck > MOST_TIMES_PYTORCH * large.pytorch + ALLOWANCE)
    notes = ", ".join(faults + sorted(large.verdicts - {"pass"}))
    figures = (1000 * seconds for seconds in (usual.pytorch, usual.opcheck, large.pytorch, large.opcheck))
    print(f"{name:56}", *(f"{figure:9.1f}" for figure in figures), f"{growth:7.1f} {notes}", flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opcheck")
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name matches")
    parser.add_argument(
        "--elements", type=int, default=200_000, help="of a usual call's operands and results"
    )
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    torch.set_num_threads(1)
    dtype = getattr(torch, options.dtype)
    print(f"{'ms':56}", *(f"{title:>9}" for title in ["PyTorch", "opcheck", "PyTorch", "opcheck"]), " Growth")
    tiny = calls.call("Torch.relu", torch.ones(1))
    start_up = min(timings_of(options.opcheck, tiny)["forward"].opcheck for _ in range(5))
    within, unchanged = [], []
    for number, call in enumerate(calls.random_calls(0, dtype) + aten_calls.extra_calls(dtype)):
        name = f"{number} {getattr(call.api, '__name__', call.api)}"
        if not re.search(options.pattern, name):
            continue
        torch.manual_seed(number)
        if not (sizes := enlarged(call, options.elements)):
            unchanged.append(name)
            continue
        usual, large = (timings_of(options.opcheck, each, start_up) for each in sizes)
        within += [report(f"{name} {way}", usual[way], large[way]) for way in usual if way in large]
    print(f"{sum(within)} of {len(within)} within the limits. Not enlarged: {', '.join(unchanged) or 'none'}")
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
