"""The budget of a graph of operators, and every command on a dump that has graphs."""

import json
import subprocess
import sys

import jsonschema
import pytest
import torch
import torch.nn.functional as F
from built import ROOT
from fused_kernels import FAMILIES, cases, decoder
from graph_dumps import GraphWriter

from opcheck import check


def draw(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_sound_kernels_pass_and_faulty_ones_do_not(family, dtype):
    reference, inputs, sound, faulty = cases(family, dtype, 0)
    assert faulty
    results = {name: check(reference, inputs, outputs) for name, outputs in {**sound, **faulty}.items()}
    assert {name: results[name].message for name in sound if results[name].verdict != "pass"} == {}
    assert [name for name in faulty if results[name].verdict not in ("warn", "fail")] == []


def test_writing_float_in_the_reference_tightens_the_check():
    def in_steps(x):
        for _ in range(16):
            x = x * 1.01 + 0.3
        return x

    x = draw(4096, dtype=torch.bfloat16)
    assert check(in_steps, [x], [in_steps(x)]).verdict == "pass"
    assert check(lambda x: in_steps(x.float()).bfloat16(), [x], [in_steps(x)]).verdict != "pass"


def test_a_budget_that_proves_nothing_is_no_pass():
    def logistic_map(x):
        for _ in range(40):
            x = 3.9 * x * (1 - x)
        return x

    x = draw(256).sigmoid()
    result = check(logistic_map, [x], [logistic_map(x)])
    assert result.verdict == "skip"
    assert "nothing can be proved" in result.message


def test_a_value_that_is_used_many_times_is_computed_once():
    def tangled(x):
        for _ in range(60):
            x = (x + x.T + x.flip(0)) / 3 + x.mean(0) / 64
        return x

    x = draw(12, 12)
    assert check(tangled, [x], [tangled(x)]).verdict == "pass"
    assert check(tangled, [x], [tangled(x) * 1.001]).verdict == "fail"


def test_a_deep_network_stays_sharp():
    generator = torch.Generator().manual_seed(0)
    inputs, reference, _ = decoder(lambda *shape: torch.randn(*shape, generator=generator), layers=16)
    assert check(reference, inputs, [reference(*inputs)]).verdict == "pass"
    assert check(reference, inputs, [reference(*inputs) * 1.001]).verdict == "fail"


def test_either_side_of_a_tie_is_right_and_a_third_choice_is_not():
    def best_row(scores, table):
        return table[scores.topk(1, -1).indices[:, 0]] * 2

    scores, table = torch.tensor([[1.0, 0.0, 1.0], [0.0, 3.0, 1.0]] * 8), draw(3, 16)
    for first, verdict in [(0, "pass"), (2, "pass"), (1, "fail")]:
        assert check(best_row, [scores, table], [table[[first, 1] * 8] * 2]).verdict == verdict


def test_a_graph_in_float64_is_held_to_float64():
    def reference(x, w):
        return (x @ w).tanh().cumsum(-1)

    x, w = draw(8, 64, dtype=torch.float64) / 3, draw(64, 32, dtype=torch.float64) / 3
    assert check(reference, [x, w], [reference(x, w)]).verdict == "pass"
    assert check(reference, [x, w], [reference(x.float(), w.float()).double()]).verdict == "fail"
    narrow = [x.float(), w.float()]
    assert (
        check(lambda x, w: reference(x, w).double(), narrow, [reference(*narrow).double()]).verdict == "pass"
    )


def test_integers_wrap_and_large_ones_are_copied_exactly():
    x, large = torch.arange(-100, 100, dtype=torch.int8), torch.tensor([2**62 + 1, 5])
    assert check(lambda x: x * 3 + 7, [x], [x * 3 + 7]).verdict == "pass"
    assert check(lambda x: x * 3 + 7, [x], [x * 3 + 8]).verdict == "fail"
    assert check(lambda x: x.repeat(2).flip(0), [large], [large.repeat(2).flip(0)]).verdict == "pass"
    assert check(lambda x: x.repeat(2).flip(0), [large], [large.repeat(2).flip(0) & ~1]).verdict == "fail"


def test_a_large_constant_counts_toward_the_size_limit():
    table, rows = torch.zeros(2**24 + 2**20, dtype=torch.bool), torch.tensor([3, 2**24])
    table[3] = True
    assert check(lambda rows: table[rows], [rows], [table[rows]]).verdict == "pass"


def test_a_truncated_result_is_told_from_a_rounded_constant():
    x = draw(8192, dtype=torch.bfloat16).abs()
    truncated = ((x.float().exp() * 3).view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16()
    assert check(lambda x: (x.float().exp() * 3).bfloat16(), [x], [truncated]).cause == "truncation"

    def scaled(x):
        return x * x.new_full((), 1.0035)  # The factor is 1 in bf16

    assert check(scaled, [x], [scaled(x)]).verdict == "pass"


def test_a_triangular_solve_is_a_step():
    def reference(k, v):
        return torch.linalg.solve_triangular((k @ k.T).tril(-1) + torch.eye(16), v * 2, upper=False)

    k, v = draw(16, 32) / 8, draw(16, 8)
    assert check(reference, [k, v], [reference(k, v)]).verdict == "pass"
    assert check(reference, [k, v], [reference(k * 1.01, v)]).verdict == "fail"


def test_products_inside_a_graph_follow_the_devices_modes():
    def tf32(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    def reference(x, up, down):
        return F.gelu(x @ up) @ down

    x, up, down = draw(32, 64), draw(64, 96) / 8, draw(96, 48) / 10
    y = tf32(F.gelu(tf32(x) @ tf32(up))) @ tf32(down)
    allowed = {"set": ["allow_tf32=1"]}
    assert check(reference, [x, up, down], [y]).cause == "input-precision"
    assert check(reference, [x, up, down], [y], options=allowed).verdict == "pass"
    assert check(reference, [x, up, down], [y * 1.01], options=allowed).verdict == "fail"


def gated(x, gate):
    return F.rms_norm(x * F.silu(gate), (64,), eps=1e-6)


def gated_by_sigmoid(x, gate):
    return F.rms_norm(x * gate.sigmoid(), (64,), eps=1e-6)


def dump_of(folder, kernel):
    writer = GraphWriter(folder)
    inputs = [draw(300, 64), draw(64, 300).T.contiguous()]
    writer.add("gated", gated, inputs, [kernel(*inputs)])
    return writer.close()


def test_the_records_follow_the_schema(tmp_path):
    schema = json.loads((ROOT / "schemas/graph.schema.json").read_text())
    for folder in (dump_of(tmp_path, gated), ROOT / "tests/fixtures/dump-v1-graph"):
        jsonschema.validate(json.loads((folder / "opcheck.jsonl").read_text().splitlines()[1]), schema)


def test_the_result_does_not_depend_on_the_threads(opcheck, tmp_path):
    dump = dump_of(tmp_path, gated_by_sigmoid)
    one, three = (opcheck("--input", dump, "--threads", count)["results"][0] for count in (1, 3))
    assert (one["verdict"], one["reference"]) == ("fail", "mpfr")
    assert one["metrics"] == three["metrics"]


def test_a_thresholds_file_names_the_kernel(opcheck, tmp_path):
    dump = dump_of(tmp_path / "dump", lambda *inputs: gated(*inputs) * 1.0001)
    (tmp_path / "limits.json").write_text(json.dumps({"operators": {"graph::gated": {"final_ulp": 4000}}}))
    assert opcheck("--input", dump)["results"][0]["verdict"] == "fail"
    assert (
        opcheck("--input", dump, "--thresholds", tmp_path / "limits.json")["results"][0]["verdict"] == "pass"
    )


def test_an_extracted_call_has_its_graph(opcheck, program, tmp_path):
    fixture = ROOT / "tests/fixtures/dump-v1-graph"
    subprocess.run([program, "extract", "--input", fixture, "-o", tmp_path / "found"], capture_output=True)
    (result,) = opcheck("--input", tmp_path / "found")["results"]
    assert (result["op"], result["verdict"], result["cause"]) == ("vendor::gated", "fail", "formula")


def test_the_commands_for_whole_runs_read_graphs(program, tmp_path):
    sound, faulty = dump_of(tmp_path / "sound", gated), dump_of(tmp_path / "faulty", gated_by_sigmoid)
    for status, arguments in [
        (0, ["show", sound]),
        (0, ["overflow", "--input", sound]),
        (0, ["advise", "--input", sound, "--dtype", "bf16"]),
        (0, ["compare", "--input", sound, "--golden", sound]),
        (1, ["compare", "--input", faulty, "--golden", sound]),
    ]:
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr


KERNEL = """
import numpy as np

def gated(x, gate):
    y = x * gate / (1 + np.exp(-gate))
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + np.float32(EPS))
"""


def test_a_suite_guards_a_python_kernel(opcheck, program, tmp_path):
    dump_of(tmp_path / "capture", gated)
    case = {"name": "nightly", "op": "gated", "from": "capture", "layout": ["dense", "transposed"]}
    suite = {"format": "opcheck-suite", "version": 1, "cases": [{**case, "inputs": {"gate": "recorded"}}]}
    jsonschema.validate(suite, json.loads((ROOT / "schemas/suite.schema.json").read_text()))
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    command = [program, "regress", tmp_path / "suite.json", "--baseline", tmp_path / "baseline.json"]
    command += ["--backend", f"python:{tmp_path / 'kernels.py'}", "--python", sys.executable]
    for eps, more, status in [("1e-6", ["--update-baseline"], 0), ("1e-6", [], 0), ("1e-3", [], 1)]:
        (tmp_path / "kernels.py").write_text(KERNEL.replace("EPS", eps))
        done = subprocess.run(command + more, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
    assert {r["verdict"] for r in opcheck("--input", tmp_path / "suite.json")["results"]} == {"skip"}
