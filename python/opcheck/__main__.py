"""python -m opcheck COMMAND ..."""

from __future__ import annotations

import importlib
import os
import sys

# A command's module, which has `main(arguments: list[str]) -> int`, and its summary.
COMMANDS: dict[str, tuple[str, str]] = {
    "run": ("pytorch.live.command", "Check a PyTorch script as it runs, with no dump"),
    "capture": ("pytorch.script", "Run a PyTorch script, and record its operator calls"),
    "onnx": ("onnx.commands", "Record the nodes of an ONNX model, or convert ONNX's test data"),
}


def main(arguments: list[str]) -> int:
    if arguments and arguments[0] in COMMANDS:
        module = importlib.import_module(f"opcheck.{COMMANDS[arguments[0]][0]}")
        return int(module.main(arguments[1:]))
    asked = arguments[:1] in (["-h"], ["--help"])
    lines = ["usage: python -m opcheck COMMAND [--help] ...", ""]
    lines += [f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items()]
    if arguments and not asked:
        lines += ["", f"'{arguments[0]}' is not one of these. To check a dump, run the opcheck program."]
    print("\n".join(lines), file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


if __name__ == "__main__":
    if not __package__:  # The program starts this file by its path, so that no install is needed
        here = os.path.dirname(os.path.abspath(__file__))
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
        sys.path.insert(0, os.path.dirname(here))
    sys.exit(main(sys.argv[1:]))
