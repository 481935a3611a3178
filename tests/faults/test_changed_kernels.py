"""--resume keeps a replayed result only while all that made it stays the same."""

import json
import os
import subprocess
import sys

import pytest
from workspace import command

SIGN = "double sign(void) { return VALUE; }"
PLUGIN = """
#include <dlfcn.h>
#include <fcntl.h>
#include <opcheck/plugin.h>
#include <unistd.h>
double sign(void);
static OpcheckStatus run(OpcheckCall* call) {
  const DLTensor* x = opcheck_input(call, "input");
  double s = 0;
  %s
  for (int64_t i = 0; i < opcheck_elements(x); ++i)
    ((float*)call->outputs[0].data)[i] = s * ((float*)x->data)[i];
  return OPCHECK_DONE;
}
const OpcheckPlugin* opcheck_plugin(void) {
  static const OpcheckKernel kernels[] = {{"neg", run}, {NULL, NULL}};
  static const OpcheckPlugin plugin = {OPCHECK_PLUGIN_HEAD, .kernels = kernels};
  return &plugin;
}
"""
INCLUDE = os.path.join(os.path.dirname(__file__), "../../include")


def build(workspace, name, source, *flags):
    words = ["cc", "-shared", "-fPIC", "-I", INCLUDE, "-o", name, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(words, input=source, text=True, cwd=workspace.path, check=True)


def set_sign(workspace, name, value):
    """With the size and the time of the last, so that only the content tells."""
    if name.endswith(".so"):
        build(workspace, name, SIGN.replace("VALUE", value))
    else:
        (workspace / name).write_text(f"SIGN = {value}" if name.endswith(".py") else value)
    os.utime(workspace / name, (1e9, 1e9))


def resume(workspace, backend="python:k.py"):
    """The exit status, and the number of calls that came from the journal."""
    flags = ("--backend", backend, "--python", sys.executable, "--resume", "journal", "--json", "out.json")
    status = workspace.run("-i", "plain", "--op", "neg", *flags)
    return status, workspace.json()["summary"]["resumed"]


def write_kernel(workspace, early="", late="pass"):
    (workspace / "k.py").write_text(f"{early}\ndef neg(input):\n    {late}\n    return input * SIGN\n")


@pytest.fixture(autouse=True)
def two_calls(workspace):
    workspace.plain_cases("plain", elements=8)


CTYPES = "import ctypes; f = ctypes.CDLL('./sign.so').sign; f.restype = ctypes.c_double; SIGN = f()"


@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("sign.py", "from .sign import SIGN"),
        ("sign.so", CTYPES),
        ("sign\udcff.txt", r"SIGN = float(open(b'sign\xff.txt').read())"),
        ("sign.txt", "import subprocess; SIGN = float(subprocess.check_output(['cat', 'sign.txt']))"),
    ],
    ids=["module", "library", "data", "source"],
)
def test_what_a_python_kernel_uses(workspace, when, file, statement):
    write_kernel(workspace, **{when: statement})
    set_sign(workspace, file, "-1.0")
    assert [resume(workspace), resume(workspace), resume(workspace)] == [(0, 0), (0, 2), (0, 2)]
    set_sign(workspace, file, "+1.0")
    assert resume(workspace) == (1, 0)
    assert "checked again, since" in workspace.err and "/sign" in workspace.err
    assert resume(workspace) == (1, 2)


def test_more_paths_than_a_pipe_holds(workspace):
    looks = "[importlib.util.find_spec(f'm{i:0200}') for i in range(100)]"
    write_kernel(workspace, early=f"import importlib.util; {looks}; from .sign import SIGN")
    set_sign(workspace, "sign.py", "-1.0")
    assert [resume(workspace), resume(workspace)] == [(0, 0), (0, 2)]
    assert (workspace / "journal").stat().st_size > 1 << 17
    set_sign(workspace, "sign.py", "+1.0")
    assert resume(workspace) == (1, 0)


def test_a_library_that_another_loads(workspace):
    set_sign(workspace, "inner.so", "-1.0")
    build(workspace, "sign.so", "", "-Wl,--no-as-needed", "./inner.so")
    write_kernel(workspace, late=CTYPES)
    assert [resume(workspace), resume(workspace)] == [(0, 0), (0, 2)]
    set_sign(workspace, "inner.so", "+1.0")
    assert resume(workspace) == (1, 0)


def test_a_module_that_was_read_from_its_compiled_copy(workspace):
    write_kernel(workspace, late="from .sign import SIGN")
    (workspace / "sign.py").write_text("SIGN = -1")
    subprocess.run([sys.executable, "-m", "py_compile", workspace / "sign.py"], check=True)
    assert [resume(workspace), resume(workspace)] == [(0, 0), (0, 2)]
    (workspace / "sign.py").write_text("SIGN = 1")
    assert resume(workspace) == (1, 0)


def test_a_module_that_was_missing(workspace):
    write_kernel(workspace, late="try: from .sign import SIGN\n    except ImportError: SIGN = -1")
    assert [resume(workspace), resume(workspace)] == [(0, 0), (0, 2)]
    set_sign(workspace, "sign.py", "+1.0")
    assert resume(workspace) == (1, 0)


def test_a_module_that_is_found_elsewhere(workspace, monkeypatch):
    write_kernel(workspace, late="from sign import SIGN")
    for folder, value, status in (("good", "-1.0", 0), ("bad", "+1.0", 1)):
        (workspace / folder).mkdir()
        set_sign(workspace, f"{folder}/sign.py", value)
        monkeypatch.setenv("PYTHONPATH", str(workspace / folder))
        assert resume(workspace) == (status, 0)


def test_a_module_that_changes_while_the_worker_starts(workspace):
    write_kernel(workspace, early="from .sign import SIGN; open('sign.py', 'w').write('SIGN = 1')")
    set_sign(workspace, "sign.py", "-1.0")
    assert [resume(workspace), resume(workspace)] == [(0, 0), (1, 0)]


def test_a_damaged_line_may_have_named_a_file(workspace):
    write_kernel(workspace, late="from .sign import SIGN")
    set_sign(workspace, "sign.py", "-1.0")
    assert resume(workspace) == (0, 0)
    header, first, second = (workspace / "journal").read_text().splitlines()
    (workspace / "journal").write_text(f"{header}\n{first[:50]}\n{second}\n")
    set_sign(workspace, "sign.py", "+1.0")
    assert resume(workspace) == (1, 0)


@pytest.mark.parametrize(
    ("file", "statements"),
    [
        ("sign.so", "s = sign();"),
        ("sign.so", 'void* l = dlopen("./sign.so", 2); s = ((double (*)())dlsym(l, "sign"))(); dlclose(l);'),
        ("sign.txt", 'FILE* f = fopen("sign.txt", "r"); fscanf(f, "%lf", &s); fclose(f);'),
        ("sign.txt", 'char c; int f = open("sign.txt", 0); read(f, &c, 1); close(f); s = c == 45 ? -1 : 1;'),
    ],
    ids=["linked", "unloaded", "fopen", "open"],
)
def test_what_a_plugin_uses(workspace, file, statements):
    set_sign(workspace, file, "-1.0")
    build(workspace, "neg.so", PLUGIN % statements, *(["./sign.so"] if "sign()" in statements else []))
    assert [resume(workspace, "neg.so"), resume(workspace, "neg.so")] == [(0, 0), (0, 2)]
    set_sign(workspace, file, "+1.0")
    assert resume(workspace, "neg.so") == (1, 0)


def test_a_switch_of_a_built_in_backend(workspace, monkeypatch):
    assert [resume(workspace, "eigen"), resume(workspace, "eigen")] == [(0, 0), (0, 2)]
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    assert resume(workspace, "eigen") == (0, 0)


@pytest.mark.parametrize("name", ["check", "replay"])
def test_a_journal_that_lists_no_files_keeps_only_captured_results(workspace, name):
    arguments = [*command(name), "--resume", "journal", "--json", "out.json"]
    status = workspace.run(*arguments)
    lines = [json.loads(line) for line in (workspace / "journal").read_text().splitlines()]
    for line in lines:
        line.pop("replays_depend_on", None)
    (workspace / "journal").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert workspace.run(*arguments) == status
    assert workspace.json()["summary"]["resumed"] == (len(lines) - 1 if name == "check" else 0)
