"""opcheck.sensitivity, against the same roundings written by hand."""

import copy
import dataclasses
import math
import random

import pytest
import torch
from test_advice import Planted, error, randn
from torch import nn

from opcheck import sensitivity


@dataclasses.dataclass
class Result:
    parts: dict
    note: str = ""


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def test_each_operator_by_itself():
    x = randn(64)
    ranking = sensitivity(Function(lambda x: (x.exp() * 40).sin()), x, torch.bfloat16)

    def low(value):
        return value.bfloat16().float()

    by_hand = {
        "aten::exp": (low(low(x).exp()) * 40).sin(),
        "aten::mul": low(low(x.exp()) * 40).sin(),
        "aten::sin": low(low(x.exp() * 40).sin()),
    }
    errors = {name: error(y, (x.exp() * 40).sin()) for name, y in by_hand.items()}
    assert {effect.name: effect.error for effect in ranking} == pytest.approx(errors)
    assert [effect.name for effect in ranking] == sorted(errors, key=errors.get, reverse=True)
    assert ranking.everything.calls == 3


def test_nan_comes_first_and_modules_hold_their_children():
    ranking = sensitivity(Planted(), (randn(4, 32),), "fp16", modules="blocks.*")
    assert [(effect.name, effect.calls) for effect in ranking[:3]] == [(f"blocks.{n}", 5) for n in (2, 3, 4)]
    assert [math.isnan(effect.error) for effect in ranking] == [True, True, True, False, False]
    assert str(ranking).splitlines()[1].split() == ["blocks.2", "5", "NaN", "output"]
    assert "... and 3 more" in ranking.table(2)


def test_outputs_of_any_structure():
    model = Function(lambda x, y: Result({"same": [x, None], "far": (y.exp(), x.argmax())}))
    inputs = {"x": torch.arange(4.0), "y": randn(4)}
    assert [(e.name, e.output) for e in sensitivity(model, inputs, "fp16") if e.error] == [
        ("aten::exp", "output.parts.far.0")
    ]
    assert sensitivity(model, inputs, "fp16", output=lambda result: result.parts["same"])[0].error == 0


@pytest.mark.filterwarnings("error")
def test_training_mode_changes_nothing_and_drops_alike():
    torch.manual_seed(0)
    jitter = Function(lambda x: x.mul_(1 + random.random()))
    model, x = nn.Sequential(jitter, nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)), randn(16, 8)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state(), random.getstate()
    ranking = sensitivity(model, x, "fp16")
    assert 0 < ranking[0].error < 5e-3
    assert all(torch.equal(value, before[0][name]) for name, value in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), before[1]) and random.getstate() == before[2]
    assert model.training and torch.equal(x, randn(16, 8))


def test_fp8_lowers_only_products():
    ranking = sensitivity(Planted(), randn(4, 32), "fp8")
    assert [effect.name for effect in ranking] == ["aten::addmm"] and 0.005 < ranking[0].error < 0.2


def test_what_it_refuses_and_warns_of():
    x = randn(4)
    for function, arguments, message in [
        (torch.exp, {"dtype": "fp32"}, "narrower than fp32"),
        (torch.exp, {"dtype": "fp16", "by": "layer"}, "'operator' or 'module'"),
        (torch.exp, {"dtype": "fp16", "modules": "nowhere"}, "no call in nowhere"),
        (lambda x: None, {"dtype": "fp16"}, "returns no tensor"),
        (lambda x: x * math.nan, {"dtype": "fp16"}, "already holds NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            sensitivity(Function(function), x, **arguments)
    counter = iter(range(1, 99))
    with pytest.warns(UserWarning, match="two runs differ"):
        sensitivity(Function(lambda x: x * next(counter)), x, "fp16")
