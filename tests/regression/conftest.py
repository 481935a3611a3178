import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from built import PROGRAM

ROOT = Path(__file__).parents[2]
LAUNCHERS = ("SLURM_", "OMPI_", "PMI")


class Folder:
    """A checkout of a kernel team: cases/, a plugin, and in time a baseline."""

    def __init__(self, path):
        self.path = path
        self.suite = path / "cases" / "suite.json"
        self.baseline = path / "baseline.json"
        self.suite.parent.mkdir()
        shutil.copy(Path(__file__).with_name("suite.json"), self.suite)
        shutil.copy(PROGRAM.with_name("tunable_plugin.so"), path / "kernels.so")

    def start(self, *arguments, kernels="", **variables):
        clean = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHERS)}
        environment = {**clean, "KERNELS": kernels, **{name: str(value) for name, value in variables.items()}}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([PROGRAM, *map(str, arguments)], cwd=self.path, env=environment, **pipes)

    def run(self, *arguments, **settings):
        process = self.start(*arguments, **settings)
        self.out, self.err = process.communicate()
        return process.returncode

    def regress(self, *flags, **settings):
        """The exit status. `changes` then has the ids under each kind of change."""
        (self.path / "last.json").unlink(missing_ok=True)
        command = ["regress", "cases", "--backend", "kernels.so", "--baseline", "baseline.json"]
        status = self.run(*command, "--json", "last.json", *flags, **settings)
        self.changes = self.changes_in("last.json") if (self.path / "last.json").exists() else None
        return status

    def read(self, name):
        return json.loads((self.path / name).read_text())

    def changes_in(self, name):
        changes = {}
        for change in self.read(name)["regression"]["changes"]:
            changes.setdefault(change["change"], set()).add(change["id"])
        return changes

    def ids(self, op):
        return {entry["id"] for entry in self.read("baseline.json")["entries"] if entry["op"] == op}

    def edit(self, file, old, new):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def team(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def night(team):
    """The same, after a first baseline."""
    assert team.regress("--update-baseline") == 0, team.err
    return team
