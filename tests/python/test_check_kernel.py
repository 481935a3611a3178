"""opcheck.check_kernel, on kernels that are written in PyTorch or NumPy."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck import check_kernel

QUICK = ["sizes", "values", "strides"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def row_sums(x):
    return x.sum(-1)


def test_the_smallest_case_repeats_the_fault():
    def kernel(x, scale):
        return x[:, :100].sum(-1) * scale

    report = check_kernel(kernel, lambda x, scale: x.sum(-1) * scale, [torch.randn(4, 24)], scale=0.5)
    smallest = report.smallest
    assert smallest.case == "x fp32 [1, 101]" and smallest.keywords == {"scale": 0.5}
    assert float(kernel(*smallest.inputs, **smallest.keywords)) == smallest.result.worst["got"]
    assert not report and repr(report).startswith("<fail kernel on x fp32 [1, 101]")
    with pytest.raises(
        AssertionError, match=r"(?s)smallest case: x fp32 \[1, 101\].*first case: x fp32 \[4, 127\]"
    ):
        report.assert_sound()
    assert check_kernel(
        kernel, lambda x, scale: x.sum(-1) * scale, [torch.randn(4, 24)], scale=0.5, fixed=[24]
    )


def test_indices_stay_within_their_axis_and_related_extents_change_together():
    def losses(logits, target):
        return logits.logsumexp(-1) - logits.gather(1, target[:, None])[:, 0]

    inputs = [torch.randn(6, 40, requires_grad=True), torch.randint(40, (6,))]
    report = check_kernel(lambda *x: F.cross_entropy(*x, reduction="none"), losses, inputs, fixed=[6])
    assert report and report.counts["sizes"]["pass"] > 25, report

    def gated(x, weight):
        return torch.mul(*x.split([len(weight)] * 2, -1)) * weight

    report = check_kernel(
        lambda x, w: gated(x, w) * (len(w) < 20), gated, [torch.randn(3, 14), torch.randn(7)]
    )
    assert report.smallest.case == "x fp32 [1, 40], weight fp32 [20]"


def test_a_one_pass_variance_fails_only_on_hard_values():
    def kernel(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    report = check_kernel(kernel, lambda x: x.var(-1, correction=0), [torch.randn(4, 64)], skip="sizes")
    assert report.verdict == "fail" and "lies far" in report.first.case


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_attention_is_as_good_as_its_spelled_out_reference(dtype):
    def attention(q, k, v):
        return (q @ k.mT / 4).float().softmax(-1).to(q.dtype) @ v

    def without_a_maximum(q, k, v):
        weights = (q.float() @ k.float().mT / 4).exp()
        return (weights / weights.sum(-1, keepdim=True) @ v.float()).to(q.dtype)

    inputs = [torch.randn(1, 2, length, 16).to(dtype).requires_grad_() for length in (5, 11, 11)]
    check_kernel(F.scaled_dot_product_attention, attention, inputs, fixed=[2, 5, 16]).assert_sound()
    assert "q has large values" in check_kernel(without_a_maximum, attention, inputs, skip="sizes").first.case


def test_values_outside_the_reference_s_domain_raise_no_alarm():
    report = check_kernel(
        lambda x: x.clamp(min=-1).log1p(), torch.log1p, [torch.rand(4, 9) - 0.5], skip="sizes"
    )
    assert report and report.counts["values"]["inconclusive"] >= 2, report


def test_a_kernel_may_work_in_place_but_may_not_spoil_an_input():
    x, y = torch.randn(2, 4, 9)
    assert check_kernel(torch.relu_, torch.relu, [x], skip="sizes")
    assert check_kernel(lambda a, b: [a.add_(b), None][1], lambda a, b: a.add_(b), [x, y], skip="sizes")
    report = check_kernel(lambda x: x.mul_(2).sum(-1), lambda x: 2 * x.sum(-1), [x])
    assert report.cause == "memory" and "changes its input x" in report.message


def test_a_result_that_is_never_written_fails_even_if_it_should_be_zero():
    def kernel(x):
        return torch.where(x > 0, x, torch.empty_like(x))

    assert np.isnan(check_kernel(kernel, torch.relu, [torch.randn(4, 9)]).first.result.worst["got"])


def test_a_fault_of_the_device_is_no_refusal():
    def kernel(x):
        if len(x) == 7:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return -x

    report = check_kernel(kernel, torch.neg, [torch.randn(4)])
    assert (report.verdict, report.cause, report.smallest.case) == ("fail", "memory", "input_0 fp32 [7]")


@pytest.mark.parametrize("bitwise", [False, True])
def test_results_that_differ_within_the_budget_fail_only_on_request(bitwise):
    turns = itertools.count()
    x = torch.randn(4, 200)
    report = check_kernel(
        lambda x: x.roll(next(turns), -1).sum(-1), row_sums, [x], skip=QUICK, bitwise=bitwise
    )
    assert report.repeatable is False and report.cause == ("nondeterminism" if bitwise else None)
    assert "two runs on the same inputs give different bits" in str(report)

    def splits_small_batches(x):
        return sum(part.sum(-1) for part in x.chunk(7 if len(x) < 3 else 1, -1))

    report = check_kernel(splits_small_batches, row_sums, [x], skip=QUICK, bitwise=bitwise)
    assert report.repeatable and report.batch_invariant is False
    assert report.cause == ("batch-dependence" if bitwise else None) and "x fp32 [1, 200]" in str(report)
    report = check_kernel(lambda x: x.double().sum(-1).float(), row_sums, [x], skip=QUICK, bitwise=bitwise)
    assert report and report.repeatable and report.batch_invariant


def test_a_row_that_suffers_from_its_neighbours_fails():
    def shared_maximum(x):
        weights = (x - x.max()).exp()
        return weights / weights.sum(-1, keepdim=True)

    report = check_kernel(shared_maximum, lambda x: x.softmax(-1), [2 * torch.randn(4, 40)], skip=QUICK)
    assert report.verdict == "fail" and "the rows after the first have large values" in report.first.case
    centred = check_kernel(*[lambda x: x - x.mean(0)] * 2, [torch.randn(4, 40)], skip=QUICK, bitwise=True)
    assert centred and centred.batch_invariant is None


def test_a_forward_only_kernel_is_not_blamed_for_a_gradient():
    def kernel(x):
        return torch.from_numpy(np.tanh(x.detach().numpy())) + x

    report = check_kernel(kernel, lambda x: x.tanh() + x, [torch.randn(4, 9)], skip=QUICK)
    assert report and "no gradient was checked" in str(report)
    report = check_kernel(kernel, lambda x: x.tanh() + x, [torch.randn(4, 9, requires_grad=True)], skip=QUICK)
    assert (report.verdict, report.first.subject) == ("fail", "the gradient of x")


def test_numpy_kernels():
    x = torch.randn(4, 9).numpy()
    assert check_kernel(np.tanh, torch.tanh, [x], skip="sizes")
    report = check_kernel(lambda x: np.tanh(x.ravel("K").reshape(x.shape)), torch.tanh, [x], skip="sizes")
    assert "is transposed" in report.smallest.case and isinstance(report.smallest.inputs[0], np.ndarray)


def test_mistakes_in_the_call_are_explained():
    x = torch.randn(4, 9)
    with pytest.raises(ZeroDivisionError):
        check_kernel(lambda x: 1 / 0, torch.neg, [x])
    with pytest.raises(ValueError, match=r"output 0 is fp16 \[4, 9\], but the reference"):
        check_kernel(lambda x: -x.half(), torch.neg, [x])
    with pytest.raises(ValueError, match="'speed' is not a test"):
        check_kernel(torch.neg, torch.neg, [x], skip="speed")
    with pytest.raises(ValueError, match="List extents, not axes"):
        check_kernel(torch.neg, torch.neg, [x], fixed=[-1])
    with pytest.raises(TypeError, match="must both be functions"):
        check_kernel(torch.neg, "neg", [x])


def test_a_result_of_another_shape_fails():
    report = check_kernel(lambda x: (x * 2).squeeze(), lambda x: x * 2, [torch.randn(4, 24)])
    assert (report.verdict, report.cause, report.smallest.case) == ("fail", "shape", "x fp32 [1, 1]")


def test_a_gradient_that_was_asked_for_must_exist():
    def kernel(x):
        return x.detach() * 2

    x = torch.randn(4, 8, requires_grad=True)
    assert check_kernel(kernel, lambda x: x * 2, [x], skip=QUICK).cause == "no-gradient"
    assert check_kernel(kernel, lambda x: x * 2, [x], skip=[*QUICK, "gradients"])
    assert check_kernel(kernel, lambda x: x * 2, [torch.nn.Parameter(x)], skip=QUICK)
    report = check_kernel(lambda x: (x * 3, kernel(x)), lambda x: (x * 3, x * 2), [x], skip=QUICK)
    assert report and report.notes[0].startswith("output 1 has no gradient")


def test_what_a_backward_pass_needs_must_survive_another_call():
    workspace = {}

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, key):
            ctx.key, ctx.x = key or ctx, x
            workspace[ctx.key] = x.clone()
            return x * x

        @staticmethod
        def backward(ctx, upstream):
            ctx.x.data.zero_()
            return 2 * upstream * workspace[ctx.key], None

    shared, own = (
        check_kernel(Square.apply, lambda x, _: x * x, [torch.randn(4, 8), key], skip=QUICK)
        for key in ("shared", None)
    )
    assert shared.verdict == "fail" and "called again before the backward pass" in shared.smallest.case
    assert own and "its backward pass overwrites the input x" in own.notes[0]


def test_a_buffer_may_already_hold_the_result():
    def double(x, buffer):
        buffer.copy_(x * 2)

    x = torch.randn(4, 8)
    assert check_kernel(double, lambda x, buffer: x * 2, [x, x * 2], skip="sizes")
    assert not check_kernel(lambda x, buffer: None, lambda x, buffer: x * 2, [x, x * 2], skip="sizes")
