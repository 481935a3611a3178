"""torch_npu's sinks, sparse modes and kernels for inference, against float64 loops over the sequences."""

import itertools
import math
import random

import pytest
import torch
from msprobe_dump import Dump
from torch import rand, randn
from written_cases import Case, assert_all, hold, verdicts

HEADS, WIDTH, SCALE = 4, 16, 0.3
COMPRESSED = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def attend(q, k, v, sees=lambda i, j, ahead: True, bias=0, sink=None):
    """One sequence, as [token, head, width]. Also gives its scores, as [head, query, key]."""
    k, v = (x.double().repeat_interleave(HEADS // x.shape[1], 1) for x in (k, v))
    seen = torch.tensor([[bool(sees(i, j, len(k) - len(q))) for j in range(len(k))] for i in range(len(q))])
    scores = (torch.einsum("ihd,jhd->hij", q.double(), k) * SCALE + bias).masked_fill(~seen, -math.inf)
    if sink is not None:
        scores = torch.cat([scores, sink.double()[:, None, None].expand(-1, len(q), 1)], -1)
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1)[..., : len(k)], v), scores


def from_start(i, j, ahead):
    return j <= i


def from_end(i, j, ahead):
    return j <= i + ahead


def band(before, after):
    return lambda i, j, ahead: -before <= j - i - ahead <= after


def prefix(length):
    return lambda i, j, ahead: j <= i + ahead or j < length


def ends(lengths):
    return list(itertools.accumulate(lengths))


def training_cases(dtype, layout, queries, keys, rules, form, mask=COMPRESSED[:8, :8], sink=None):
    """A forward call and its gradient."""
    inputs = {"query": randn(sum(queries), HEADS, WIDTH), "key": randn(sum(keys), 2, WIDTH)}
    inputs = {n: x.to(dtype) for n, x in (inputs | {"value": randn(sum(keys), 2, WIDTH)}).items()}
    leaves = [x.double().requires_grad_() for x in [*inputs.values(), *([] if sink is None else [sink])]]
    sequences = zip(leaves[0].split(queries), leaves[1].split(keys), leaves[2].split(keys), rules)
    results, scores = zip(*(attend(*each, sink=None if sink is None else leaves[3]) for each in sequences))
    y, g = torch.cat(results), randn(sum(queries), HEADS, WIDTH).to(dtype)
    gradients = torch.autograd.grad(y, leaves, g.double())
    peaks = [each.amax(-1, keepdim=True) for each in scores]
    totals = [(each - peak).exp().sum(-1, keepdim=True) for each, peak in zip(scores, peaks)]
    if layout == "TND":
        form = form | {
            "actual_seq_qlen": ends(queries),
            "actual_seq_kvlen": ends(keys),
            "softmax_layout": "TND",
        }
        statistics = [torch.cat(each, 1).transpose(0, 1) for each in (peaks, totals)]
    else:
        statistics = [torch.stack(each) for each in (peaks, totals)]

    def laid_out(x):
        return (x if layout == "TND" else x.unflatten(0, (len(queries), -1))).detach().to(dtype)

    given = {name: laid_out(x) for name, x in inputs.items()} | {"atten_mask": mask}
    given |= {} if sink is None else {"sink": sink}
    form = form | {"head_num": HEADS, "input_layout": layout}
    statistics = [x.detach().float().repeat_interleave(8, -1) for x in statistics]
    yield Case("npu::npu_fusion_attention", given, [laid_out(y), *statistics], form | {"scale": SCALE})
    outputs = [
        *map(laid_out, gradients[:3]),
        *([] if sink is None else [torch.zeros(0), gradients[3].float()]),
    ]
    given = given | {"dy": laid_out(g), "attention_in": laid_out(y)}
    yield Case("npu::npu_fusion_attention_grad", given, outputs, form | {"scale_value": SCALE})


def test_the_sparse_modes_5_to_8_and_sinks(opcheck, tmp_path, seed):
    dtype = [torch.float32, torch.bfloat16][seed % 2]
    rules = [prefix(4), prefix(5)]
    whole = torch.tensor([[[[not rule(i, j, 2) for j in range(6)] for i in range(4)]] for rule in rules])
    # The lengths and bands of the modes 7 and 8 are the examples of torch_npu's manual.
    forms = [
        ("BSND", [4, 4], [6, 6], rules, {"sparse_mode": 5, "prefix": [4, 5]}, whole),
        ("BSND", [4, 4], [6, 6], rules, {"sparse_mode": 6, "prefix": [4, 5]}),
        ("TND", [5, 4], [7, 6], rules, {"sparse_mode": 6, "prefix": [4, 5]}),
        ("TND", [3, 2], [3, 6], [from_end, lambda i, j, _: j <= i + 2],
         {"sparse_mode": 7, "pre_tockens": 6, "next_tockens": -2}),
        ("TND", [3, 5, 4], [4, 5, 4], [lambda i, j, _: j <= i + 2, from_start, from_start],
         {"sparse_mode": 8, "pre_tockens": 4, "next_tockens": 1}),
    ]  # fmt: skip
    cases = [case for form in forms for case in training_cases(dtype, *form)]
    for layout in ("BSND", "TND"):
        cases += training_cases(
            dtype, layout, [4, 4], [6, 6], [from_end] * 2, {"sparse_mode": 3}, sink=randn(4) + 1
        )
    hold(opcheck, tmp_path, cases)


def paged(sequences, table, size=8):
    cache = torch.full((table.numel(), size, *sequences[0].shape[1:]), torch.nan, dtype=sequences[0].dtype)
    for tokens, pages in zip(sequences, table):
        for part, page in zip(tokens.split(size), pages):
            cache[page, : len(part)] = part
    return cache


def prompt_cases(q, k, v):
    def results(count=(6, 6), keys=(20, 20), **form):
        parts = [attend(q[b, : count[b]], k[b, : keys[b]], v[b, : keys[b]], **form)[0] for b in range(2)]
        return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True).to(q.dtype)

    form = {"num_heads": HEADS, "num_key_value_heads": 2, "scale_value": SCALE}
    flat = {"query": q.flatten(2), "key": k.flatten(2), "value": v.flatten(2)}
    by_head = {"query": q.transpose(1, 2), "key": k.transpose(1, 2), "value": v.transpose(1, 2)}
    op = "npu::npu_prompt_flash_attention"
    yield Case(op, flat, [results().flatten(2)], form)
    hidden = (rand(8, 32) < 0.3) & (torch.arange(32) > 0)
    y = results(sees=lambda i, j, _: j <= i and not hidden[i, j])
    yield Case(op, flat | {"atten_mask": hidden}, [y.flatten(2)], form)
    bias = randn(1, HEADS, 6, 32).to(q.dtype)
    y = results(sees=from_start, bias=bias[0, ..., :20].double())
    more = {"input_layout": "BNSD_BSND", "sparse_mode": 12}
    yield Case(op, by_head | {"atten_mask": COMPRESSED, "pse_shift": bias}, [y], form | more)
    y = results(keys=(9, 20), sees=band(3, -1))
    more = {"input_layout": "BNSD", "sparse_mode": 4, "pre_tokens": 3, "next_tokens": -1}
    more["actual_seq_lengths_kv"] = [9, 20, 0]
    yield Case(op, by_head | {"atten_mask": COMPRESSED}, [y.transpose(1, 2)], form | more)

    hidden = (rand(2, 20) < 0.5) & (torch.arange(20) > 0)
    codes, scales = (
        [(x * 20).round().to(torch.int8) for x in (k, v)],
        ((rand(2, 2 * WIDTH) + 1) / 32).to(q.dtype),
    )
    used = [(x * s.view(2, WIDTH)) for x, s in zip(codes, scales)]
    y = [attend(q[b, :1], used[0][b], used[1][b], lambda i, j, _, b=b: not hidden[b, j])[0] for b in range(2)]
    inputs = {"query": flat["query"][:, :1], "key": codes[0].flatten(2), "value": codes[1].flatten(2)}
    inputs |= {"atten_mask": hidden, "antiquant_scale": scales}
    yield Case("npu::npu_incre_flash_attention", inputs, [torch.stack(y).flatten(2).to(q.dtype)], form)


def fused_cases(dtype):
    queries, keys, table = [5, 1, 3], [12, 17, 3], torch.randperm(9).view(3, 3).int()
    q = [randn(n, HEADS, WIDTH + 8).to(dtype) for n in queries]
    k, v = ([randn(n, 2, width).to(dtype) for n in keys] for width in (WIDTH + 8, WIDTH))
    sink = randn(HEADS).to(dtype)

    def results(**form):
        parts, scores = zip(*(attend(*each, **form) for each in zip(q, k, v)))
        rows = torch.cat([each.logsumexp(-1, keepdim=True) for each in scores], 1)
        return torch.cat(parts).to(dtype), rows.transpose(0, 1).float()

    inputs = {"query": torch.cat(q), "key": torch.cat(k), "value": torch.cat(v), "atten_mask": COMPRESSED}
    form = {
        "num_heads": HEADS,
        "num_key_value_heads": 2,
        "scale": SCALE,
        "input_layout": "TND",
        "sparse_mode": 3,
    }
    form |= {"actual_seq_lengths": ends(queries), "actual_seq_lengths_kv": ends(keys), "antiquant_mode": 0}
    op, (y, rows) = "npu::npu_fused_infer_attention_score", results(sees=from_end)
    yield Case(op, inputs, [y, rows], form | {"softmax_lse_flag": True})

    cache = paged(k, table).transpose(1, 2)
    latent = {"query": inputs["query"][..., :WIDTH], "query_rope": inputs["query"][..., WIDTH:]}
    latent |= {"key": cache[..., :WIDTH], "key_rope": cache[..., WIDTH:], "value": paged(v, table).flatten(2)}
    latent |= {"block_table": table, "workspace": torch.zeros(8, dtype=torch.uint8), "out.0": y}
    more = {"actual_seq_lengths_kv": keys, "block_size": 8, "input_layout": "TND_NTD"}
    yield Case(f"{op}.out", inputs | latent, [y.transpose(0, 1)], form | more)

    form = {"num_query_heads": HEADS, "num_key_value_heads": 2, "softmax_scale": SCALE, "input_layout": "TND"}
    form |= {"actual_seq_qlen": ends(queries), "actual_seq_kvlen": ends(keys)}
    form |= {"sparse_mode": 4, "pre_tokens": 4, "next_tokens": 0}
    yield Case(f"{op}_v2", inputs | {"learnable_sink": sink}, [results(sees=band(4, 0), sink=sink)[0]], form)


def batch(dtype):
    return randn(2, 6, HEADS, WIDTH).to(dtype), *randn(2, 2, 20, 2, WIDTH).to(dtype)


def test_the_kernels_for_inference(opcheck, tmp_path, seed):
    dtype = [torch.float16, torch.bfloat16][seed % 2]
    hold(opcheck, tmp_path, [*prompt_cases(*batch(dtype)), *fused_cases(dtype)])


def test_a_placeholder_is_ignored_and_an_unknown_operand_is_not(opcheck, tmp_path):
    plain, latent, _ = fused_cases(torch.bfloat16)
    plain.attributes["softmax_lse_flag"] = False
    plain.outputs[1] = torch.full([1], torch.nan)
    latent.inputs["quant_scale2"] = torch.ones(1)
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, [plain, latent])] == ["pass", "skip"]


def test_only_the_mode_for_high_performance_may_keep_its_scores_in_fp16(opcheck, tmp_path):
    q, k, v = (randn(3, 1, HEADS, 64, 64) * torch.tensor([4, 1, 1]).view(3, 1, 1, 1, 1)).half()
    y = ((q.float() @ k.float().mT).half() * SCALE).float().softmax(-1).half().float() @ v.float()
    form = {"num_heads": HEADS, "scale": SCALE, "input_layout": "BNSD"}
    inputs, op = {"query": q, "key": k, "value": v}, "npu::npu_fused_infer_attention_score"
    cases = [Case(op, inputs, [y.half()], form | {"inner_precise": mode}) for mode in (1, 0)]
    fast, precise = verdicts(opcheck, tmp_path, cases)
    assert_all("pass", [fast])
    assert precise["verdict"] in ("warn", "fail")


def test_the_prompt_kernel_in_an_msprobe_dump(opcheck, tmp_path):
    dump, case = Dump(tmp_path), list(prompt_cases(*batch(torch.bfloat16)))[1]
    *operands, mask = case.inputs.values()
    for y in (case.outputs[0], case.outputs[0].roll(1, 1)):
        dump.add("NPU.npu_prompt_flash_attention", operands, case.attributes | {"atten_mask": mask}, y)
    dump.save()
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass", "fail"]
