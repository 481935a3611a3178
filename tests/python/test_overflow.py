import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import overflow_cases
import pytest
import torch
from torch import nn

import opcheck as package

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(package.__file__).parents[1]), "OMP_NUM_THREADS": "1"}


def without_tensors(dump, copy):
    shutil.copytree(dump, copy, ignore=shutil.ignore_patterns("dump_tensor_data", "*.safetensors"))
    for index in (*copy.rglob("dump.json"), *copy.rglob("opcheck.jsonl")):
        index.write_text(
            re.sub(r'"(data_name|file)": ?"[^"]*\.(pt|safetensors)"', r'"\1": null', index.read_text())
        )
    return copy


@pytest.fixture(scope="module", params=["opcheck", "msprobe"])
def dumps(request, tmp_path_factory):
    if request.param == "msprobe":
        pytest.importorskip("msprobe")
    folder = tmp_path_factory.mktemp(request.param)
    command = [sys.executable, overflow_cases.__file__, request.param, folder]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return {"tensors": folder / "dump", "statistics": without_tensors(folder / "dump", folder / "bare")}


@pytest.fixture(params=["tensors", "statistics"])
def answer(request, dumps, opcheck):
    def run(case):
        found = opcheck(
            "overflow", "-i", dumps[request.param], "--step", list(overflow_cases.CASES).index(case)
        )
        assert (found["summary"]["tensors_from_values"] > 0) == (request.param == "tensors")
        return found

    return run


@pytest.mark.parametrize("case", ["masks", "lowest_masks", "masked_logarithm", "logits_processor"])
def test_deliberate_infinities_are_listed_and_ignored(answer, case):
    found = answer(case)
    assert (found["outbreaks"], found["origin"], found["exit_status"]) == ([], None, 0)
    assert found["ignored"]


@pytest.mark.parametrize("case", ["buffers", "zeros_on_purpose"])
def test_sound_programs_give_no_finding(answer, case):
    found = answer(case)
    assert (found["outbreaks"], found["underflows"], found["exit_status"]) == ([], [], 0)


@pytest.mark.parametrize(
    ("case", "origin", "fault"),
    [
        ("masked_row", r"rank0/.*softmax.0.forward", "mask"),
        ("negative_overflow", r"rank0/.*mm.0.forward", "range"),
        ("overflow_beside_a_mask", r"rank0/.*mul_*.0.forward", None),
        ("bare_logarithm", r"rank0/.*log.0.forward", "undefined"),
        ("negative_root", r"rank0/.*sqrt.0.forward", "undefined"),
        ("large_exponent", r"rank0/.*exp.0.forward", "range"),
        ("bad_batch", r"rank0/.*tanh.0.forward", "input"),
        ("steep_gradient", r"rank0/(Torch.sqrt|div).0.backward", "undefined"),
        ("victim", r"rank1/.*exp.0.forward", "range"),
        ("pipeline", r"rank1/.*exp.0.forward", "range"),
        ("large_sum", r"rank0/.*all_?reduce_?.0.forward", "range"),
        ("grown_weight", r"rank1/.*mul_*.0.forward", "range"),
    ],
)
def test_the_origin_and_its_fault(answer, case, origin, fault):
    found = answer(case)
    assert re.fullmatch(rf"step\d+/{origin}", found["origin"] or "") and found["exit_status"] == 1
    assert found["outbreaks"][0]["fault"] == fault or fault is None


def test_a_masked_row_names_its_mask(answer):
    assert "masked_fill.0.forward" in answer("masked_row")["outbreaks"][0]["mask"]


def test_victims_are_not_origins(answer):
    (outbreak,) = answer("victim")["outbreaks"]
    assert outbreak["ranks"] == [0, 1]
    first, second = answer("pipeline")["outbreaks"]
    assert (first["ranks"], second["rank"], second["ranks"]) == ([0, 1], 0, [0])


def test_the_csv_and_the_page_show_the_origin_and_its_victim(dumps, opcheck, tmp_path):
    step = list(overflow_cases.CASES).index("victim")
    csv, page = tmp_path / "found.csv", tmp_path / "found.html"
    opcheck("overflow", "-i", dumps["tensors"], "--step", step, "--csv", csv, "--html", page)
    assert csv.read_text().splitlines()[1].startswith("origin,")
    assert "reaches rank0" in page.read_text()


def test_the_culprit_is_traced_back_by_its_twins(answer):
    found = answer("grown_weight")
    culprit, root = (found["outbreaks"][0][key] for key in ("culprit", "root"))
    assert (culprit["magnitude"], culprit["twin_magnitude"]) == (401, 3)
    assert (root["magnitude"], root["twin_magnitude"]) == (200, 1)
    assert root["element"] == ([1, 1] if found["summary"]["tensors_from_values"] else None)


def test_gradients_that_underflow_get_a_loss_scale(answer):
    found = answer("vanishing_gradient")
    assert re.search(r"mul_*.\d.backward", found["underflows"][0]["id"])
    assert found["origin"] is None and found["loss_scale"] >= 1024 and found["exit_status"] == 1


def test_one_rank_alone_is_not_blamed_for_what_it_receives(dumps, opcheck):
    step = list(overflow_cases.CASES).index("victim")
    folder = next(
        p for p in (dumps["tensors"] / f"step{step}/rank0", dumps["tensors"] / "rank0") if p.exists()
    )
    found = opcheck("overflow", "-i", folder, "--step", step)
    assert (found["origin"], found["outbreaks"][0]["fault"], found["exit_status"]) == (None, "elsewhere", 1)
    assert str(dumps["tensors"]) in found["notes"][0]


def train(folder, steps, scale, before=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, backoff_factor=2**-12, enabled=bool(scale))
    batches = [torch.randn(4, 4) for _ in range(steps)]
    if before:
        before(model, batches)
    with package.capture(folder, model):
        for batch in batches:
            with torch.autocast("cpu", torch.float16):
                loss = model(batch).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            package.step()
    return folder


def test_a_scaler_that_recovers_is_no_finding(tmp_path, opcheck):
    dump = train(tmp_path, 2, 2.0**22)
    found = opcheck("overflow", "-i", dump)
    assert found["origin"] is None and "scaler" in found["ignored"][0]["reason"]
    assert opcheck("overflow", "-i", dump, "--step", 0)["origin"].endswith(".backward")


def test_one_outbreak_reaches_the_weights_and_later_steps(tmp_path, opcheck):
    dump = train(tmp_path, 3, None, lambda _, batches: batches[1][2, 3].fill_(1e6))
    (outbreak,) = opcheck("overflow", "-i", dump)["outbreaks"]
    assert (outbreak["steps"], outbreak["fault"], outbreak["proven"]) == ([1, 2], "range", True)
    assert outbreak["reaches_gradients"] and outbreak["reaches_weights"]
    assert (outbreak["culprit"]["element"], outbreak["culprit"]["value"]) == ([2, 3], 1e6)


def test_a_weight_that_is_already_bad_is_named(tmp_path, opcheck):
    dump = train(tmp_path, 1, None, lambda model, _: model[2].weight.data[1, 5].fill_(torch.nan))
    (outbreak,) = opcheck("overflow", "-i", dump)["outbreaks"]
    assert (outbreak["fault"], outbreak["culprit"]["parameter"]) == ("input", "2.weight")
    assert outbreak["culprit"]["element"] == [1, 5] and outbreak["culprit"]["value"] == "NaN"
