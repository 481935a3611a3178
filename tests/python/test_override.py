"""opcheck.override, against the same arithmetic written by hand."""

import pytest
import torch
from faulty_gelu import faulty_gelu
from test_capture import Net, calls, train
from torch import nn

from opcheck import capture, override

F = nn.functional


@pytest.fixture
def x():
    return torch.randn(8, 64, generator=torch.Generator().manual_seed(0))


def test_it_restores_the_loss_under_a_faulty_kernel(x):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 8), nn.GELU())
    sound = model(x).mean().item()
    with faulty_gelu():
        assert model(x).mean().item() != pytest.approx(sound, rel=1e-4)
        with override("GELU", dtype=torch.float64) as moved:
            assert model(x).mean().item() == pytest.approx(sound, rel=1e-6)
    assert moved.counts == {"aten::gelu": 1}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_lowering_and_in_place_forms(x, dtype):
    expected = x.to(dtype).float().exp().to(dtype).float()
    target, out = x.clone(), torch.empty(0)
    with override("exp", dtype=dtype):
        results = [x.exp(), x.t().exp().t(), target.exp_(), torch.exp(x, out=out)]
    assert results[2] is target and results[3] is out
    assert all(result.dtype == torch.float32 and torch.equal(result, expected) for result in results)


def test_the_gradient_moves_with_its_forward_call(x):
    x.requires_grad_()
    with override("aten::exp", "relu", dtype="bf16") as moved:
        (x.exp().relu() * 1.1).sum().backward()
    assert set(moved.counts) == {"aten::exp", "aten::relu", "aten::threshold_backward", "aten::mul.Tensor"}
    assert moved.counts["aten::mul.Tensor"] == 1
    assert torch.equal(x.grad, (x.bfloat16().exp() * torch.tensor(1.1).bfloat16()).float())


def test_only_the_named_module_moves(x):
    model = nn.Sequential(nn.Tanh(), nn.Tanh())
    with override(dtype="bf16", modules="1", model=model):
        y = model(x)
    assert torch.equal(y, x.tanh().bfloat16().tanh().float())


def test_moving_everything_to_the_same_device_changes_nothing():
    states = []
    for name in ("*", "exp"):
        torch.manual_seed(0)
        model = Net()
        with override(name, device="cpu"):
            states.append(train(model))
    assert all(torch.equal(a, b) for a, b in zip(*states, strict=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["fp64", "fp32", "fp16", "bf16", "fp8_e5m2"])
def test_a_whole_model_under_autocast(dtype):
    torch.manual_seed(0)
    model, x = Net(), torch.randn(2, 4, 8)
    losses = []
    for names in (["exp"], ["linear", "conv1d", "layer_norm", "batch_norm", "gelu", "bmm"]):
        torch.manual_seed(0)
        with override(*names, dtype=dtype), torch.autocast("cpu", torch.bfloat16):
            losses.append(model(x).mean())
            losses[-1].backward()
    assert losses[1].dtype == torch.bfloat16
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.2 if "fp8" in dtype else 0.02)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_capture_inside_records_the_moved_result(tmp_path, x):
    with override("*", dtype="bf16") as moved, capture(tmp_path):
        y = x.exp()
    assert moved.counts == {"aten::exp": 1}
    assert calls(tmp_path, "exp")[0]["outputs"][0]["max"] == y.max().item() == x.bfloat16().exp().max().item()


def test_capture_outside_records_both_kernels(tmp_path, x):
    with capture(tmp_path), override("exp", dtype="bf16"):
        x.exp()
    assert [call["outputs"][0]["dtype"] for call in calls(tmp_path, "exp")] == ["bf16", "fp32"]


def test_it_says_what_it_did_not_do(x):
    with pytest.warns(UserWarning, match="no call matches jelu"), override("gelu,jelu", device="cpu"):
        F.gelu(x)
    with pytest.raises(ValueError, match="device="):
        override("gelu")
    with pytest.raises(ValueError, match="floating-point"):
        override("gelu", dtype=torch.int8)
