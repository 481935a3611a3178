"""opcheck.check, with a PyTorch function as the operator."""

import ctypes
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


def test_a_reference_that_works_outside_pytorch_is_refused(inputs):
    def with_an_extension(x):
        result = torch.zeros_like(x)
        with torch._C.DisableTorchFunction():
            ctypes.memmove(result.data_ptr(), x.data_ptr(), x.nbytes)
        return result * 2

    def with_new_data(x):
        x.data = x.data * 1.001
        return x * 2

    x = inputs[0]
    for reference, seen_part in [(with_an_extension, x * 0), (with_new_data, x * 2)]:
        with pytest.raises(ValueError, match="does not come from its PyTorch operators alone"):
            check(reference, x, seen_part)
    with pytest.raises(ValueError, match="It gets PyTorch's tensors"):
        check(lambda x: x.astype("float16"), x.numpy(), x.half())


def test_the_reference_of_a_backward_kernel_may_use_autograd(inputs):
    def by_autograd(x, upstream):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.silu(x), x, upstream)

    x, upstream = inputs
    gate = x.sigmoid()
    for reference in (by_autograd, torch.func.grad(lambda x, upstream: (F.silu(x) * upstream).sum())):
        assert_sound(reference, inputs, upstream * gate * (1 + x * (1 - gate)))
        assert check(reference, inputs, upstream * gate).verdict == "fail"


def test_outputs_may_be_arranged_as_the_reference_s_are(inputs):
    def reference(x):
        return x * 2, None, (x * 3, x * 4)

    x = inputs[0]
    assert_sound(reference, x, reference(x))
    assert check(reference, x, (x * 2, None, (x * 3, x * 5))).verdict == "fail"


def test_a_missing_epsilon_is_not_excused_as_flushing(inputs):
    x = inputs[0].half()
    x[0] = 0
    without = (x.float() / x.float().norm(dim=-1, keepdim=True)).half()
    assert check(lambda x: F.normalize(x.float(), dim=-1).half(), x, without).verdict == "fail"
