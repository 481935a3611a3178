"""opcheck.check, with a PyTorch function as the operator."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import pytest
import torch
import torch.nn.functional as F

from opcheck import assert_sound, check


def gated(x, up, scale=1.0):
    return F.gelu(x) * up * scale, x.sum(-1)


@pytest.fixture
def inputs():
    return list(torch.randn(2, 8, 48, generator=torch.Generator().manual_seed(0)))


def test_a_cause_names_the_line_of_the_reference(inputs):
    x, up = inputs
    assert_sound(gated, inputs, gated(x, up, 0.5), scale=0.5)
    assert_sound(gated, [x, up, 0.5], [None, x.sum(-1)])
    wrong = check(gated, inputs, [F.gelu(x, approximate="tanh") * up, x.sum(-1)])
    assert (wrong.op, wrong.verdict, wrong.cause) == ("gated", "fail", "approximation")
    assert "return F.gelu(x) * up * scale" in wrong.message


def test_a_function_takes_numpy_s_arrays(inputs):
    narrow = [each.bfloat16() for each in inputs]
    arrays = [each.float().numpy().astype(ml_dtypes.bfloat16) for each in [*narrow, *gated(*narrow)]]
    assert_sound(gated, arrays[:2], arrays[2:])
    assert check(gated, arrays[1::-1], arrays[2:]).verdict == "fail"


def test_a_change_to_what_a_reference_reads_is_seen(inputs):
    x, layer = inputs[0], torch.nn.Linear(48, 5)
    before = layer(x)
    assert_sound(layer, x, before)
    layer.bias.data += 1
    assert check(layer, x, before).verdict == "fail"
    assert_sound(layer, x, layer(x))


def test_a_reference_that_does_not_fit_is_explained(inputs):
    x = inputs[0]
    for reference, message in [
        (lambda x: x.half(), r"output 0 is fp32 \[8, 48\], but the reference"),
        (lambda x: x if x.sum() > 0 else -x, "data-dependent control flow"),
        (lambda x: F.dropout(x), "random"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(reference, x, x)


def test_threads_check_at_once_and_write_no_file(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = gated(*inputs)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: check(gated, inputs, outputs, scale=scale), [1.0, 1.01] * 8))
    assert [result.verdict for result in results] == ["pass", "fail"] * 8
    assert os.listdir() == []
