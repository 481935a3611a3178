"""Runs commands with several thread counts, whose reports must be equal, and on each instruction set, whose
verdicts must be.

    python scripts/check_determinism.py build/opcheck "-i cases/quick --backend onednn" "overflow -i dump"
"""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

THREADS = (1, 2, 3, 8)
INSTRUCTION_SETS = ("portable", "avx2", "avx512")
TIMES = ("seconds", "started")
JUDGEMENTS = ("verdict", "exit_status")
WITHOUT_ISA = ("overflow", "advise")


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (dict, list)):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in TIMES:
            yield from leaves(item, f"{path}/{key}")


def report(command: list[str]) -> dict[str, Any] | None:
    """None if the processor lacks the instruction set."""
    done = subprocess.run([*command, "--json", "-"], capture_output=True, text=True)
    if not done.stdout and command[-2] == "--isa" and command[-1] != "portable" and done.returncode == 2:
        return None
    if not done.stdout:
        raise RuntimeError(f"{shlex.join(command)}: {done.stderr}")
    return dict(leaves(json.loads(done.stdout)))


def differences(program: str, words: list[str]) -> list[str]:
    variants = [["--threads", str(count)] for count in THREADS]
    if words[0] not in WITHOUT_ISA:
        variants += [["--isa", name] for name in INSTRUCTION_SETS]
    first = report([program, *words, *variants[0]]) or {}
    found = []
    for variant in variants[1:]:
        other = report([program, *words, *variant])
        if other is None:
            continue
        for path in {**first, **other}:
            counts = variant[0] == "--threads" or path.endswith(JUDGEMENTS)
            if counts and first.get(path) != other.get(path):
                found.append(f"{' '.join(variant)}: {path} is {other.get(path)}, not {first.get(path)}")
    return found


def main(program: str, *commands: str) -> int:
    status = 0
    for command in commands:
        found = differences(program, shlex.split(command))
        print("\n  ".join([f"{command}: {len(found)} differences", *found[:10]]), flush=True)
        status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
