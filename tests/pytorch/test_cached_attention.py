"""Attention for serving, against a float64 loop over the sequences, and ONNX Runtime's nodes."""

import random

import numpy as np
import pytest
import torch
from onnx import helper
from test_aten import index_of, spoil_outputs
from torch import rand, randn
from written_cases import Case, assert_all, hold, verdicts

from opcheck import capture_onnx

QUERIES, KEYS, HEADS, WIDTH, PAGE = [5, 1, 0, 9], [40, 17, 3, 9], 4, 16, 8


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def attend(
    q, k, v, is_causal=False, window_left=-1, window_right=-1, softcap=0, alibi_slopes=None, sinks=None
):
    """One sequence, as [token, head, width]. Also gives the logsumexp."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) / q.shape[-1] ** 0.5
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    behind = torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.double()[:, None, None] * behind.abs()
    right = 0 if is_causal else window_right
    scores = scores.masked_fill(
        (behind > window_left) & (window_left >= 0) | (-behind > right) & (right >= 0), -torch.inf
    )
    sunk = (
        scores
        if sinks is None
        else torch.cat([scores, sinks.double()[:, None, None].expand(-1, len(q), 1)], -1)
    )
    return torch.einsum("hij,jhd->ihd", sunk.softmax(-1)[..., : len(k)], v), scores.logsumexp(-1).float()


def starts(lengths):
    return torch.tensor([0, *lengths]).cumsum(0).int()


def paged(sequences, table):
    """What no sequence uses is NaN."""
    cache = torch.full((table.numel(), PAGE, *sequences[0].shape[1:]), torch.nan, dtype=sequences[0].dtype)
    for tokens, pages in zip(sequences, table):
        for part, page in zip(tokens.split(PAGE), pages):
            cache[page, : len(part)] = part
    return cache


def serving_case(dtype, tensors, form, stated=None, quantized=False):
    q, k, v = (
        [randn(n, h, d).to(dtype) for n in lengths]
        for lengths, h, d in [(QUERIES, HEADS, WIDTH), (KEYS, 2, WIDTH), (KEYS, 2, 24)]
    )
    table, scales = torch.randperm(20).view(4, 5).int(), {}
    used = k, v
    if quantized:
        k, v = ([x.to(torch.float8_e4m3fn) for x in each] for each in (k, v))
        scales = {"key_scale": rand(2) + 0.5, "value_scale": rand(2) + 0.5}
        used = [
            [(x.float() * s[:, None]).to(dtype) for x in each] for each, s in zip((k, v), scales.values())
        ]
    y = torch.cat([attend(*sequence, **tensors, **form)[0] for sequence in zip(q, *used)])
    inputs = {"query": torch.cat(q), "key": paged(k, table), "value": paged(v, table), "block_table": table}
    inputs |= {"cu_seqlens_q": starts(QUERIES), "key_lengths": torch.tensor(KEYS)}
    return Case("cached_attention", inputs | tensors | scales, [y.to(dtype)], form | (stated or {}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_feature_alone_and_all_together(opcheck, tmp_path, dtype):
    tensors = [{"alibi_slopes": rand(HEADS) / 4}, {"sinks": randn(HEADS) + 2}]
    forms = [{}, {"is_causal": True}, {"window_left": 6, "window_right": 2}, {"softcap": 1.5}]
    cases = [serving_case(dtype, {}, form) for form in forms] + [
        serving_case(dtype, each, {}) for each in tensors
    ]
    everything = {"is_causal": True, "window_left": 11, "softcap": 3}
    hold(
        opcheck, tmp_path, [*cases, serving_case(dtype, tensors[0] | tensors[1], everything, quantized=True)]
    )


def test_a_window_that_is_one_off_or_a_lost_cap_or_sink_fails(opcheck, tmp_path):
    slips = [({"window_left": 6}, {"window_left": 7}), ({}, {"softcap": 5}), ({}, {"sinks": 1.0})]
    assert_all(
        "fail", verdicts(opcheck, tmp_path, [serving_case(torch.bfloat16, {}, *slip) for slip in slips])
    )


def test_a_quantized_cache_may_be_rounded_or_not_but_its_scales_must_be_right(opcheck, tmp_path):
    q = (2 * randn(2, 2, 64)).bfloat16()
    k, v = ((30 * randn(300, 2, 64)).to(torch.float8_e4m3fn) for _ in range(2))

    def case(key_scale, value_scale, dtype):
        y = attend(q, (k.float() * key_scale).to(dtype), (v.float() * value_scale).to(dtype))[0]
        inputs = {"query": q[None], "key": k[None], "value": v[None]}
        return Case(
            "cached_attention", inputs, [y[None].bfloat16()], {"key_scale": 0.033, "value_scale": 0.034}
        )

    cases = [case(0.033, 0.034, torch.float32), case(0.033, 0.034, torch.bfloat16)]
    cases += [case(0.033, 0.033, torch.bfloat16), case(0.034, 0.034, torch.float32)]
    form = {"num_heads": 2, "scale": 0.125, "input_layout": "BSND"}
    scales = {"antiquant_scale": torch.tensor([0.033, 0.034])}
    cases += [Case("npu_infer_attention", each.inputs | scales, each.outputs, form) for each in cases]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["pass", "pass", "fail", "fail"] * 2


def token_scaled_cases(dtype, by_head, shift=0):
    """Every form of one call. With a `shift`, the kernel takes each value's scale from another token."""
    lengths, table = [24, 13], torch.randperm(6).view(2, 3).int()
    q, (k, v) = randn(2, 1, HEADS, WIDTH).to(dtype), torch.randint(-127, 128, (2, 2, 24, 2, WIDTH)).char()
    scales = (rand(2, 2, 24, 2 if by_head else 1) + 0.2) / 64
    used = k.double() * scales[0, ..., None], v.double() * scales[1, ..., None].roll(shift, 1)
    y = torch.stack([attend(q[i], used[0][i, :n], used[1][i, :n])[0] for i, n in enumerate(lengths)]).to(
        dtype
    )

    def in_pages(x):
        return x.unflatten(1, (3, PAGE)).flatten(0, 1)[table.flatten().argsort()]

    def packed(x):
        return torch.cat([each[:n] for each, n in zip(x, lengths)])

    def heads_first(x):
        return x.transpose(1, 2) if x.dim() > 2 else x

    scales = scales.squeeze(-1)
    cache = {"key": k, "value": v, "key_token_scale": scales[0], "value_token_scale": scales[1]}
    given, pages = {"query": q, "key_lengths": torch.tensor(lengths)}, {"block_table": table}
    op = "cached_attention"
    yield Case(op, given | cache, [y])
    yield Case(op, given | pages | {name: in_pages(x) for name, x in cache.items()}, [y])
    inputs = {name: heads_first(x) for name, x in (given | cache).items()}
    yield Case(op, inputs, [heads_first(y)], {"input_layout": "bnsd"})
    inputs = {"query": q[:, 0], "cu_seqlens_q": starts([1, 1]), "cu_seqlens_k": starts(lengths)}
    yield Case(op, inputs | {name: packed(x) for name, x in cache.items()}, [y[:, 0]])

    op, y = "npu::npu_fused_infer_attention_score", y.flatten(2)
    whole = {"query": q.flatten(2), "key": k.flatten(2), "value": v.flatten(2)}
    in_cache = whole | pages | {name: in_pages(whole[name]) for name in ("key", "value")}
    form = {"num_heads": HEADS, "num_key_value_heads": 2, "scale": 0.25, "actual_seq_lengths_kv": lengths}
    for inputs, mode, arrange in [
        (whole, 1 + 2 * by_head, lambda x: heads_first(x)[None]),
        (in_cache, 1 + 2 * by_head, heads_first),
        (in_cache, 4 + by_head, lambda x: heads_first(in_pages(x))),
    ]:
        own = {"key_antiquant_scale": arrange(scales[0]), "value_antiquant_scale": arrange(scales[1])}
        yield Case(op, inputs | own, [y], form | {"key_antiquant_mode": mode, "value_antiquant_mode": mode})
    if not by_head:
        yield Case(op, whole | {"antiquant_scale": scales}, [y], form | {"antiquant_mode": 1})
    form = {"num_query_heads": HEADS, "num_key_value_heads": 2, "softmax_scale": 0.25}
    form |= {"actual_seq_kvlen": lengths, "key_quant_mode": mode, "value_quant_mode": mode}
    own = dict(zip(["dequant_scale_key", "dequant_scale_value"], own.values()))
    yield Case(f"{op}_v2", in_cache | own, [y], form)


def test_a_cache_with_a_scale_for_each_token(opcheck, tmp_path, seed):
    dtype = [torch.float16, torch.bfloat16][seed % 2]
    hold(opcheck, tmp_path, [*token_scaled_cases(dtype, False), *token_scaled_cases(dtype, True)])
    assert_all("fail", verdicts(opcheck, tmp_path / "shifted", list(token_scaled_cases(dtype, seed % 2, 1))))


def test_a_kernel_may_fold_the_scales_of_tokens_into_its_16_bit_weights(opcheck, tmp_path, seed):
    dtype = [torch.float16, torch.bfloat16][seed % 2]
    q, (k, v) = randn(1, 2, 4, 64).to(dtype), torch.randint(-127, 128, (2, 1, 2, 300, 64)).char()
    scales = (rand(2, 1, 2, 300) + 0.5) / 64
    scores = q.float() @ k.float().mT / 8 * scales[0, :, :, None]
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    y = (weights * scales[1, :, :, None]).to(dtype).float() @ v.float() / weights.sum(-1, keepdim=True)
    inputs = {"query": q, "key": k, "value": v, "key_token_scale": scales[0], "value_token_scale": scales[1]}
    cases = [Case("cached_attention", inputs, [x.to(dtype)], {"input_layout": "bnsd"}) for x in (y, 1.03 * y)]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["pass", "fail"]


def test_arguments_that_do_not_fit_are_named_and_never_pass(opcheck, tmp_path):
    sound = serving_case(torch.float32, {}, {}, quantized=True)
    changes = [
        ("cu_seqlens_q", starts(QUERIES).clamp(min=5), "skip"),
        ("cu_seqlens_q", 2 * starts(QUERIES), "error"),
        ("block_table", sound.inputs["block_table"] * 0 - 1, "error"),
        ("key_scale", rand(20, PAGE, 2), "skip"),
        ("key_token_scale", rand(20, PAGE, 2), "skip"),
        ("sinks", rand(3), "error"),
        ("query_lengths", torch.zeros(4).int(), "skip"),
    ]
    cases = [Case(sound.op, sound.inputs | {name: x}, sound.outputs) for name, x, _ in changes]
    for result, (name, _, verdict) in zip(verdicts(opcheck, tmp_path, cases), changes):
        assert result["verdict"] == verdict
        assert ("has a query" if name == "query_lengths" else f"'{name}' ") in result["message"].partition(
            ". Check"
        )[0]


def test_the_forms_of_flash_attention_and_torch_npu(opcheck, tmp_path):
    q, k, v = randn(2, 6, HEADS, WIDTH).half(), randn(2, 20, 2, WIDTH).half(), randn(2, 20, 2, WIDTH).half()
    y, rows = map(torch.stack, zip(*(attend(*each, True, 7, softcap=9) for each in zip(q, k, v))))
    form = {
        "dropout_p": 0.0,
        "softmax_scale": 0.25,
        "causal": True,
        "window_size_left": 7,
        "window_size_right": -1,
        "softcap": 9.0,
        "return_softmax": False,
    }
    packed = {
        "q": q.flatten(0, 1),
        "k": k.flatten(0, 1),
        "v": v.flatten(0, 1),
        "cu_seqlens_q": starts([6, 6]),
        "cu_seqlens_k": starts([20, 20]),
    }
    cases = [
        Case("flash_attn::_flash_attn_forward", {"q": q, "k": k, "v": v}, [y.half(), rows], form),
        Case(
            "flash_attn::_flash_attn_varlen_forward",
            packed,
            [y.flatten(0, 1).half(), torch.cat([*rows], 1)],
            form | {"max_seqlen_q": 6},
        ),
    ]
    y = torch.stack([attend(q[i, :1], k[i, :n], v[i, :n])[0] for i, n in enumerate([13, 20])]).half()
    form = {"actual_seq_lengths": [13, 20], "num_heads": HEADS, "num_key_value_heads": 2, "scale_value": 0.25}
    for layout, arrange in {"BSH": lambda x: x.flatten(2), "BNSD": lambda x: x.transpose(1, 2)}.items():
        inputs = {"query": arrange(q[:, :1]), "key": arrange(k), "value": arrange(v)}
        cases.append(
            Case("npu::npu_incre_flash_attention", inputs, [arrange(y)], form | {"input_layout": layout})
        )
    hold(opcheck, tmp_path, cases)


def runtime_nodes():
    def data(*shape):
        return randn(shape).numpy()

    def counts(*values):
        return np.array(values, np.int32)

    mask = counts([1] * 7, [1] * 4 + [0] * 3)
    q, k, v = data(2, 7, 64), data(2, 7, 64), data(2, 7, 64)
    yield "Attention", [q, data(64, 192) / 8, data(192), mask], 1, {}
    yield "Attention", [q, data(64, 160) / 8, data(160), counts(7, 3)], 1, {"qkv_hidden_sizes": [64, 64, 32]}
    yield "MultiHeadAttention", [q, k, v, data(192), mask, data(1, 4, 7, 7)], 1, {"scale": 0.2}
    yield (
        "MultiHeadAttention",
        [q, k, v, None, None, None, data(2, 4, 5, 16), data(2, 4, 5, 16)],
        3,
        {"unidirectional": 1},
    )
    angles, past = data(32, 8), [data(2, 2, 12, 16), data(2, 2, 12, 16)]
    tables, grouped = [np.cos(angles), np.sin(angles)], {"kv_num_heads": 2}
    prompt = [None, None, counts(6, 6), counts(7)]
    yield (
        "GroupQueryAttention",
        [q, k[..., :32], v[..., :32], *prompt],
        3,
        grouped | {"local_window_size": 3, "softcap": 2.0},
    )
    yield (
        "GroupQueryAttention",
        [data(2, 7, 128), None, None, *prompt, *tables],
        3,
        grouped | {"do_rotary": 1, "smooth_softmax": 1},
    )
    decoding = [
        q[:, :1],
        k[:, :1, :32],
        v[:, :1, :32],
        *past,
        counts(5, 12),
        counts(13),
        *tables,
        None,
        None,
        data(4),
    ]
    yield "GroupQueryAttention", decoding, 3, grouped | {"do_rotary": 1, "rotary_interleaved": 1}
    codes, scales = np.random.default_rng(0).integers(0, 256, (24, 2, 16), np.uint8), data(48)
    yield (
        "MatMulNBits",
        [q, codes, scales, codes[:, 0, 0], None, data(24)],
        1,
        {"K": 64, "N": 24, "block_size": 32},
    )
    yield "MatMulNBits", [q[..., :32], codes, scales], 1, {"K": 32, "N": 24, "block_size": 16, "bits": 8}


def test_onnx_runtimes_kernels_pass_and_fail_once_spoiled(opcheck, tmp_path):
    for number, (kind, given, outputs, attributes) in enumerate(runtime_nodes()):
        names, results = (
            ["" if x is None else f"x{i}" for i, x in enumerate(given)],
            [f"y{i}" for i in range(outputs)],
        )
        feeds = {name: np.ascontiguousarray(x) for name, x in zip(names, given) if name}
        heads = {} if kind == "MatMulNBits" else {"num_heads": 4}
        node = helper.make_node(kind, names, results, domain="com.microsoft", **heads, **attributes)
        declared = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "g", declared, [helper.make_empty_tensor_value_info(n) for n in results]
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        capture_onnx(
            tmp_path / str(number), helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds
        )
    assert_all("pass", opcheck("--input", tmp_path)["results"])
    for folder in tmp_path.iterdir():
        spoil_outputs(index_of(folder), lambda record: record["outputs"][0])
    assert_all("fail", opcheck("--input", tmp_path)["results"])
