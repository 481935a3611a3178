"""The estimate of what a finding costs the loss, against the loss itself."""

import contextlib
import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from msprobe_dump import Dump
from torch.utils._python_dispatch import TorchDispatchMode

import opcheck as package

FACTORS = {"tanh": 1.0001, "sigmoid": 1.02, "gelu": 0.997}  # The earliest matters least


class Scaled(TorchDispatchMode):
    """Multiplies the results of some operators, except in fp64."""

    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        factor = self.factors.get(operator.overloadpacket.__name__)
        return result if factor is None or result.dtype == torch.float64 else result * factor


def loss_of(folder, factors, backward=True, around=None):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 32), torch.nn.Sigmoid()]
    model = torch.nn.Sequential(
        *layers, torch.nn.Linear(32, 32), torch.nn.GELU(), torch.nn.ReLU(inplace=True)
    )
    x = torch.randn(2, 8, 32)
    with Scaled(factors), package.capture(folder, model) if folder else around or contextlib.nullcontext():
        loss = (model(x) + 1).square().mean()
        if backward:
            loss.backward()
    return loss.item()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return folder, loss_of(folder / "faulty", FACTORS), loss_of(folder / "sound", {})


def test_each_estimate_is_what_its_fault_alone_does_and_the_largest_comes_first(opcheck, program, runs):
    folder, _, sound = runs
    report = opcheck("--input", folder / "faulty")
    true = {op: loss_of(None, {op: factor}) - sound for op, factor in FACTORS.items()}
    order = sorted(true, key=lambda op: -abs(true[op]))
    assert [finding["op"] for finding in report["findings"]] == order and order[-1] == "tanh"
    for finding in report["findings"]:
        assert finding["loss_effect"] == pytest.approx(true[finding["op"]], rel=0.1, abs=3e-7)
    assert 0 < report["summary"]["loss_noise"] < 1e-6 and report["notes"] == []

    text = subprocess.run([program, "--input", folder / "faulty"], capture_output=True, text=True).stdout
    assert sorted(order, key=lambda op: text.index(f" {op}: 1 call; the loss moves by an estimated")) == order
    assert report["findings"][0]["override"] in text


def test_the_printed_override_takes_the_estimated_part_off_the_loss(opcheck, runs):
    folder, faulty, _ = runs
    first = opcheck("--input", folder / "faulty")["findings"][0]
    override = eval(first["override"].removeprefix("with ").removesuffix(":"), {"opcheck": package})
    assert faulty - loss_of(None, FACTORS, around=override) == pytest.approx(first["loss_effect"], rel=0.1)


def test_compare_accounts_for_the_difference_of_the_losses(opcheck, runs):
    folder, faulty, sound = runs
    loss = opcheck("compare", "--input", folder / "faulty", "--golden", folder / "sound")["loss"]
    assert (loss["device"], loss["golden"]) == (faulty, sound)
    assert {share["op"] for share in loss["explained"]} == set(FACTORS)
    assert abs(loss["unexplained"]) < 0.1 * abs(faulty - sound)


def test_compare_allows_for_the_curvature_of_the_loss(opcheck, tmp_path):
    """The loss is a square, so the faulty run's gradient doubles the effect. The mean of both is exact."""
    x = torch.linspace(-2, 2, 64, requires_grad=True)
    target = F.silu(x).detach() + 1e-3

    def loss_with(factors, folder):
        with Scaled(factors), package.capture(folder):
            loss = F.mse_loss(F.silu(x), target)
            loss.backward()
        return loss.item()

    change = loss_with({"silu": 1.2}, tmp_path / "faulty") - loss_with({}, tmp_path / "sound")
    (finding,) = opcheck("--input", tmp_path / "faulty")["findings"]
    assert finding["loss_effect"] == pytest.approx(2 * change, rel=0.02)
    loss = opcheck("compare", "--input", tmp_path / "faulty", "--golden", tmp_path / "sound")["loss"]
    assert loss["explained"][0]["loss_effect"] == pytest.approx(change, rel=1e-3)


def test_without_gradients_findings_come_by_their_relative_error(opcheck, tmp_path):
    loss_of(tmp_path, FACTORS, backward=False)
    findings = opcheck("--input", tmp_path)["findings"]
    assert [(f["op"], f["loss_effect"]) for f in findings] == [
        ("sigmoid", None),
        ("gelu", None),
        ("tanh", None),
    ]
    assert findings[0]["relative_error"] == pytest.approx(0.02, rel=0.01)


def test_a_faulty_gradient_is_given_its_relative_size(opcheck, tmp_path):
    loss_of(tmp_path, {"gelu_backward": 1.25})
    (finding,) = opcheck("--input", tmp_path)["findings"]
    assert finding["loss_effect"] is None and finding["effect"] == "the gradient is off by 0.25 of its size"


def test_a_lost_gradient_file_costs_only_the_estimate(opcheck, tmp_path):
    loss_of(tmp_path, {"sigmoid": 1.02})
    index = tmp_path / "opcheck.jsonl"
    records = [json.loads(line) for line in index.read_text().splitlines()]
    for record in records:
        if record.get("record") == "gradient":
            record["tensor"]["file"] = "tensors/lost.safetensors"
    index.write_text("".join(json.dumps(record) + "\n" for record in records))
    (result,) = [r for r in opcheck("--input", tmp_path)["results"] if r["verdict"] != "pass"]
    assert result["verdict"] == "fail" and result["loss_effect"] is None
    assert "effect on the loss is not known" in result["message"] and "lost.safetensors" in result["message"]


def test_msprobe_entries_give_an_estimate_once_for_a_module_and_its_call(opcheck, tmp_path):
    torch.manual_seed(0)
    x, upstream = torch.randn(8, 32), torch.randn(8, 32)
    y = 1.05 * F.silu(x)
    gradient = torch.ops.aten.silu_backward(upstream, x)
    dump = Dump(tmp_path)
    call = dump.add("Functional.silu", [x], {}, y)
    module = dump.add_module("act", torch.nn.SiLU(), [x], y)
    dump.place(call, module, "File model.py, line 1, in forward, \n x = self.act(x)")
    for forward in (call, module):
        dump.add_backward(forward, [upstream], [gradient])
    dump.save()
    (finding,) = opcheck("--input", tmp_path)["findings"]
    assert finding["calls"] == 2
    assert finding["loss_effect"] == pytest.approx((upstream * 0.05 * F.silu(x)).sum().item(), rel=1e-4)
