"""The sweep's worst errors, against PyTorch in float64."""

import sys

import pytest
import torch


def test_worst_ulp_is_the_worst_of_all_inputs(opcheck):
    document = opcheck(
        "sweep",
        "--op",
        "tanh,sigmoid",
        "--dtype",
        "fp16",
        "--backend",
        "torch:cpu",
        "--python",
        sys.executable,
    )
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16)
    x = x[~x.isnan()]
    assert len(document["results"]) == 2
    for result in document["results"]:
        function = getattr(torch, result["op"])
        exact = function(x.double())
        ulp = torch.exp2(exact.abs().clamp(min=2.0**-14).log2().floor() - 10)
        worst = ((function(x).double() - exact).abs() / ulp).max().item()
        assert result["checked"] == 2**16
        assert result["worst_ulp"]["ulp"] == pytest.approx(worst, rel=1e-9)
