"""Ways in which sound kernels differ, each beside a fault that resembles it."""

import math
import sys

import pytest
import torch
import torch.nn.functional as F
from msprobe_dump import Dump

from opcheck import capture


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("slope", [[], [0.01], [0.3]], ids=str)
def test_a_leaky_relu_may_round_its_slope_but_not_truncate_its_result(opcheck, tmp_path, dtype, slope):
    torch.manual_seed(0)
    x, g = torch.randn(2, 8192).to(dtype)
    exact = (slope or [0.01])[0]
    rounded = torch.tensor(exact).to(dtype)
    dump = Dump(tmp_path)
    entry = dump.add("Functional.leaky_relu", [x, *slope], {}, torch.where(x > 0, x, x * rounded))
    dump.add_backward(entry, [g], [torch.where(x > 0, g, g * rounded)])
    wide = F.leaky_relu(x.double(), exact)
    near = wide.to(dtype)
    cut = torch.where(near.abs() > wide.abs(), (near.view(torch.int16) - 1).view(dtype), near)
    dump.add("Functional.leaky_relu", [x, *slope], {}, cut)
    dump.save()
    forward, backward, truncated = opcheck("--input", tmp_path)["results"]
    assert (forward["verdict"], backward["verdict"], truncated["cause"]) == ("pass", "pass", "truncation")


def image():
    x = torch.arange(42.0).reshape(1, 1, 6, 7).sin()
    x[0, 0, 1, 1], x[0, 0, 5, 5], x[0, 0, 0, 6] = math.inf, -math.inf, math.nan
    return x


def test_bilinear_kernels_differ_beside_a_pixel_that_is_not_finite(opcheck, tmp_path):
    x = image()
    with capture(tmp_path):
        for size in [(12, 14), (6, 14), (18, 21), (11, 13), (3, 3)]:
            for corners in (False, True):
                F.interpolate(x, size, mode="bilinear", align_corners=corners)
    backends = ["--backend", "captured,onednn,onnxruntime", "--python", sys.executable]
    results = [r for r in opcheck("--input", tmp_path, *backends)["results"] if r["verdict"] != "skip"]
    assert [(r["id"], r["backend"], r["message"]) for r in results if r["verdict"] != "pass"] == []
    assert len(results) == 25


@pytest.mark.parametrize(
    ("place", "value"),
    [((2, 2), 0.5), ((2, 2), -math.inf), ((0, 12), 0.5), ((7, 6), math.nan), ((7, 6), math.inf), ((0, 0), 3)],
    ids=["lost", "negated", "lost NaN", "distant NaN", "distant infinity", "wrong neighbour"],
)
def test_a_pixel_that_is_not_finite_excuses_nothing_else(opcheck, tmp_path, place, value):
    y = F.interpolate(image(), (12, 14), mode="bilinear")
    y[0, 0][place] = value
    dump = Dump(tmp_path)
    dump.add("Functional.interpolate", [image(), (12, 14)], {"mode": "bilinear"}, y)
    dump.save()
    assert opcheck("--input", tmp_path)["results"][0]["verdict"] == "fail"
