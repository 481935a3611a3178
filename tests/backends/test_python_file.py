"""The backend python:FILE, and the worker that serves every Python backend."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from built import PROGRAM

from opcheck.arrays import Array
from opcheck.dump import DumpWriter

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)


def call(op, attributes=None, **inputs):
    return op, attributes or {}, inputs


@pytest.fixture
def run(tmp_path):
    """Checks calls with a file's kernels, in the folder that holds both."""

    def check(source, calls, *flags, **environment):
        (tmp_path / "kernels.py").write_text("import numpy as np\n" + textwrap.dedent(source))
        if not (tmp_path / "dump").exists():
            writer = DumpWriter(tmp_path / "dump", {})
            for i, (op, attributes, inputs) in enumerate(calls):
                stored = {name: writer.tensor(Array("fp32", x)) for name, x in inputs.items()}
                writer.call(id=f"{op}.{i}", op=op, attributes=attributes, inputs=stored, outputs=[])
            writer.close()
        command = [PROGRAM, "-i", "dump", "--backend", "python:kernels.py", "--python", sys.executable]
        done = subprocess.run(
            [*command, *flags, "--json", "-"],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={**os.environ, **environment},
        )
        done.results = json.loads(done.stdout)["results"] if done.stdout else []
        done.verdicts = [result["verdict"] for result in done.results]
        done.messages = [result["message"] for result in done.results]
        return done

    return check


def test_functions_take_what_they_name_and_ignore_nothing(run):
    done = run(
        """
        from numpy import exp
        def add(x, y): return x + y
        def mul(*, other, input): return input * other
        def cat(tensors, **rest): return np.concatenate(tensors, rest["dim"])
        def linear(input, weight): return input @ weight.T
        def clamp(input, min, max): return np.clip(input, min, max)
        def max(input, dim): return input.max(dim), input.argmax(dim)
        def mul_backward(grad_output, input, other): return grad_output * other, grad_output * input
        def abs(input): raise NotImplementedError("not today")
        def neg(input): return NotImplemented
        """,
        [
            call("add", {"alpha": 1.0}, input=X, other=X),
            call("mul", {"other": 3}, input=X),
            call("cat", {"dim": 1}, **{f"tensors.{i}": X + i for i in range(11)}),
            call("clamp", {"min": {"float": "-Infinity"}, "max": 0.5}, input=X),
            call("max", {"dim": 1}, input=X),
            call("mul_backward", grad_output=X + 1, input=X, other=X * 2),
            call("add", {"alpha": 2}, input=X, other=X),
            call("linear", input=X, weight=X, bias=X[:, 0]),
            call("abs", input=X),
            call("neg", input=X),
            call("exp", input=X),
        ],
    )
    assert done.verdicts == ["pass"] * 6 + ["skip"] * 5, done.messages
    for message, part in zip(
        done.messages[6:], ["alpha=2", "'bias'", "not today", "declined", "no kernel"], strict=True
    ):
        assert part in message


def test_a_result_is_judged_in_the_calls_dtype_and_shape(run):
    done = run(
        """
        def exp(input): return np.exp(input.astype(np.float64))
        def tanh(input): return np.tanh(input).astype(np.float16)
        def neg(input): return -input.T
        def abs(input): pass
        """,
        [call(op, input=X) for op in ("exp", "tanh", "neg", "abs")],
    )
    assert done.verdicts == ["pass", "error", "error", "error"]
    assert done.results[0]["dtype"] == "fp32"
    assert "is fp16, but this call must give fp32" in done.messages[1]
    assert "shape [6, 4]" in done.messages[2]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_guards_surround_out_and_the_inputs(run, library):
    beyond = {
        "numpy": "np.lib.stride_tricks.as_strided(out, (25,), (4,))",
        "torch": "out.as_strided((25,), (1,))",
    }[library]
    done = run(
        f"""
        import {library}
        def neg(input, out):
            assert isinstance(input, {library}.{"ndarray" if library == "numpy" else "Tensor"})
            out[...] = -input
            return out[:]
        def clone(input, out): out[:3] = input[:3]
        def abs(input, out):
            out[...] = input.__abs__()
            {beyond}[24] = 0
        def mul(input, other):
            input *= other
            return input
        """,
        [*(call(op, input=X) for op in ("neg", "clone", "abs")), call("mul", input=X, other=X)],
    )
    assert done.verdicts == ["pass", "fail", "fail", "fail"], done.messages
    assert "left 6 of 24" in done.messages[1]
    assert "1 element past the end of output 0" in done.messages[2]
    assert "of the input 'input'" in done.messages[3]


def test_only_results_that_were_asked_for_must_be_written(run):
    done = run(
        """
        def max_pool2d(input, kernel_size, return_indices, outs):
            outs[0][...] = input.reshape(1, 2, 2, 3, 2).max((2, 4))
        def max(input, dim): return input.max(dim)
        def matmul(a, b, out): out += a @ b
        """,
        [
            call("max_pool2d", {"kernel_size": 2}, input=X[None]),
            call("max_pool2d", {"kernel_size": 2, "return_indices": True}, input=X[None]),
            call("max", {"dim": 0}, input=X),
            call("matmul", input=X * 1e8, other=X.T * 1e8),
        ],
    )
    assert done.verdicts == ["pass", "fail", "warn", "fail"], done.messages
    assert "6 of 6 elements of output 1 unwritten" in done.messages[1]
    assert "only the first 1 of the call's 2 results" in done.messages[2]
    assert "or only added to them" in done.messages[3]


def test_a_missing_gradient_is_no_pass_but_a_by_product_is_not_owed(run, tmp_path):
    entry = {"name": "small", "sizes": {"m": 4, "n": 6}}
    target = {"shape": ["m"], "dtype": "int64", "values": {"kind": "integers", "high": "n"}}
    cases = [
        {**entry, "op": "mul", "direction": "backward", "inputs": {"input": ["m", "n"], "other": ["m", "n"]}},
        {**entry, "op": "nll_loss", "inputs": {"input": ["m", "n"], "target": target}},
    ]
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump/suite.json").write_text(
        json.dumps({"format": "opcheck-suite", "version": 1, "cases": cases})
    )
    source = """
        def mul_backward(grad_output, input, other, wrt): return grad_output * other
        def nll_loss(input, target): return -input[np.arange(4), target].mean()
        """
    done = run(source, [])
    assert done.verdicts == ["warn", "pass"], done.messages
    assert "only the first 1 of the call's 2 results" in done.messages[0]
    assert not done.messages[1]


def test_an_environments_folder_needs_no_slash_but_is_never_the_default(tmp_path):
    (tmp_path / "k.py").write_text("def relu(input): return input.clip(0)")
    for folder in ["venv", "python3"]:
        program = tmp_path / folder / "bin/python"
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\ntouch {folder}.ran\nexec {shlex.quote(sys.executable)} "$@"\n')
        program.chmod(0o755)
    command = [
        PROGRAM,
        "sweep",
        "--op",
        "relu",
        "--dtype",
        "fp16",
        "--range",
        "1:2",
        "--backend",
        "python:k.py",
    ]
    assert subprocess.run([*command, "--python", "venv"], cwd=tmp_path).returncode == 0
    subprocess.run(command, cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("*.ran")] == ["venv.ran"]


@pytest.mark.parametrize(("setting", "strides"), [("", "(4, 16)"), ("CONTIGUOUS = True", "(24, 4)")])
def test_inputs_keep_their_strides(run, tmp_path, setting, strides):
    (tmp_path / "dump").mkdir()
    np.save(tmp_path / "dump" / "input_0.npy", np.asfortranarray(X))
    done = run(f"{setting}\ndef neg(input):\n print(input.strides)\n return -input", [], "--op", "neg")
    assert done.verdicts == ["pass"]
    assert strides in done.stderr


def test_the_run_goes_on_after_a_crash_or_a_poisoned_device(run, tmp_path):
    done = run(
        """
        import ctypes
        poisoned = False
        def abs(input):
            print("last words")
            ctypes.string_at(0)
        def exp(input):
            global poisoned
            poisoned = True
            raise RuntimeError("illegal address")
        def neg(input): return input if poisoned else -input
        """,
        [call(op, input=X) for op in ("abs", "neg", "exp", "neg")],
    )
    assert done.verdicts == ["error", "pass", "error", "pass"]
    assert done.returncode == 3
    assert "SIGSEGV" in done.messages[0] and "last words" in done.messages[0]
    assert "illegal address" in done.messages[2] and "kernels.py, line 11" in done.messages[2]
    again = subprocess.run(
        shlex.split(done.results[2]["rerun"]), cwd=tmp_path, capture_output=True, text=True
    )
    assert again.returncode == 3 and "illegal address" in again.stdout


def test_a_sum_in_changing_order_is_a_warning_and_dropout_is_not(run, tmp_path):
    source = """
        generator = np.random.default_rng(1)
        def sum(input): return np.cumsum(generator.permutation(input.ravel()))[-1]
        def dropout(input, p): return input * (generator.random(input.shape) >= p) / np.float32(1 - p)
        """
    x = np.random.default_rng(2).standard_normal(500).astype(np.float32)
    writer = DumpWriter(tmp_path / "dump", {})
    inputs = {"input": writer.tensor(Array("fp32", x))}
    dropped = writer.tensor(Array("fp32", x * 2 * (np.arange(500) % 2).astype(np.float32)))
    writer.call(id="sum", op="sum", attributes={}, inputs=inputs, outputs=[])
    writer.call(id="dropout", op="dropout", attributes={}, inputs=inputs, outputs=[dropped])
    writer.close()
    done = run(source, [], "--repeat", "5")
    assert done.verdicts == ["warn", "pass"], done.messages
    assert done.results[0]["cause"] == "nondeterminism"
    assert "atomic" in done.messages[0]


def test_neither_the_working_directory_nor_the_dump_is_imported(run, tmp_path):
    source = "from . import helper\ndef neg(input): return helper.SIGN * input"
    (tmp_path / "helper.py").write_text("SIGN = -1")
    assert run(source, [call("neg", input=X)]).verdicts == ["pass"]
    for folder in (tmp_path, tmp_path / "dump"):
        for name in ("numpy", "json", "sitecustomize", "opcheck"):
            (folder / f"{name}.py").write_text("import os; os._exit(9)")
    assert run(source, [], PYTHONPATH=f":.:dump:{tmp_path}").verdicts == ["pass"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_package", "No module named 'absent_package'"),
        ("import kernels", "from . import kernels"),
        ("def neg(:", "SyntaxError"),
        ("def gelo(input): pass", "Did you mean"),
        ("raise SystemExit('no licence')", "no licence"),
    ],
)
def test_a_file_that_cannot_run_gives_one_message(run, source, message):
    done = run(source, [call("neg", input=X)] * 2)
    assert done.returncode == 2
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_the_example_passes(opcheck):
    backend = f"python:{ROOT}/examples/python/numpy_kernels.py"
    report = opcheck("-i", ROOT / "cases/demo", "--backend", backend, "--python", sys.executable)
    checked = {result["op"]: result["verdict"] for result in report["results"] if result["verdict"] != "skip"}
    assert checked == {"linear": "pass", "softmax": "pass"}
