"""What msProbe's backward entries hold, and when that cannot be established."""

import pytest
import torch
from draw import call
from msprobe_dump import Dump
from test_gradients import last_node_entry
from torch import nn, randn


def verdicts(opcheck, dump):
    dump.save()
    return {r["id"]: r for r in opcheck("--input", dump.folder)["results"] if r["direction"] != "forward"}


def add_linear(dump, path, layer, earlier=0.0, factor=1.0):
    """A module's three entries, in msProbe's order. `earlier` is what .grad held before."""
    x, g = randn(2, 5, 6, requires_grad=True), randn(2, 5, 4)
    y = layer(x)
    g = g.to(y.dtype)
    dx, dweight, dbias = torch.autograd.grad(y, [x, layer.weight, layer.bias], g)
    name = dump.add_module(path, layer, [x], y)
    for key, parameter in layer.named_parameters():
        dump.entries[name]["parameters"][key] |= {
            "Max": parameter.max().item(),
            "Min": parameter.min().item(),
        }
    gradients = {"weight": dweight * factor + earlier, "bias": dbias}
    dump.entries[name.replace("forward", "parameters_grad")] = {
        k: dump.describe([v]) for k, v in gradients.items()
    }
    dump.add_backward(name, [g], [dx * factor])


@pytest.mark.parametrize(
    ("change", "of_input", "of_parameters"),
    [
        ({}, "pass", "pass"),
        ({"factor": 1.01}, "fail", "fail"),
        ({"factor": 2}, "fail", "skip"),  # As after a warm-up on the same batch
        ({"earlier": 0.1}, "pass", "skip"),
        ({"factor": 0}, "fail", "fail"),
        ({"factor": -1}, "fail", "fail"),
        ({"earlier": 2.0}, "pass", "skip"),
    ],
)
def test_a_module_has_the_gradients_that_a_3d_linear_lacks(
    opcheck, tmp_path, change, of_input, of_parameters
):
    torch.manual_seed(0)
    dump = Dump(tmp_path)
    add_linear(dump, "fc", nn.Linear(6, 4), **change)
    results = verdicts(opcheck, dump)
    assert results["Module.fc.Linear.backward.0"]["verdict"] == of_input
    assert results["Module.fc.Linear.parameters_grad.0"]["verdict"] == of_parameters
    assert bool(results["Module.fc.Linear.parameters_grad.0"]["unchecked"]) == (of_parameters == "skip")


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("in_steps", [False, True])
def test_earlier_micro_batches_are_taken_from_the_dump(opcheck, tmp_path, in_steps, autocast):
    torch.manual_seed(0)
    layer = nn.Linear(6, 4)
    dumps = [Dump(tmp_path, step) for step in range(4)] if in_steps else [Dump(tmp_path)] * 4
    for number, dump in enumerate(dumps):
        x, g = randn(5, 6, requires_grad=True), randn(5, 4)
        if number == 2:
            layer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            y = layer(x)
        y.backward(g.to(y.dtype))
        if number == 3:
            layer.weight.grad += randn(4, 6)
        name = dump.add_module("fc", layer, [x], y).replace(
            "forward.0", f"forward.{0 if in_steps else number + 1}"
        )
        dump.entries[name] = dump.entries.pop("Module.fc.Linear.forward.0")
        gradients = {key: dump.describe([value.grad]) for key, value in layer.named_parameters()}
        dump.entries[name.replace("forward", "parameters_grad")] = gradients
        dump.add_backward(name, [g.to(y.dtype)], [x.grad])
        dump.save()
    document = opcheck("--input", tmp_path)
    assert [r["verdict"] for r in document["results"] if "_grad" in r["id"]] == ["pass"] * 3 + ["skip"]
    assert document["summary"]["exit_status"] == 3


@pytest.mark.parametrize("change", [torch.Tensor.half, torch.Tensor.t])
def test_a_gradient_of_another_form_than_its_argument_is_unchecked(opcheck, tmp_path, change):
    dump, x = Dump(tmp_path), randn(4, 6)
    dump.add_backward(dump.add("Torch.exp", [x], {}, x.exp()), [x], [change(x * x.exp())])
    (result,) = verdicts(opcheck, dump).values()
    assert result["unchecked"] and "but that argument is" in result["message"]


def test_a_modules_gradients_under_autocast_are_judged_in_16_bits(opcheck, tmp_path):
    torch.manual_seed(0)
    dump = Dump(tmp_path)
    with torch.autocast("cpu", torch.bfloat16):
        add_linear(dump, "fc", nn.Linear(6, 4))
    assert [(r["verdict"], r["dtype"]) for r in verdicts(opcheck, dump).values()] == [("pass", "bf16")] * 2


def test_tied_parameters_are_skipped(opcheck, tmp_path):
    dump, layer = Dump(tmp_path), nn.Linear(6, 4)
    add_linear(dump, "first", layer)
    add_linear(dump, "second", layer, earlier=1.0)
    result = verdicts(opcheck, dump)["Module.second.Linear.parameters_grad.0"]
    assert "tied" in result["message"] and not result["unchecked"]
    dump.entries["Module.second.Linear.parameters_grad.0"]["weight"][0]["Max"] = float("nan")
    assert "NaN" in verdicts(opcheck, dump)["Module.second.Linear.parameters_grad.0"]["unchecked"]["concern"]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (call("Functional.linear", randn(2, 3, 4), randn(4, 4), randn(4)), "last step"),
        (call("Torch.matmul", randn(2, 4, 4), randn(2, 4, 4)), "last step"),
        (call("Tensor.float", randn(4)), "earlier call"),
        (call("Functional.dropout", randn(4), 0.0), "earlier call"),
        (call("Functional.cross_entropy", randn(3, 4), torch.tensor([1, 0, 3])), "holds=log-probabilities"),
    ],
    ids=lambda value: getattr(value, "api", ""),
)
def test_entries_that_hold_something_else_are_told_apart(opcheck, tmp_path, example, expected):
    dump = Dump(tmp_path)
    results, incoming, gradients = last_node_entry(example)
    dump.add_backward(dump.add(example.api, example.args, example.kwargs, results), incoming, gradients)
    (result,) = verdicts(opcheck, dump).values()
    assert (result["verdict"], result["unchecked"]) == ("pass" if "holds" in expected else "skip", None)
    assert expected in (result["message"] or result["variant"])
