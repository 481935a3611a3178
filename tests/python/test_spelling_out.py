"""References with complex numbers, or with operators that the checker knows only by their parts."""

import pytest
import torch
import torch.nn.functional as F
from test_capture_references import verdicts

from opcheck import assert_sound, capture, check, check_kernel, set_reference
from opcheck.checking.traced import check_graph
from opcheck.pytorch.tracing import trace

REFERENCES = {
    "entropy": lambda x, y: torch.special.entr(x.abs()) + torch.special.xlog1py(x, y.abs()),
    "step": lambda x, y: x.heaviside(y) * x.deg2rad() + y.rad2deg(),
    "cross": lambda x, y: torch.linalg.cross(x[:, :3], y[:, :3]) + x.trace(),
    "diagonals": lambda x, y: torch.block_diag(x[0].diag(), y.rot90() * 3),
    "take": lambda x, y: x.take(torch.tensor([5, 0, 23])) * y[0, 0],
    "margin": lambda x, y: F.soft_margin_loss(x, y.sign(), reduction="none") + x.renorm(2, 0, 1),
    "distances": lambda x, y: torch.cdist(x, y, compute_mode="use_mm_for_euclid_dist"),
}

COMPLEX = {
    "product": lambda z, w: (z * w.conj()).imag + (z * (2 + 1j) - 3).real,
    "quotient": lambda z, w: torch.view_as_real(z / w + 1 / z + z.real / w - z.sgn()),
    "matrices": lambda z, w: (z @ w.mH).abs(),
    "scan": lambda z, w: torch.cat([z.exp().cumsum(0), w.flip(1)[1:]]).flatten().sum(0).real,
}


def draw(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def hold_against_float64(reference, inputs, dtype=torch.float32):
    inputs = [each.to(dtype) for each in inputs]
    exact = reference(*(each.double() for each in inputs)).to(dtype)
    assert_sound(reference, inputs, exact)
    assert_sound(reference, inputs, reference(*inputs))
    assert check(reference, inputs, exact * (1 + 200 * torch.finfo(dtype).eps)).verdict == "fail"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", REFERENCES)
def test_decomposed_operators(name, dtype):
    hold_against_float64(REFERENCES[name], draw(2, 4, 6), dtype)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_arithmetic_and_its_gradient(name):
    def reference(a, b):
        return COMPLEX[name](torch.view_as_complex(a), torch.complex(b[..., 0], b[..., 1]))

    inputs = [each.clone().requires_grad_() for each in draw(2, 4, 6, 2)]
    hold_against_float64(reference, inputs)
    traced, result = trace(reference, inputs, gradients=True), reference(*inputs)
    upstream = draw(result.shape)
    gradients = torch.autograd.grad(result, inputs, upstream)
    given = {**traced.inputs, "grad_output_0": upstream}
    assert (checked := check_graph(traced.gradient, given, gradients, None, "backward")), str(checked)
    assert not check_graph(traced.gradient, given, [gradients[0], gradients[1].flip(-1)], None, "backward")


def test_an_unknown_complex_step_is_named():
    x = draw(8)
    result = check(lambda x: torch.fft.rfft(x) * 2, x, torch.fft.rfft(x) * 2)
    assert result.verdict == "skip" and "aten::_fft_r2c at" in result.message


@pytest.mark.parametrize(("sign", "verdict"), [(1, "pass"), (-1, "fail")])
def test_a_rotation_by_complex_factors(tmp_path, opcheck, sign, verdict):
    def reference(x, turns):
        return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turns).type_as(x)

    def rotate(x, turns):
        even, odd, cos, sin = x[..., ::2], x[..., 1::2], turns.real, sign * turns.imag
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).type_as(x)

    x, turns = draw(2, 5, 8).requires_grad_(), torch.polar(torch.ones(5, 4), draw(5, 4))
    assert check(reference, [x.bfloat16(), turns], rotate(x.bfloat16(), turns)).verdict == verdict
    assert check_kernel(rotate, reference, [x, turns], fixed=[4, 8], skip="values").verdict == verdict
    set_reference(rotate, reference)
    with capture(tmp_path):
        rotate(x, turns).square().sum().backward()
    assert verdicts(opcheck, tmp_path) == {"rotate.0.forward": verdict, "rotate.0.backward": verdict}
