"""A folder with an input for every command, and ways to run them under hardship."""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from built import PROGRAM

ROOT = Path(__file__).parents[2]
PLUGIN = "-i cases --backend kernels.so"

# Each command, and the options with which it writes a file.
COMMANDS = {
    "check": ("-i dump", "--json --csv --html --junit"),
    "replay": (PLUGIN, "--json"),
    "regress": (f"regress {PLUGIN} --baseline baseline.json", "--json --csv --html --junit --markdown"),
    "merge": ("merge shards", "--json --html"),
    "report": ("report -i saved.json", "--json --html"),
    "versus": ("versus -i saved.json --golden saved.json", "--json"),
    "sweep": ("sweep --op exp --dtype bf16 --range 1:2", "--json --csv --html"),
    "compare": ("compare -i dump --golden golden", "--json --csv --html"),
    "overflow": ("overflow -i dump", "--json --html"),
    "advise": ("advise -i dump --dtype fp16", "--json --csv"),
    "monitor": ("monitor -i log", "--json --html"),
    "env": ("env dump golden", "--json"),
    "show": ("show dump --op gelu --tensor output", "--json --save"),
    "extract": ("extract -i dump -o repro", "--json"),
    "ops": ("ops", "--json"),
    "thresholds": ("thresholds", "--json"),
}
OUTPUTS = [(name, flag) for name, (_, flags) in COMMANDS.items() for flag in flags.split()]


def command(name):
    return COMMANDS[name][0].split()


def obey_permissions():
    """Root does so too without CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH."""
    drop_from_bounding_set = 24
    for capability in (1, 2) if os.geteuid() == 0 else ():
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0) == 0


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def without_times(value):
    if isinstance(value, list):
        return [without_times(item) for item in value]
    if isinstance(value, dict):
        return {key: without_times(item) for key, item in value.items() if key not in ("seconds", "started")}
    return value


class Workspace:
    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def furnish(self):
        for name in ("dump", "golden"):
            shutil.copytree(ROOT / "cases/demo", self / name)
        shutil.copytree(ROOT / "tests/fixtures/monitor-v1", self / "log")
        (self / "cases").mkdir()
        cases = [
            {
                "name": "flat",
                "op": ["exp", "sigmoid"],
                "sizes": {"n": [9, 99, 999]},
                "inputs": {"input": ["n"]},
            }
        ]
        suite = json.loads((ROOT / "tests/regression/suite.json").read_text())
        (self / "cases/suite.json").write_text(json.dumps({**suite, "cases": cases}))
        shutil.copy(PROGRAM.with_name("tunable_plugin.so"), self / "kernels.so")
        assert self.run(*command("regress"), "--update-baseline") == 0, self.err
        assert self.run("-i", "dump", "--details", "--json", "saved.json") == 1
        for shard in ("1/2", "2/2"):
            self.run("-i", "dump", "--shard", shard, "--json", "shards/{shard}.json")

    def plain_cases(self, name, error=0, elements=100_000):
        """Two calls of neg, whose files by default span many pages and end within one."""
        x = np.linspace(1, 2, elements, dtype=np.float32)
        for case in ("a", "b"):
            (self / name / case).mkdir(parents=True)
            np.save(self / name / case / "input_0.npy", x)
            np.save(self / name / case / "output_0.npy", error - x)

    def start(self, *arguments, room=None, closed=(), faults=None, kernels="", **streams):
        """`room` is the largest file that it may write. `faults` are those of injector.c."""

        def restrict():
            obey_permissions()
            for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(each, signal.SIG_DFL)
            for descriptor in closed:
                os.close(descriptor)
            if room is not None:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        variables = {**os.environ, "KERNELS": kernels}
        if faults:
            variables.update({name: str(value) for name, value in faults.items()})
            variables["LD_PRELOAD"] = "fault_injector.so"  # A path could not have spaces here
            variables["LD_LIBRARY_PATH"] = f"{PROGRAM.parent}:{os.environ.get('LD_LIBRARY_PATH', '/lib')}"
            variables["ASAN_OPTIONS"] = f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        return subprocess.Popen(
            [PROGRAM, *map(str, arguments)], cwd=self.path, env=variables, preexec_fn=restrict, **streams
        )

    def finish(self, process):
        """The exit status. What it printed must be UTF-8."""
        self.out, self.err = ((text or b"").decode() for text in process.communicate(timeout=120))
        return process.returncode

    def run(self, *arguments, **settings):
        return self.finish(self.start(*arguments, **settings))

    def json(self, name="out.json"):
        return json.loads((self / name).read_text(encoding="utf-8"))

    def verdicts(self):
        return {result["id"]: result["verdict"] for result in self.json()["results"]}

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}
