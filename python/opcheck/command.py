"""The `opcheck` command of a full install, which becomes the program that lies in the package."""

from __future__ import annotations

import importlib.util
import os
import signal
import sys
from pathlib import Path

PROGRAM = "opcheck/program/bin/opcheck"  # From the folder of the extension module


def main() -> None:
    module = importlib.util.find_spec("_opcheck")
    if module is None or module.origin is None:
        sys.exit("opcheck: a part of this install is missing. Install opcheck again")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # Workers start `python3`, which should be this environment's even if that is not active.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.execve(Path(module.origin).parent / PROGRAM, sys.argv, {**os.environ, "PATH": path})
