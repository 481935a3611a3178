"""flex_attention under capture, with PyTorch's own uncompiled kernels. compiled_flex.py has Inductor's."""

import copy
import json
import math
import types

import pytest
import torch
from test_aten import index_of, spoil_outputs
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import flex_attention as flex

from opcheck import capture
from opcheck.pytorch import flex_reference
from opcheck.pytorch.inductor import generated
from opcheck.pytorch.inductor.abstract import trace_abstractly
from opcheck.pytorch.inductor.program import Program

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
QUERIES, KEYS = 24, 40
DOCUMENTS = torch.arange(KEYS) // 15


def in_document(b, h, i, j):
    """The first query sees no key."""
    return (j < i + 10) & (DOCUMENTS[i] == DOCUMENTS[j]) & (i > 0)


def block_mask():
    return flex.create_block_mask(in_document, None, None, QUERIES, KEYS, device="cpu", BLOCK_SIZE=8)


def operands(dtype, sharpness=1):
    q, k, v = torch.randn(2, 4, QUERIES, 16), torch.randn(2, 2, KEYS, 16), torch.randn(2, 2, KEYS, 8)
    return [x.requires_grad_() for x in (*(x.to(dtype) for x in (q * sharpness, k, v)), torch.randn(4, KEYS))]


def attend(mask, q, k, v, table):
    def capped_and_biased(score, b, h, i, j):
        return (score / 9).tanh() * 9 + table[h, (i - j).abs()]

    wanted = flex.AuxRequest(lse=True)
    y, rest = flex.flex_attention(q, k, v, capped_and_biased, mask, enable_gqa=True, return_aux=wanted)
    return y, rest.lse


def in_float64(q, k, v, table):
    q, k, v = q.double(), k.double().repeat_interleave(2, 1), v.double().repeat_interleave(2, 1)
    i, j = torch.arange(1, QUERIES)[:, None], torch.arange(KEYS)
    scores = (q[:, :, 1:] @ k.mT / 36).tanh() * 9 + table.double()[:, (i - j).abs()]
    scores = scores.masked_fill(~in_document(0, 0, i, j), -math.inf)
    pad = torch.nn.functional.pad
    return pad(scores.softmax(-1) @ v, [0, 0, 1, 0]), pad(scores.logsumexp(-1), [1, 0], value=-math.inf)


@pytest.fixture(autouse=True)
def gradients_on_the_cpu(monkeypatch):
    """PyTorch has these gradients, and refuses them only because Inductor has no such kernel for the CPU."""
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)
    torch.manual_seed(0)


def test_pytorchs_kernels_pass_and_fail_once_an_output_is_spoiled(tmp_path, opcheck):
    mask = block_mask()
    calls = [operands(torch.float32), operands(torch.bfloat16, sharpness=4)]
    with capture(tmp_path, ops="*flex_attention*"):
        for leaves in calls:
            results = attend(mask, *leaves)
            torch.autograd.grad(results, leaves, [torch.randn_like(each) for each in results])
    report = opcheck("--input", tmp_path)
    assert [(r["direction"], r["verdict"]) for r in report["results"]] == [
        ("forward", "pass"),
        ("backward", "pass"),
    ] * 2, json.dumps([r["message"] for r in report["results"]])
    places = iter([0, 1, 0, 3])  # The results, the keys' gradient and the table's
    spoil_outputs(index_of(tmp_path), lambda record: record["outputs"][next(places)])
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["fail"] * 4


def test_the_graphs_that_inductor_keeps_are_read_as_the_float64_formula(monkeypatch):
    """Each graph's text is traced as that of a compiled graph is, and the trace then runs in its place."""
    monkeypatch.setattr(generated, "globals_of", lambda _: {})

    def through_its_text(module, _):
        text = copy.deepcopy(module).print_readable(False, include_stride=True, include_device=True)
        compiled = types.SimpleNamespace(inductor_post_grad_graph_str=text, device_types=["cpu"])

        def run(args):
            graph = generated.lowered_graph(compiled, args, Program()).graph
            found = iter(graph.run({f"input_{place}": x for place, x in enumerate(args)}))
            return [each if each is None else next(found) for each in module.graph.output_node().args[0]]

        run._boxed_call = True
        return run

    leaves = operands(torch.float32)
    results = torch.compile(attend, backend=aot_autograd(fw_compiler=through_its_text))(block_mask(), *leaves)
    due, upstream = in_float64(*leaves), [torch.randn_like(each) for each in results]
    torch.testing.assert_close(results, due, check_dtype=False, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(each, leaves, upstream) for each in (results, due)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_gradient_of_a_whole_graph_is_that_of_the_float64_formula():
    leaves = operands(torch.float64)
    mask, upstream = block_mask().as_tuple(), torch.randn(2, 4, QUERIES, 8).double()

    def layer(q, k, v, table):
        def score_mod(score, b, h, i, j, table):
            return (score / 9).tanh() * 9 + table[h, (i - j).abs()]

        return flex_reference.forward(q, k, v, score_mod, mask, 0.25, {}, (table,))[0]

    gradient = trace_abstractly(layer, leaves, "layer", lambda: None, gradients=True).gradient
    found = gradient.run(
        {f"input_{n}": x.detach() for n, x in enumerate(leaves)} | {"grad_output_0": upstream}
    )
    torch.testing.assert_close(found, list(torch.autograd.grad(in_float64(*leaves)[0], leaves, upstream)))


def test_a_compiled_kernel_follows_the_listed_blocks_and_an_uncompiled_one_the_mask():
    q, k, v = torch.randn(3, 1, 1, 16, 8).double()
    counts, columns = torch.tensor([[[1, 1]]]), torch.tensor([[[[0, 1], [1, 0]]]])
    full = torch.tensor([[[0, 1]]]), torch.tensor([[[[0, 1], [0, 1]]]])
    mask = flex.BlockMask.from_kv_blocks(counts, columns, *full, 8, lambda b, h, i, j: (i - j) % 2 == 0)
    i, j = torch.arange(16)[:, None], torch.arange(16)
    even = (i - j) % 2 == 0
    for is_compiled, seen in [(False, even), (True, even & (i // 8 == j // 8) | (i // 8 > j // 8))]:
        given = q, k, v, lambda score, *_: score, mask.as_tuple(), 0.5, {}
        due = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, scale=0.5)
        torch.testing.assert_close(flex_reference.forward(*given, is_compiled=is_compiled)[0], due)


def test_the_results_of_the_triton_templates_are_known_by_their_names():
    def written(parameters):
        source = f"kernel = async_compile.triton('kernel', '''\ndef kernel({parameters}):\n''')"
        return [n for n, role in enumerate(generated.kernels_of(source)["kernel"]) if role.is_written]

    assert written("arg_Q, arg_K, arg_V, arg_LSE, arg_MAX, arg_KV_IDX, in_ptr9, out_ptr0") == [3, 4, 7]
    assert written("arg_Q, arg_LSE, arg_DELTA, arg_DO, arg_DQ, arg_DV, out_ptr0") == [4, 5, 6]
