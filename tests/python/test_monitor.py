import contextlib
import copy
import json
import math
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn

import opcheck as package


def model_and_optimizer():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(16, 2))
    nn.init.zeros_(model[0].bias)
    return model, torch.optim.Adam(model.parameters(), 1e-2)


def train(model, optimizer, steps, before=lambda step, x: None, micro_steps=1):
    for step in range(steps):
        for _ in range(micro_steps):
            x = torch.randn(16, 6)
            before(step, x)
            (model(x) - x[:, :2]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def rows(folder):
    """The figures of each step, kind and name."""
    records = [json.loads(line) for line in (folder / "monitor.jsonl").read_text().splitlines()[1:]]
    series = {r["id"]: (r["kind"], r["name"]) for r in records if r["record"] == "series"}
    return {(r["step"], *series[row[0]]): row[1:] for r in records for row in r.get("rows", [])}


def test_results_keep_their_bits(tmp_path):
    results = []
    for watched in (False, True):
        model, optimizer = model_and_optimizer()
        with package.monitor(tmp_path, model, optimizer) if watched else contextlib.nullcontext():
            train(model, optimizer, 4, micro_steps=2)
            pickle.dumps(copy.deepcopy(model))
        results.append([*model.parameters(), torch.get_rng_state()])
    assert all(map(torch.equal, *results))


def test_the_figures_are_those_of_the_tensors_and_are_there_while_training_runs(tmp_path):
    model, optimizer = model_and_optimizer()
    with package.monitor(tmp_path, model, optimizer) as watch:
        x = torch.randn(3, 6)
        y = model(x)
        y.sum().backward()
        watch.record("loss", 2.5)
        optimizer.step()
        found = rows(tmp_path)
    weight = model[3].weight
    for kind, name, tensor in [
        ("activation", ".input", x),
        ("activation", "3.output", y),
        ("activation_gradient", "3.output", torch.ones(3, 2)),
        ("gradient", "3.weight", weight.grad),
        ("reduced_gradient", "3.weight", weight.grad),
        ("optimizer_state", "3.weight.exp_avg", optimizer.state[weight]["exp_avg"]),
        ("updated_parameter", "3.weight", weight),
        ("other", "loss", torch.tensor(2.5)),
    ]:
        wide = tensor.detach().double()
        expected = [wide.numel(), float(wide.min()), float(wide.max()), float(wide.norm())]
        assert found[0, kind, name] == pytest.approx(expected, rel=1e-5)


def test_choices_and_closing(tmp_path):
    model, optimizer = model_and_optimizer()
    original = dist.all_reduce
    with package.monitor(tmp_path, model, optimizer, every=2, modules="3", kinds="gradient", first_step=9):
        train(model, optimizer, 4)
    train(model, optimizer, 2)
    assert set(rows(tmp_path)) == {
        (step, "gradient", name) for step in (10, 12) for name in ("3.weight", "3.bias")
    }
    assert dist.all_reduce is original
    with pytest.raises(FileExistsError, match="already holds"):
        package.monitor(tmp_path, model)
    with pytest.raises(ValueError, match="matches"):
        package.monitor(tmp_path / "other", model, modules="decoder")


def test_a_collective_is_measured_on_both_sides(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with package.monitor(tmp_path, nn.ReLU()):
            dist.all_gather([torch.zeros(2)], tensor=torch.tensor([3.0, 4.0]))
    finally:
        dist.destroy_process_group()
    assert rows(tmp_path) == {
        (0, "collective", f"all_gather.0.{side}"): [2, 3, 4, 5] for side in ("input", "output")
    }


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda model, optimizer, x: None, None),
        (lambda model, optimizer, x: x.mul_(30), ("activation", ".input", "spike")),
        (lambda model, optimizer, x: x[0].fill_(math.nan), ("activation", ".input", "nan")),
        (lambda model, optimizer, x: model[3].weight.data.mul_(20), ("parameter", "3.weight", "spike")),
        (
            lambda model, optimizer, x: optimizer.param_groups[0].update(lr=5),
            ("updated_parameter", "0.weight", "spike"),
        ),
    ],
)
def test_a_fault_is_reported_where_it_began(tmp_path, opcheck, fault, expected):
    model, optimizer = model_and_optimizer()
    with package.monitor(tmp_path, model, optimizer):
        train(model, optimizer, 30, lambda step, x: step == 25 and fault(model, optimizer, x))
    first = opcheck("monitor", "-i", tmp_path)["first"]
    assert (first and (first["step"], first["kind"], first["name"], first["what"])) == (
        expected and (25, *expected)
    )


def test_the_steps_that_a_scaler_skips_are_no_alarm(tmp_path, opcheck):
    model, optimizer = model_and_optimizer()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    with package.monitor(tmp_path, model, optimizer):
        for _ in range(20):
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(16, 6)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            package.step()
    found = opcheck("monitor", "-i", tmp_path)
    assert (found["first"], found["skipped_steps"][:2], found["summary"]["steps"]) == (None, [0, 1], 20)
