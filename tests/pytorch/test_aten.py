"""The dispatcher's spellings, from a real capture to verdicts."""

import json
import random

import pytest
import torch
from aten_calls import extra_calls, optimizer_steps
from calls import random_calls
from safetensors.torch import load_file, save_file
from test_operators import ATEN_ONLY, as_list, expect, replayed, spoil

from opcheck import capture

# What PyTorch's composite functions and gradients use, and opcheck has no operator for.
UNSUPPORTED = ("embedding_renorm", "_local_scalar_dense", "diagonal_backward")

# On the CPU, these keep sums or statistics in 16 bits, or cancel, which opcheck is right to flag.
LOSSY = (
    *("erf", "log_softmax", "layer_norm", "batch_norm", "group_norm", "conv", "interpolate", "embedding"),
    *("avg_pool", "adaptive_", "max_pool", "pad", "nll_loss", "glu", "prod"),
)


def run_with_gradients(call):
    def leaf(t):
        return t.clone().requires_grad_() if t.is_floating_point() else t

    results = as_list(call.mapped(leaf).run())
    for y in [y for y in results if y is not None and y.requires_grad][:1]:
        y.backward(torch.randn_like(y))


def differentiable(call):
    try:
        run_with_gradients(call)
    except RuntimeError:
        return False
    return True


def captured(folder, seed, dtype):
    calls = [call for call in random_calls(seed, dtype) + extra_calls(dtype) if call.runs()]
    calls = [(call, differentiable(call)) for call in calls]
    steps = list(optimizer_steps(dtype))
    with capture(folder):
        for call, has_gradient in calls:
            run_with_gradients(call) if has_gradient else call.run()
        for step in steps:
            step()
    return folder


def judged(document):
    """Without the calls that cannot be checked, for a reason that is known."""
    excuses = ("random", "the result is empty", "nothing can be proved")
    document["results"] = [
        r
        for r in document["results"]
        if r["verdict"] != "skip"
        or not (any(name in r["op"] for name in UNSUPPORTED) or any(text in r["message"] for text in excuses))
    ]
    return document


def spoil_outputs(index, choose):
    """Changes one element of an output of each call, and drops the calls that have none."""
    records = []
    for number, record in enumerate(map(json.loads, index.read_text().splitlines())):
        if record.get("record") == "call":
            if not (output := choose(record)) or 0 in output["shape"]:
                continue
            y = load_file(index.parent / output["file"])[output["key"]]
            if not y.isfinite().all():
                continue
            output.update(file=f"spoiled{number}.safetensors", key="y")
            save_file({"y": spoil([y])[0]}, index.parent / output["file"])
        records.append(record)
    index.write_text("".join(json.dumps(record) + "\n" for record in records))


def index_of(folder):
    return next(folder.rglob("opcheck.jsonl"))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_pytorchs_own_kernels_pass(opcheck, tmp_path, dtype):
    document = judged(opcheck("--input", captured(tmp_path, 0, dtype)))
    lossy = {torch.bfloat16: LOSSY, torch.float64: ("hardsigmoid",)}.get(dtype, ())
    document["results"] = [
        r for r in document["results"] if not (r["op"].startswith(lossy) and r["verdict"] in ("warn", "fail"))
    ]
    expect({"pass"}, document)
    # A report shows safe_softmax as softmax, and only the id tells them apart.
    names = {"safe_softmax" if "_safe_softmax" in r["id"] else r["op"] for r in document["results"]}
    assert names >= ATEN_ONLY


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_wrong_element_fails(opcheck, tmp_path, dtype):
    def any_checked_output(record):
        outputs = [output for output in record["outputs"] if output]
        if any(name in record["op"] for name in ["foreach", "_fused_adam"]):
            return None
        if "bernoulli" in record["op"] or "dropout" in record["op"]:
            return outputs[0] if outputs[0]["dtype"] != "bool" else None
        unchecked = record["attributes"].get("training") is False or "log_sigmoid_forward" in record["op"]
        unchecked |= "nll_loss" in record["op"] and record["attributes"]["reduction"] == 0
        unchecked |= 0 in record["attributes"].get("output_mask", [])
        return outputs[0] if unchecked else random.choice(outputs)

    spoil_outputs(index_of(captured(tmp_path, 1, dtype)), any_checked_output)
    expect({"fail"}, judged(opcheck("--input", tmp_path)))


def test_each_item_of_a_list_has_its_own_verdict(opcheck, tmp_path):
    steps = list(optimizer_steps(torch.float32))
    with capture(tmp_path):
        for step in steps:
            step()
    lists = ("aten::_foreach", "aten::_fused_adam")
    spoil_outputs(index_of(tmp_path), lambda record: record["op"].startswith(lists) and record["outputs"][1])
    results = opcheck("--input", tmp_path)["results"]
    assert {(r["id"][-3:], r["verdict"]) for r in results} == {("[0]", "pass"), ("[1]", "fail")}


def small_step():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(24, 48), torch.nn.GELU(), torch.nn.LayerNorm(48, eps=0.1), torch.nn.Tanh()]
    model, x = torch.nn.Sequential(*layers), torch.randn(40, 24)
    return lambda: model(x).square().sum().backward()


def test_selection_is_by_operator_and_by_pass(opcheck, tmp_path):
    step = small_step()
    with capture(tmp_path):
        step()
    gelu = opcheck("--input", tmp_path, "--op", "gelu")["results"]
    assert [(r["op"], r["direction"]) for r in gelu] == [("gelu", "forward"), ("gelu", "backward")]
    backward = {r["op"] for r in opcheck("--input", tmp_path, "--direction", "backward")["results"]}
    assert "mm" in backward and "addmm" not in backward


def test_a_gradient_is_not_blamed_for_what_the_forward_call_saved(opcheck, tmp_path):
    x, mean, rstd = torch.randn(9, 30), torch.randn(9, 1), torch.rand(9, 1)
    q, rows = torch.randn(1, 2, 7, 8), torch.randn(1, 2, 7) + 5
    with capture(tmp_path):
        torch.ops.aten.native_layer_norm_backward(x, x, [30], mean, rstd, x[0], x[1], [True] * 3)
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(q, q, q, q, q, rows, 0.0, False)
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass"] * 2


def test_backends_replay_captured_calls(opcheck, tmp_path):
    loose = ["--standard", "tolerance", "--set", "rtol=1e-4", "--set", "atol=1e-3"]
    dump = captured(tmp_path, 0, torch.float32)
    document = opcheck("--input", dump, "--backend", "onednn,captured,eigen", *loose)
    document["results"] = [r for r in document["results"] if r["dtype"] != "fp16"]
    expect({"pass"}, replayed(judged(document)))
    passed = [r for r in document["results"] if r["verdict"] == "pass" and r["backend"] == "onednn"]
    assert {"gelu", "layer_norm", "conv2d"} <= {r["op"] for r in passed if r["direction"] == "backward"}
    # oneDNN gives no indices, and its pass must not be taken for theirs.
    pools = [r for r in passed if r["id"].split("/")[-1].startswith("max_pool2d_with_indices.")]
    assert pools and all("only the first 1 of the call's 2" in r["message"] for r in pools)


def test_extracted_calls_still_fail(opcheck, tmp_path):
    step = small_step()
    with capture(tmp_path / "dump"):
        step()
    spoil_outputs(index_of(tmp_path / "dump"), lambda record: record["outputs"][0])
    for op in ["layer_norm", "tanh", "gelu", "mm"]:
        chosen = ["--input", tmp_path / "dump", "--op", op, "--direction", "backward"]
        opcheck("extract", *chosen, "-o", tmp_path / op)
        results = opcheck("--input", tmp_path / op)["results"]
        assert [(r["op"], r["direction"], r["verdict"]) for r in results] == [(op, "backward", "fail")]
