"""opcheck.check_kernel on real Triton kernels, which Triton's interpreter runs."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from triton_kernels import relu_of_product, softmax, swiglu

from opcheck import check_kernel

KERNELS = {
    softmax: (lambda x: x.softmax(-1), [(2, 256)]),
    relu_of_product: (lambda a, b: (a @ b).relu(), [(5, 64), (64, 24)]),
    swiglu: (lambda gate, up: F.silu(gate) * up, [(2, 48), (2, 48)]),
}


def run(kernel, bug=None, dtype=torch.float32):
    reference, shapes = KERNELS[kernel]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    # The interpreter takes milliseconds for each program, and these have one for each row.
    return check_kernel(partial(kernel, bug=bug), reference, inputs, fixed=[2] if shapes[0][0] == 2 else [])


@pytest.mark.parametrize(
    "kernel, dtype", [(softmax, torch.float32), (relu_of_product, torch.float16), (swiglu, torch.float16)]
)
def test_a_sound_kernel_passes(kernel, dtype):
    report = run(kernel, dtype=dtype)
    report.assert_sound()
    assert report.counts["sizes"]["pass"] > 20 and report.counts["values"]["pass"] > 8
    assert report.repeatable and bool(report.counts["gradients"]) == (kernel is swiglu)
    assert ("refused: AssertionError: the operands must be contiguous" in str(report)) == (
        kernel is relu_of_product
    )


@pytest.mark.parametrize(
    "kernel, bug, smallest",
    [
        (softmax, "pads with zeros", "x fp32 2x1"),
        (softmax, "forgets to rescale", r"x fp32 2x(25[7-9]|2[6-9].|[3-9]..)"),
        (softmax, "subtracts no maximum", "x fp32 2x.; x has large values"),
        (softmax, "starts its maximum at zero", "x fp32 2x1; x lies far below zero"),
        (softmax, "stores without a mask", "x fp32 2x1"),
        (softmax, "ignores strides", "x fp32 2x1 with strides 17x1; x has gaps between its rows"),
        (relu_of_product, "drops the last part of a block", "a fp32 .x8, b fp32 8x."),
        (relu_of_product, "rounds its grid down", "a fp32 65x8, b fp32 8x1"),
        (swiglu, "loses a term of its gradient", "gate fp32 2x1, up fp32 2x1"),
        (swiglu, "ignores the upstream gradient's strides", ".*2x1; grad_output_0 has gaps between its rows"),
    ],
)
def test_a_fault_is_found_with_its_smallest_case(kernel, bug, smallest):
    report = run(kernel, bug)
    assert report.verdict == "fail", report
    assert re.fullmatch(smallest, re.sub(r"\[(\d+), (\d+)]", r"\1x\2", report.smallest.case)), report
    assert (report.cause == "memory") == (bug == "stores without a mask")
