"""torch.compile is checked as it runs: each kernel against its part of the graph, and the whole graph."""

from functools import partial

import pytest
import torch
from test_capture import notes, records
from torch import nn
from torch._dynamo.backends.distributed import DDPOptimizer
from torch._inductor import config, lowering
from torch._inductor.compile_fx import compile_fx
from torch._inductor.output_code import CompiledFxGraph

from opcheck import capture, set_reference
from opcheck.pytorch.inductor.generated import Role, kernels_of, launches_in
from opcheck.pytorch.inductor.launches import Launches

F = nn.functional
torch.manual_seed(0)
WEIGHT = nn.Parameter(torch.randn(8, 8) / 3)


def block(x):
    h = x * torch.tensor([1.0, 2.0]).repeat(4)
    h = h.exp() @ WEIGHT
    return F.dropout(h.sin(), 0.25) + x


def train(function, rows=4):
    torch.manual_seed(1)
    x = torch.randn(rows, 8, requires_grad=True)
    result = function(x)
    return result, *torch.autograd.grad(result, [x, WEIGHT], torch.randn(rows, 8))


def compiled_results(opcheck, folder):
    """By the kind of call and its direction, in the order of the run."""
    assert "stopped" not in notes(folder)
    report = opcheck("--input", folder)
    results = [r for r in report["results"] if "/compiled-" in r["id"]]
    kinds = [("graph" if "-graph." in r["id"] else "kernel", r["id"].rpartition(".")[2]) for r in results]
    return [(*kind, result["verdict"]) for kind, result in zip(kinds, results)], report


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    torch.compiler.reset()


def test_kernels_and_graphs_pass_however_they_were_compiled(tmp_path, opcheck):
    function = torch.compile(block, dynamic=True)
    with capture(tmp_path / "during"):
        captured = train(function)
    assert all(map(torch.equal, captured, train(function)))
    with capture(tmp_path / "before"):
        train(function, rows=5)
    torch.compiler.reset()
    with capture(tmp_path / "cached"):
        train(torch.compile(block, dynamic=True))
    for folder in ("during", "before", "cached"):
        found, report = compiled_results(opcheck, tmp_path / folder)
        ways = ("forward", "backward")
        assert found == [(kind, way, "pass") for way in ways for kind in ("kernel", "kernel", "graph")]
        assert report["summary"]["work_checked"] == 1
        calls = [call for call in records(tmp_path / folder) if call["direction"] == "forward"]
        first, product, _, second = calls[1:5]
        assert first["op"].startswith("compiled::cpp_fused") and product["op"] == "aten::mm.out"
        assert product["source"]["code"] == "h = h.exp() @ WEIGHT" and "F.dropout" in second["source"]["code"]
        slopes = [call for call in records(tmp_path / folder) if call["id"].endswith("backward")]
        assert slopes[0]["source"] == second["source"] != slopes[-2]["source"]
        assert product["inputs"]["self"]["producer"]["id"] == first["id"]
    assert not any(
        hasattr(x, "__wrapped__") and "hooks" in x.__wrapped__.__code__.co_filename
        for name, x in globals().items()
        if name.startswith("__compiled_fn")
    )


def test_a_wrong_lowering_fails_its_kernel_alone(tmp_path, opcheck, monkeypatch):
    exp = lowering.lowerings[torch.ops.aten.exp.default]
    monkeypatch.setitem(lowering.lowerings, torch.ops.aten.exp.default, lambda x: exp(lowering.mul(x, 1.01)))
    caches = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
    with config.patch(caches), torch._functorch.config.patch(enable_autograd_cache=False), capture(tmp_path):
        train(torch.compile(block, dynamic=True))
    found, report = compiled_results(opcheck, tmp_path)
    assert [verdict for *_, verdict in found] == ["fail", "pass", "fail", "pass", "pass", "fail"]
    kernel = next(result for result in report["results"] if result["verdict"] == "fail")
    assert "cpp_fused_exp" in kernel["id"] and "h.exp() @ WEIGHT" in str(kernel)


def test_a_wrong_rewrite_fails_the_graph_and_no_kernel(tmp_path, opcheck):
    def swap_factors(graph):
        (product,) = graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default)
        product.args = product.args[::-1]

    function = torch.compile(lambda a, b: a @ b, options={"post_grad_custom_post_pass": swap_factors})
    with capture(tmp_path):
        function(torch.randn(8, 8), torch.randn(8, 8))
    found, report = compiled_results(opcheck, tmp_path)
    assert found == [("graph", "forward", "fail")] and report["summary"]["fail"] == 1


def test_a_rewrite_before_autograd_fails_the_graph_too(tmp_path, opcheck):
    def swap_factors(graph):
        (product,) = graph.find_nodes(op="call_function", target=torch.mm)
        product.args = product.args[::-1]

    function = torch.compile(lambda a, b: torch.mm(a, b), options={"pre_grad_custom_pass": swap_factors})
    for folder in ("during", "before"):
        with capture(tmp_path / folder):
            function(torch.randn(8, 8), torch.randn(8, 8))
        assert compiled_results(opcheck, tmp_path / folder)[0] == [("graph", "forward", "fail")]


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (2, "fail")])
def test_each_part_of_a_graph_that_ddp_has_split_is_checked(tmp_path, opcheck, gain, verdict):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            return self.second(self.first(x))

    def scale_biases(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default):
            node.kwargs = {"beta": gain}

    def backend(graph, inputs):
        return compile_fx(graph, inputs, config_patches={"post_grad_custom_post_pass": scale_biases})

    splitter = DDPOptimizer(bucket_bytes_cap=64, first_bucket_cap=64, backend_compile_fn=backend)
    with capture(tmp_path):
        torch.compile(Layers(), backend=splitter.compile_fn)(torch.randn(4, 8))
    assert compiled_results(opcheck, tmp_path)[0] == [("graph", "forward", verdict)] * 2


def test_a_spoiled_buffer_fails_its_kernel_unless_nothing_reads_it(tmp_path, opcheck, monkeypatch):
    function, watch, buffers = torch.compile(block, dynamic=True), Launches._watch, []
    sound = train(function)

    def spoiling(launches, name, roles):
        def run_and_spoil(run, *args):
            run(*args)
            for tensor, role in zip(args, roles):
                if role.is_written and tensor.is_floating_point():
                    buffers.append(name)
                    tensor.data.view(-1)[-1] += len(buffers) == number

        return lambda run, args, kwargs: watch(launches, name, roles)(
            partial(run_and_spoil, run), args, kwargs
        )

    monkeypatch.setattr(Launches, "_watch", spoiling)
    number, failures = 1, 0
    while number == 1 or number <= len(buffers):
        buffers.clear()
        with capture(tmp_path / str(number)):
            matters = not all(map(torch.equal, sound, train(function)))
        results = opcheck("--input", tmp_path / str(number))["results"]
        failed = [r["id"] for r in results if r["verdict"] == "fail" and "-graph." not in r["id"]]
        assert [buffers[number - 1] in each for each in failed] == [True] * matters
        number, failures = number + 1, failures + matters
    assert failures >= 4


def test_a_custom_operator_in_a_graph_has_its_reference(tmp_path, opcheck):
    @torch.library.custom_op("vendor::compiled_exp", mutates_args=())
    def exp(x: torch.Tensor) -> torch.Tensor:
        return x.exp()

    exp.register_fake(torch.empty_like)
    set_reference(exp, torch.exp)
    with capture(tmp_path):
        torch.compile(lambda x: exp(x @ x) @ x)(torch.randn(8, 8) / 3)
    assert [call["op"] for call in records(tmp_path) if "graph" in call] == [
        "vendor::compiled_exp",
        "compiled::graph",
    ]
    summary = opcheck("--input", tmp_path)["summary"]
    assert summary["work_checked"] == 1 and summary["fail"] == 0


def test_an_input_that_is_changed_in_place_is_an_output(tmp_path, opcheck):
    @torch.compile
    def update(average, x):
        average[1:].lerp_(x.tanh(), 0.1)

    with capture(tmp_path):
        update(torch.randn(5, 8), torch.randn(4, 8))
    assert compiled_results(opcheck, tmp_path)[0] == [
        ("kernel", "forward", "pass"),
        ("graph", "forward", "pass"),
    ]


def test_without_inductors_graph_the_work_is_unchecked(tmp_path, opcheck, monkeypatch):
    monkeypatch.setattr(
        CompiledFxGraph,
        "inductor_post_grad_graph_str",
        property(lambda _: "", lambda *_: None),
        raising=False,
    )
    with (
        config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
        capture(tmp_path),
    ):
        train(torch.compile(block, dynamic=True))
    hidden = [call for call in records(tmp_path) if call["op"] == "compiled::inductor"]
    assert [call["direction"] for call in hidden] == ["forward", "backward"]
    assert "does not keep the graph" in hidden[0]["skip"]
    assert opcheck("--input", tmp_path)["summary"]["work_checked"] < 1


TRITON = '''
triton_red_fused_mean_0 = async_compile.triton('triton_red_fused_mean_0', """
@triton.jit
def _triton_helper_fn_add0(arg0_0, arg1_0):
    return arg0_0 + arg1_0

@triton_heuristics.reduction(triton_meta={'signature': {'in_out_ptr0': '*fp32', 'in_ptr0': '*bf16'}})
@triton.jit
def triton_red_fused_mean_0(in_out_ptr0, in_ptr0, out_ptr1, ws_ptr, ks0, xnumel, XBLOCK : tl.constexpr):
    pass
""", device_str='cuda')
triton_tem_fused_mm_1 = async_compile.triton('triton_tem_fused_mm_1', """
def triton_tem_fused_mm_1(arg_A, arg_B, out_ptr0):
    pass
""", device_str='cuda')
cpp_fused_2 = async_compile.cpp_pybinding(['at::BFloat16*', 'const float*', 'float*'], r"""
extern "C"  void  kernel(at::BFloat16* in_out_ptr0,
                       const float* X,
                       float* Y)
""")
async_compile.wait(globals())
def call(args):
    with torch.cuda._DeviceGuard(0):
        triton_red_fused_mean_0.run(buf1, arg0_1, buf2, workspace_0, s0, 8, stream=stream0)
        triton_red_fused_mean_0.run(buf3, buf2, buf4, workspace_0, s0, 8, stream=stream0)
    cpp_fused_2(buf5, buf6, buf7)
'''


def test_the_arguments_of_triton_and_cpp_kernels_have_their_roles():
    read, written, both, neither = Role(True, False), Role(False, True), Role(True, True), Role(False, False)
    assert kernels_of(TRITON) == {
        "triton_red_fused_mean_0": [both, read, written, neither, read, read, read],
        "triton_tem_fused_mm_1": [read, read, written],
        "cpp_fused_2": [both, read, written],
    }
    assert launches_in(TRITON) == ["triton_red_fused_mean_0"] * 2 + ["cpp_fused_2"]
