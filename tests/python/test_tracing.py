"""A PyTorch function becomes a graph that computes the same, or gets an error that says why not."""

import pytest
import torch
from torch import nn

from opcheck.pytorch.tracing import TraceError, trace

F = nn.functional
SCALE = 2.0


def record(traced):
    return traced.graph.record(lambda tensor: {"values": tensor.tolist()})


def add_norm(x, residual, weight, eps=1e-5):
    h = x + residual
    return F.layer_norm(h.float(), h.shape[-1:], eps=eps).to(x.dtype) * weight, h


def through_views(x, y, z):
    result = torch.zeros(4, 9)
    row = result[1]
    result[:, 1:] = x
    result.t()[2].mul_(y[:, 0])
    F.relu(result, inplace=True)
    return result, row * z[0]


def attend(x, y, z):
    mask = torch.ones(4, 4, dtype=torch.bool).tril()
    heads = F.scaled_dot_product_attention(x[None, None], y[None, None], x[None, None], mask)
    return heads * torch.tensor([0.5]).add_(1) + F.one_hot(y.argmax(-1), 8) * (z @ z)


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("function", [add_norm, through_views, attend])
def test_a_graph_and_its_gradient_compute_the_function_on_other_inputs(function, context):
    first, second = ([torch.randn(s, requires_grad=True) for s in ((4, 8), (4, 8), (8,))] for _ in range(2))
    with context():
        traced = trace(function, first, gradients=True)
    assert not any(step.schema.written for step in [*traced.graph.steps, *traced.gradient.steps])
    expected = function(*second)
    expected = expected if isinstance(expected, tuple) else (expected,)
    upstream = {f"grad_output_{n}": torch.randn_like(each) for n, each in enumerate(expected)}
    inputs = dict(zip(traced.inputs, second))
    torch.testing.assert_close(traced.graph.run(inputs), list(expected))
    slopes = torch.autograd.grad(expected, second, list(upstream.values()))
    torch.testing.assert_close(traced.gradient.run({**inputs, **upstream}), list(slopes))


def test_steps_have_their_lines_in_both_directions():
    traced = trace(add_norm, [torch.randn(4, 8, requires_grad=True) for _ in range(3)], gradients=True)
    steps = record(traced)["steps"]
    assert steps[0]["op"] == "aten::add.Tensor" and steps[0]["source"]["code"] == "h = x + residual"
    assert steps[0]["inputs"] == {"self": "x", "other": "residual"}
    (backward,) = [step for step in traced.gradient.steps if step.schema.name == "native_layer_norm_backward"]
    assert "F.layer_norm" in backward.source["code"]


def test_the_id_follows_whatever_the_function_reads(monkeypatch):
    offset, options = torch.ones(3), {"power": 2}

    def function(x):
        return (x * SCALE + offset) ** options["power"]

    def identity(count=3, dtype=torch.float32):
        return record(trace(function, [torch.randn(count, 3, dtype=dtype)]))["id"]

    ids = [identity(), identity(4), identity(dtype=torch.float16)]
    assert identity() == ids[0]
    offset.numpy()[0] = 5
    ids.append(identity())
    options["power"] = 3
    ids.append(identity())
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert len({*ids, identity()}) == 6


def test_tracing_changes_nothing():
    norm, x, heard = nn.BatchNorm1d(3), torch.randn(4, 3, requires_grad=True), []
    norm.weight.register_hook(heard.append)
    before = {name: tensor.clone() for name, tensor in {**norm.state_dict(), "x": x}.items()}
    weights = dict(norm.named_parameters())
    traced = trace(lambda x: norm(x.add_(1)), [x], weights=weights, gradients=True)
    torch.testing.assert_close({**norm.state_dict(), "x": x}, before, rtol=0, atol=0)
    assert (traced.changed, traced.wrt) == (["x"], ["x", "weight", "bias"])
    assert torch.equal(traced.graph.run(traced.inputs)[1], x + 1)
    assert not heard and norm.weight.grad is None and x.grad is None


def written_through_a_view(x):
    flags = torch.zeros(2)
    flags[:1] = x[:1]
    return x if flags.sum() > 0 else -x


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent control flow.*test_tracing.py.*x.sum"),
        (lambda x: x / x.max().item(), "data-dependent control flow"),
        (written_through_a_view, "data-dependent control flow"),
        (lambda x: x[x > 0], "data-dependent shape"),
        (lambda x: x.nonzero(), "data-dependent shape"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "out of PyTorch with numpy"),
        (lambda x: torch.tensor(x.tolist()), "out of PyTorch with tolist"),
        (lambda x: F.dropout(x, 0.5), "random numbers"),
        (lambda x: x + torch.randn(4), "random numbers"),
        (lambda x: 3, "returns no tensor"),
    ],
)
def test_what_a_graph_cannot_say_is_an_error(function, says):
    x, state = torch.randn(4), torch.get_rng_state()
    with pytest.raises(TraceError, match=says):
        trace(function, [x])
    assert torch.equal(state, torch.get_rng_state())


def test_values_that_no_input_decides_may_be_read():
    count = torch.tensor(2)
    traced = trace(lambda x: F.dropout(x[: int(count)], training=False)[torch.arange(2) > 0], [torch.ones(4)])
    assert traced.graph.outputs[0].shape == (1,)


@pytest.mark.parametrize(
    ("outputs", "says"),
    [
        ([torch.ones(4).half()], r"is fp16 \[4\], but the reference exp gives fp32 \[4\]"),
        ([torch.ones(2, 2)], r"is fp32 \[2, 2\]"),
        ([torch.ones(4)] * 2, "gives 1 tensors, but the kernel gives 2"),
    ],
)
def test_other_outputs_than_the_references_are_an_error(outputs, says):
    with pytest.raises(TraceError, match=says):
        trace(torch.exp, [torch.ones(4)]).require_outputs(outputs)
