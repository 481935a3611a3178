"""python -m opcheck onnx: captures a model, or converts ONNX's test data."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

MOST_FAILURES_SHOWN = 5


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m opcheck onnx", description="Make a dump from ONNX files."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    capture = commands.add_parser("capture", help="run a model through ONNX Runtime, and record its nodes")
    convert = commands.add_parser("convert", help="make dumps of ONNX's test-data folders")
    for command in (capture, convert):
        command.add_argument("-o", "--output", required=True, metavar="FOLDER", help="where the dump goes")
    convert.add_argument("source", metavar="FOLDER", help="a test case, or a folder above several")
    add = capture.add_argument
    add("model", metavar="MODEL", help="the .onnx file")
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="NAME=FILE (.npy or .pb) for each input; or, for each step, a .npz file, a test_data_set folder "
        "or the file of the only input",
    )
    add("--provider", action="append", metavar="NAME", help="such as cuda; the CPU takes what it cannot")
    add("--optimize", action="store_true", help="capture the graph after ONNX Runtime's fusions")
    add("--op", action="append", metavar="NAMES", help="only these operators, as in Conv,MatMul")
    add("--node", action="append", metavar="NAMES", help="only these nodes or scopes; * is a wildcard")
    add("--shape-nodes", action="store_true", help="also record nodes that only handle shapes and constants")
    add("--statistics", action="store_true", help="record statistics, and no tensors")
    add("--max-disk", metavar="SIZE", help="stop recording at this size, as in 20GB")
    return parser


def _inputs(typed: list[str]) -> Any:
    named = [word.partition("=") for word in typed if "=" in word and not Path(word).exists()]
    if named and len(named) < len(typed):
        raise ValueError("some inputs have a name and others none. Write each as NAME=FILE")
    if len({name for name, _, _ in named}) < len(named):
        raise ValueError("an input is given twice. For several steps, give a .npz file for each")
    return typed if typed and not named else {name: file for name, _, file in named}


def main(arguments: list[str]) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse leaves over the inputs that follow an option.
    if rest and (options.command == "convert" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        from .capture import capture_onnx
        from .convert import convert_onnx

        if options.command == "convert":
            captured = convert_onnx(options.output, options.source)
        else:
            captured = capture_onnx(
                options.output,
                options.model,
                _inputs(options.inputs + rest),
                providers=options.provider,
                optimize=options.optimize,
                ops=options.op,
                nodes=options.node,
                shape_nodes=options.shape_nodes,
                statistics=options.statistics,
                max_disk=options.max_disk,
            )
    except ModuleNotFoundError as error:
        parser.exit(2, f"opcheck: {sys.executable} lacks {error.name}. Install onnx and onnxruntime\n")
    except (OSError, ValueError) as error:
        parser.exit(2, f"opcheck: {error}\n")
    lines = [*captured.notes, *captured.failures[:MOST_FAILURES_SHOWN]]
    lines.append(f"{options.output}: {captured.calls} calls recorded")
    if captured.failures:
        lines[-1] += f", and {len(captured.failures)} could not be run; the dump gives each reason"
    for line in lines:
        print("opcheck:", "".join(c if c.isprintable() else "?" for c in line), file=sys.stderr)
    return 3 if captured.failures else 0
