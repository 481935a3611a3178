"""Types into real shells, to test the completion that is installed under a prefix. .ci/packaging runs it."""

import os
import pty
import select
import shlex
import signal
import sys
import tempfile
from pathlib import Path

# What is typed before Tab, and the arguments that the line must then hold. "X" is typed after Tab.
LINES = [
    ("overf", "overflow|X"),
    ("--backe", "--backend|X"),
    ("sweep --ra", "sweep|--range|X"),
    ("--backend onednn,ei", "--backend|onednn,eigen|X"),
    ("--standard=tol", "--standard=tolerance|X"),
    ("--op gelu_b", "--op|gelu_backward|X"),
    ("--backend tor", "--backend|torch:X"),
    ("--set max_ul", "--set|max_ulp=X"),
    ("--input my", "--input|my dump/X"),
    ("--json=ke", "--json=kernels.py|X"),
    ("--backend python:ke", "--backend|python:kernels.py|X"),
    ("show my", "show|my dump/X"),
    ("--threads ke", "--threads|keX"),
]


def shells(share: str) -> dict[str, tuple[list[str], str]]:
    """How each starts, and loads the completion from where it was installed."""
    return {
        "bash": (["bash", "--norc", "-i"], f"source {share}/bash-completion/completions/opcheck"),
        "zsh": (
            ["zsh", "-f", "-i"],
            f"bindkey -e; fpath+={share}/zsh/site-functions; autoload compinit; compinit -uD",
        ),
        "fish": (["fish", "-N", "-i"], f"source {share}/fish/vendor_completions.d/opcheck.fish"),
    }


def completed(command: list[str], setup: str, folder: Path, prefix: Path) -> list[str]:
    """Completes each line, then puts ./record before it (Ctrl-A) and runs it."""
    record = folder / "lines.txt"
    record.write_text("")
    child, terminal = pty.fork()
    if child == 0:
        os.chdir(folder)
        path = f"{prefix}/bin:{os.environ['PATH']}"
        os.execvpe(
            command[0], command, {"PATH": path, "HOME": str(folder), "TERM": "vt100", "LANG": "C.UTF-8"}
        )
    try:
        keys = [f"{setup}; ./record\n"] + [f"opcheck {typed}\tX\x01./record \n" for typed, _ in LINES]
        for done, line in enumerate(keys):
            os.write(terminal, line.encode())
            # A line that is typed while ./record runs would miss the line editor.
            screen = b""
            while b"recorded" not in screen or not screen.rpartition(b"recorded")[2].strip():
                if not select.select([terminal], [], [], 30)[0]:
                    sys.exit(f"{command[0]} did not answer line {done}: {screen!r}")
                screen += os.read(terminal, 4096)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return record.read_text().splitlines()[1:]


def main() -> None:
    prefix = Path(sys.argv[1])
    wrong = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "my dump").mkdir()
        (folder / "kernels.py").touch()
        (folder / "record").write_text('#!/bin/sh\nIFS="|"; echo "$*" >>lines.txt; echo recorded\n')
        (folder / "record").chmod(0o755)
        for name, (command, setup) in shells(shlex.quote(str(prefix / "share"))).items():
            for (typed, wanted), got in zip(LINES, completed(command, setup, folder, prefix), strict=True):
                if got != f"opcheck|{wanted}":
                    wrong.append(f"{name}: '{typed}' became '{got}', not 'opcheck|{wanted}'")
    sys.exit("\n".join(wrong) or 0)


if __name__ == "__main__":
    main()
