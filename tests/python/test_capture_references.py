"""A kernel with a reference is checked as one call, and so is its gradient."""

import contextlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from test_capture import notes, records
from torch import nn
from torch.utils.checkpoint import checkpoint

import opcheck as package
from opcheck import capture, set_reference

F = nn.functional


def verdicts(opcheck, folder, *options):
    """Those of the calls that are not ATen's, by kernel and direction."""
    assert "stopped" not in notes(folder)
    results = opcheck("--input", folder, *options)["results"]
    found = {r["id"].split("/")[-1]: r for r in results if "-" in r["id"].split("/")[-1]}
    return {name.partition("-")[2]: result["verdict"] for name, result in found.items()}


def scale_rows(x, weight, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def forward_in_numpy(x, weight, eps, fault):
    x, weight = x.detach().numpy(), weight.detach().numpy()
    mean = (x * x).mean(-1, keepdims=True)
    return torch.from_numpy(x / np.sqrt(mean + np.float32(1e-2 if fault == "forward" else eps)) * weight)


def backward_in_numpy(incoming, x, weight, eps, fault):
    incoming, x, weight = (each.detach().numpy().astype(np.float64) for each in (incoming, x, weight))
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    along = 0 if fault == "backward" else (incoming * weight * x).mean(-1, keepdims=True) * scale**2
    slopes = (incoming * weight - x * along) * scale, (incoming * x * scale).sum(0)
    return tuple(torch.from_numpy(each.astype(np.float32)) for each in slopes)


def function_with(fault):
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            ctx.save_for_backward(x, weight)
            ctx.eps = eps
            return forward_in_numpy(x, weight, eps, fault)

        @staticmethod
        def backward(ctx, incoming):
            return *backward_in_numpy(incoming, *ctx.saved_tensors, ctx.eps, fault), None

    return Norm


def as_function(fault, reference):
    function = function_with(fault)
    alias = function.apply
    set_reference(function, reference)
    return alias


def as_callable(fault, reference):
    function = function_with(fault)

    def launch(x, weight, eps):
        return function.apply(x.reshape(-1, x.shape[-1]), weight, eps).view(x.shape)

    return set_reference(launch, reference)


def as_operator(fault, reference):
    @torch.library.custom_op(f"vendor::norm_{fault}_{isinstance(reference, str)}", mutates_args=())
    def norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        return forward_in_numpy(x, weight, eps, fault)

    norm.register_autograd(
        lambda ctx, incoming: (*backward_in_numpy(incoming, *ctx.saved_tensors, 1e-6, fault), None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
    )
    return set_reference(norm, reference)


def as_module(fault, reference):
    class Layer(nn.Module):
        eps = 1e-6

        def forward(self, x):
            return function_with(fault).apply(x, self.weight, self.eps)

    def formula(module, x):
        return reference(x, module.weight, module.eps)

    def call(x, weight, eps):
        layer = Layer()
        layer.weight = weight
        return layer(x)

    set_reference(Layer, reference if isinstance(reference, str) else formula)
    return call


def train(kernel):
    torch.manual_seed(0)
    x, weight = (0.1 * torch.randn(6, 24)).requires_grad_(), nn.Parameter(torch.rand(24) + 0.5)
    h = x.tanh()
    (kernel(h, weight, 1e-6) + h).backward(torch.randn(6, 24))
    return x.grad, weight.grad


@pytest.mark.parametrize("reference", [scale_rows, "rms_norm"])
@pytest.mark.parametrize("fault", [None, "forward", "backward"])
@pytest.mark.parametrize("kind", [as_function, as_callable, as_operator, as_module])
def test_each_kind_of_kernel_is_one_call_in_each_direction(tmp_path, opcheck, kind, fault, reference):
    kernel = kind(fault, reference)
    with capture(tmp_path):
        captured = train(kernel)
    assert all(map(torch.equal, captured, train(kernel)))
    found = {name.rpartition(".")[2]: verdict for name, verdict in verdicts(opcheck, tmp_path).items()}
    assert found == {way: "fail" if way == fault else "pass" for way in ("forward", "backward")}
    assert sum("graph" in call for call in records(tmp_path)) == 2
    assert not any("skip" in call for call in records(tmp_path))


@pytest.mark.parametrize("is_patched", [False, True])
def test_one_module_has_a_reference_under_autocast(tmp_path, opcheck, is_patched):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    if is_patched:
        model[1].forward = lambda x: F.linear(x, model[1].weight, model[1].bias)
    set_reference(model[1], lambda layer, x: F.linear(x, layer.weight, layer.bias))
    with capture(tmp_path, model):
        with torch.autocast("cpu"):
            result = model(torch.randn(4, 8))
        result.float().square().sum().backward()
    assert verdicts(opcheck, tmp_path) == {"Linear.0.forward": "pass", "Linear.0.backward": "pass"}
    (call,) = [call for call in records(tmp_path) if call["id"].endswith("module-Linear.0.backward")]
    assert call["module"] == "1" and call["attributes"]["gradients"].endswith(",weight,bias")


def test_the_calls_inside_are_left_out_but_not_those_of_a_checkpoint(tmp_path, opcheck):
    kernel = set_reference(lambda x: x * x.sigmoid(), F.silu)
    x = torch.randn(8, requires_grad=True)
    with capture(tmp_path):
        checkpoint(lambda x: kernel(x.exp()), x, use_reentrant=False).sum().backward()
    ops = [call["op"] for call in records(tmp_path)]
    assert ops.count("aten::exp") == 2 and not any("sigmoid" in op for op in ops)
    assert set(verdicts(opcheck, tmp_path).values()) == {"pass"}


def add_norm(x, residual):
    h = x + residual
    return F.layer_norm(h, h.shape[-1:]), h


@pytest.mark.parametrize("use", [lambda y, h: y * h, lambda y, h: y, lambda y, h: h])
@pytest.mark.parametrize("wanted", [slice(0, 2), slice(1, 2), "twice"])
def test_a_gradient_has_what_reaches_the_call_from_outside(tmp_path, opcheck, use, wanted):
    kernel = set_reference(lambda x, residual: add_norm(x, residual), add_norm)
    inputs = [torch.randn(4, 8, requires_grad=True) for _ in range(2)]
    if wanted == "twice":
        inputs, wanted = inputs[:1] * 2, slice(0, 1)
    with capture(tmp_path):
        result = use(*kernel(*inputs))
        for _ in range(2):
            torch.autograd.grad(result, inputs[wanted], torch.randn(4, 8), retain_graph=True)
    assert list(verdicts(opcheck, tmp_path).values()) == ["pass"] * 3


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize("reference", [lambda x, y: x * 2, lambda x, y: y.copy_(x * 2)])
def test_a_launcher_may_fill_an_argument(tmp_path, opcheck, reference, factor):
    def launch(x, y):
        y.numpy()[:] = x.numpy() * factor

    launch = set_reference(launch, reference)
    with capture(tmp_path):
        result = torch.empty(8)
        launch(torch.randn(8), result)
        result.sum()
    assert verdicts(opcheck, tmp_path) == {"launch.0.forward": "pass" if factor == 2 else "fail"}


@pytest.mark.parametrize(
    ("reference", "says"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent control flow"),
        (lambda x: F.dropout(x), "random numbers"),
        (lambda x: x.half(), "output 0 is fp32 [8], but the reference <lambda> gives fp16 [8]"),
        (lambda x, missing: x, "its reference raised TypeError"),
    ],
)
def test_a_bad_reference_leaves_the_check_incomplete(tmp_path, program, capsys, reference, says):
    kernel, x = set_reference(lambda x: x.exp(), reference), torch.randn(8)
    with capture(tmp_path):
        assert torch.equal(kernel(x), x.exp())
    assert says in capsys.readouterr().err
    assert subprocess.run([program, "--input", tmp_path], capture_output=True).returncode == 3


def test_a_reference_does_not_change_what_is_compiled(tmp_path):
    graphs = []
    kernel = set_reference(lambda x: x * x.sigmoid(), F.silu)
    with capture(tmp_path):
        torch.compile(lambda x: kernel(x) + 1, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)(
            torch.ones(2)
        )
    assert len(graphs) == 1


def test_a_function_between_two_graphs_is_still_compiled(tmp_path):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            torch._dynamo.graph_break()
            return x.exp() * 2

    def compiled_operators(context):
        graphs = []
        torch.compiler.reset()
        with context:
            torch.compile(lambda x: Twice.apply(x.sin()), backend=lambda g, _: graphs.append(g) or g)(
                torch.ones(2, requires_grad=True)
            )
        return [str(node.target) for graph in graphs for node in graph.graph.nodes]

    assert "exp" in (expected := compiled_operators(contextlib.nullcontext()))
    assert compiled_operators(capture(tmp_path)) == expected


KERNELS = """
    import torch

    AUTOGRAD = True

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + {eps})
            ctx.save_for_backward(x * scale, weight, scale)
            return x * scale * weight

        @staticmethod
        def backward(ctx, g):
            y, weight, scale = ctx.saved_tensors
            along = (g * weight * y).mean(-1, keepdim=True)
            return (g * weight - {sign} * y * along) * scale, (g * y).sum(0), None
"""


@pytest.mark.parametrize("reference", [scale_rows, "rms_norm"])
def test_a_python_file_replays_the_calls(tmp_path, opcheck, reference):
    with capture(tmp_path / "dump"):
        train(as_function(None, reference))
    for eps, sign, expected in [("eps", 1, "pass pass"), ("eps", -1, "pass fail"), (0.1, 1, "fail fail")]:
        (tmp_path / "kernels.py").write_text(textwrap.dedent(KERNELS.format(eps=eps, sign=sign)))
        options = ["--backend", f"python:{tmp_path}/kernels.py", "--python", sys.executable]
        assert list(verdicts(opcheck, tmp_path / "dump", *options).values()) == expected.split()


SCRIPT = """
    import numpy as np, torch
    from kernels import double

    def main():
        class Total(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return torch.from_numpy(x.numpy()[:, :-1].sum(1))

        @torch.library.custom_op("vendor::norm", mutates_args=())
        def norm(x: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.rms_norm(x, [8], eps=0.5)

        Total.apply(torch.ops.vendor.norm(double(torch.randn(4, 8))))

    main()
"""


def test_the_command_takes_references(tmp_path, opcheck, monkeypatch):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    (tmp_path / "kernels.py").write_text("def double(x):\n    return x + x\n")
    (tmp_path / "plain.py").write_text("def total(x):\n    return x.sum(1)\n\ntwice = lambda x: 2 * x\n")
    monkeypatch.setenv("PYTHONPATH", package.__path__[0] + "/..")
    given = [
        "Total=plain.py:total",
        "kernels.double=plain:twice",
        "vendor::norm=rms_norm(eps=0.5)",
        "Typo=exp",
    ]
    command = [sys.executable, "-m", "opcheck", "capture", "-o", "dump", *(f"--reference={x}" for x in given)]
    subprocess.run([*command, "train.py"], cwd=tmp_path, check=True)
    expected = {"double.0.forward": "pass", "norm.0.forward": "pass", "Total.0.forward": "fail"}
    assert verdicts(opcheck, tmp_path / "dump") == expected
    assert "no call was seen of Typo," in notes(tmp_path / "dump")


@pytest.mark.parametrize(
    "text",
    ["Fused", "Fused=", "Fused=none.py:f", "Fused=plain.py", "Fused=os:none", "Fused=gelu(1)", "F=g(a=b)"],
)
def test_a_bad_option_is_refused(text):
    from opcheck.pytorch.references import set_from_option

    with pytest.raises(ValueError, match="--reference"):
        set_from_option(text)


def custom(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = forward(x)
            ctx.save_for_backward(x, result)
            return result

        @staticmethod
        def backward(ctx, incoming):
            return backward(incoming, *ctx.saved_tensors)

    return Custom.apply


def differentiate(folder, function, dtype=torch.float32):
    torch.manual_seed(0)
    x = (2 * torch.randn(16, 32)).to(dtype).requires_grad_()
    with capture(folder) if folder else contextlib.nullcontext():
        function(x).backward(torch.randn(16, 32).to(dtype))
    return x.grad


def in_place(x):
    result = torch.empty_like(x)
    torch.sigmoid(x.detach(), out=result)
    return result.mul_(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("forward", "right", "wrong"),
    [
        (
            in_place,
            lambda g, x, y: g * (x.sigmoid() + y * (1 - x.sigmoid())),
            lambda g, x, y: g * x.sigmoid(),
        ),
        (
            lambda x: x.float().softmax(-1).to(x.dtype),
            lambda g, x, y: y * (g - (g * y).sum(-1, keepdim=True)),
            lambda g, x, y: y * (g - (g * y).sum(0, keepdim=True)),
        ),
        (
            lambda x: torch.where(x > 0, x, 0.2 * x),
            lambda g, x, y: torch.where(x > 0, g, 0.2 * g),
            lambda g, x, y: g * (x > 0),
        ),
    ],
)
def test_a_backward_is_held_against_its_own_forward(tmp_path, opcheck, forward, right, wrong, dtype):
    for name, backward in (("right", right), ("wrong", wrong)):
        function = custom(forward, backward)
        assert torch.equal(
            differentiate(tmp_path / name, function, dtype), differentiate(None, function, dtype)
        )
    assert verdicts(opcheck, tmp_path / "wrong") == {"Custom.0.backward": "fail"}
    assert verdicts(opcheck, tmp_path / "right")["Custom.0.backward"] in ("pass", "skip")


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (lambda x: x.view_as(x), lambda g, x, y: -0.3 * g),
        (lambda x: x.clone(), lambda g, x, y: g.clamp(-0.1, 0.1)),
        (lambda x: (x * 4).round() / 4, lambda g, x, y: g),
        (lambda x: x.sign() * x.abs().mean(), lambda g, x, y: g * (x.abs() < 1)),
        (lambda x: torch.where(x > 0, 1.0, -1.0) * x.abs().mean(), lambda g, x, y: g * (x.abs() < 1)),
        (lambda x: (x > 1).float(), lambda g, x, y: g / (1 + 25 * (x - 1).abs()) ** 2),
        (lambda x: (x * 8).to(torch.float8_e4m3fn).float() / 8, lambda g, x, y: g),
        (lambda x: (x * 8).half().float() / 8, lambda g, x, y: g),
        (lambda x: x.clamp(-1, 1), lambda g, x, y: g),
        (lambda x: x * (torch.rand_like(x) > 0.5), lambda g, x, y: g * (y != 0)),
        (lambda x: x / x.abs().max().item(), lambda g, x, y: g / x.abs().max()),
        (lambda x: x.exp(), lambda g, x, y: None),
    ],
)
def test_a_deliberate_backward_fails_no_run(tmp_path, program, forward, backward):
    differentiate(tmp_path, custom(forward, backward))
    done = subprocess.run([program, "--input", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_deliberate_backward_needs_no_operator_for_its_gradient(tmp_path, opcheck):
    differentiate(tmp_path, custom(lambda x: x.tanh().round(), lambda g, x, y: g))
    index = tmp_path / "opcheck.jsonl"
    index.write_text(index.read_text().replace("aten::tanh_backward", "aten::unknown"))
    report = opcheck("--input", tmp_path)
    assert any("aten::unknown" in (result["message"] or "") for result in report["results"])
    assert report["summary"]["exit_status"] == 0


def test_a_forward_with_a_part_outside_pytorch_has_no_gradient_of_its_own(tmp_path):
    function = custom(lambda x: x * torch.from_numpy(np.exp(x.numpy())), lambda g, x, y: g * (y + x.exp()))
    differentiate(tmp_path, function)
    assert not any("graph" in call for call in records(tmp_path))
