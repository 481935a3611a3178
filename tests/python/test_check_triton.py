"""opcheck.check_kernel on real Triton kernels, which Triton's interpreter runs."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from triton_kernels import relu_of_product, softmax, swiglu

from opcheck import check_kernel

KERNELS = {
    softmax: (lambda x: x.softmax(-1), [(3, 256)]),
    relu_of_product: (lambda a, b: (a @ b).relu(), [(5, 64), (64, 24)]),
    swiglu: (lambda gate, up: F.silu(gate) * up, [(4, 48), (4, 48)]),
}


def run(kernel, bug=None, dtype=torch.float32, **more):
    reference, shapes = KERNELS[kernel]
    torch.manual_seed(0)
    return check_kernel(partial(kernel, bug=bug), reference, [torch.randn(s).to(dtype) for s in shapes], **more)


@pytest.mark.parametrize(
    "kernel, dtype", [(softmax, torch.float32), (relu_of_product, torch.float16), (swiglu, torch.float16)]
)
def test_a_sound_kernel_passes(kernel, dtype):
    report = run(kernel, dtype=dtype, fixed=[3] * (kernel is softmax))
    report.assert_sound()
    assert report.counts["sizes"]["pass"] > 20 and report.counts["values"]["pass"] > 8
    assert report.repeatable and bool(report.counts["gradients"]) == (kernel is swiglu)
    assert ("refused: AssertionError: the operands must be contiguous" in str(report)) == (kernel is relu_of_product)


@pytest.mark.parametrize(
    "kernel, bug, smallest",
    [
        (softmax, "pads with zeros", "x fp32 [1, 1]"),
        (softmax, "forgets to rescale", "x fp32 [1, 257]"),
        (softmax, "subtracts no maximum", "x fp32 [1, 1]; x has large values"),
        (softmax, "starts its maximum at zero", "x fp32 [1, 1]; x lies far below zero"),
        (softmax, "stores without a mask", "x fp32 [1, 1]"),
        (softmax, "ignores strides", "x fp32 [2, 1] with strides [17, 1]; x has gaps between its rows"),
        (relu_of_product, "drops the last part of a block", "a fp32 [1, 8], b fp32 [8, 1]"),
        (relu_of_product, "rounds its grid down", "a fp32 [65, 8], b fp32 [8, 1]"),
        (swiglu, "loses a term of its gradient", "gate fp32 [1, 1], up fp32 [1, 1]"),
        (swiglu, "ignores the upstream gradient's strides", "up fp32 [2, 1]; grad_output_0 has gaps between its rows"),
    ],
)
def test_a_fault_is_found_with_its_smallest_case(kernel, bug, smallest):
    report = run(kernel, bug)
    assert report.verdict == "fail" and report.smallest.case.endswith(smallest), report
    assert (report.cause == "memory") == (bug == "stores without a mask")
