"""Inductor's kernel for flex_attention. It takes long to compile, so only the nightly checks run this."""

import torch
from test_aten import index_of, spoil_outputs
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from opcheck import capture


def test_the_kernel_and_the_graph_pass_and_fail_once_spoiled(tmp_path, opcheck):
    torch.manual_seed(0)
    slope, doc = torch.rand(2), torch.arange(200) // 70
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (doc[i] == doc[j]), None, None, 200, 200, "cpu")

    def capped_with_alibi(score, b, h, i, j):
        return (score / 5).tanh() * 5 - slope[h] * (i - j)

    @torch.compile
    def layer(q, k, v):
        return flex_attention(q * 2, k, v, capped_with_alibi, mask) @ torch.ones(16, 3)

    operands = [torch.randn(2, 2, 200, 16) for _ in range(3)]
    with capture(tmp_path):
        layer(*operands)
    report = opcheck("--input", tmp_path)
    assert {r["verdict"] for r in report["results"]} == {"pass"} and report["summary"]["work_checked"] == 1
    spoil_outputs(
        index_of(tmp_path), lambda r: r["outputs"][0] if "flex" in r["op"] or "graph" in r["op"] else None
    )
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["fail", "fail"]
