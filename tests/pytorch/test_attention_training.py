"""The gradients of attention with all its options, and attention with dropout, against float64."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from test_cached_attention import HEADS, KEYS, QUERIES, WIDTH, attend, starts
from torch import rand, randn
from written_cases import Case, assert_all, hold, spoiled, verdicts

from opcheck import capture


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def packed(q, k, v, **form):
    sequences = zip(q.split(QUERIES), k.split(KEYS), v.split(KEYS))
    results, rows = zip(*(attend(*each, **form) for each in sequences))
    return torch.cat(results), torch.cat(rows, 1)


def batched(q, k, v, **form):
    return tuple(map(torch.stack, zip(*(attend(*each, **form) for each in zip(q, k, v)))))


def operands(dtype, is_packed):
    lengths = ([sum(QUERIES)], [sum(KEYS)]) if is_packed else ([2, 7], [2, 19])
    shapes = [(*lengths[0], HEADS, WIDTH), (*lengths[1], 2, WIDTH), (*lengths[1], 2, 24)]
    return dict(zip(("query", "key", "value"), (randn(shape).to(dtype) for shape in shapes)))


def gradient_case(dtype, is_packed, tensors, form, stated=None):
    inputs = operands(dtype, is_packed) | tensors
    leaves = {name: x.double().requires_grad_(name != "alibi_slopes") for name, x in inputs.items()}
    q, k, v, *rest = leaves.values()
    y, _ = (packed if is_packed else batched)(q, k, v, **dict(zip(tensors, rest)), **form)
    g = randn(y.shape).to(dtype)
    y.backward(g.double())
    gradients = [x.grad.to(inputs[name].dtype) for name, x in leaves.items() if x.requires_grad]
    lengths = {"cu_seqlens_q": starts(QUERIES), "cu_seqlens_k": starts(KEYS)} if is_packed else {}
    given = inputs | lengths | {"grad_output": g}
    return Case("cached_attention", given, gradients, form | (stated or {}), {"direction": "backward"})


def test_the_gradients_of_each_feature_alone_and_of_all_together(opcheck, tmp_path, seed):
    dtype = [torch.float32, torch.bfloat16, torch.float16][seed % 3]
    tensors = [{"alibi_slopes": rand(HEADS) / 4}, {"sinks": randn(HEADS) + 2}]
    forms = [{}, {"is_causal": True}, {"window_left": 6, "window_right": 2}, {"softcap": 1.5}]
    choices = [({}, form) for form in forms] + [(each, {}) for each in tensors]
    choices.append((tensors[0] | tensors[1], {"is_causal": True, "window_left": 11, "softcap": 3}))
    hold(opcheck, tmp_path, [gradient_case(dtype, p, *each) for each in choices for p in (False, True)])


def test_packed_sequences_that_are_long_enough_for_the_fused_screens(opcheck, tmp_path):
    lengths = [150, 3, 90, 200]
    leaves = [randn(sum(lengths), heads, WIDTH).bfloat16().double().requires_grad_() for heads in (4, 2, 2)]
    parts = [attend(*each, is_causal=True) for each in zip(*(x.split(lengths) for x in leaves))]
    y, rows = torch.cat([each[0] for each in parts]), torch.cat([each[1] for each in parts], 1).detach()
    g = randn(y.shape).bfloat16()
    gradients = [x.bfloat16() for x in torch.autograd.grad(y, leaves, g.double())]
    inputs = {name: x.detach().bfloat16() for name, x in zip(("query", "key", "value"), leaves)}
    inputs |= {"cu_seqlens_q": starts(lengths), "cu_seqlens_k": starts(lengths)}
    form, backward = {"is_causal": True}, {"direction": "backward"}
    forward = Case("cached_attention", inputs, [y.detach().bfloat16(), rows], form)
    hold(
        opcheck, tmp_path, [forward, Case(forward.op, inputs | {"grad_output": g}, gradients, form, backward)]
    )


def test_a_gradient_with_a_wrong_window_or_cap_fails(opcheck, tmp_path):
    slips = [({"window_left": 6}, {"window_left": 7}), ({"softcap": 3}, {"softcap": 4})]
    cases = [gradient_case(torch.bfloat16, True, {}, *slip) for slip in slips]
    assert_all("fail", verdicts(opcheck, tmp_path, cases))


FORM = (
    "float dropout_p, float softmax_scale, bool causal, SymInt window_size_left, SymInt window_size_right, "
    "float softcap, Tensor? alibi_slopes"
)
LENGTHS = "Tensor cu_seqlens_q, Tensor cu_seqlens_k, SymInt max_seqlen_q, SymInt max_seqlen_k"
SAVED = "Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, Tensor softmax_lse"
WRITTEN = "Tensor(a!)? dq, Tensor(b!)? dk, Tensor(c!)? dv"


@pytest.fixture
def flash_attn():
    """FlashAttention's operators for packed sequences with their own schemas."""

    def form_of(p, scale, causal, left, right, softcap, slopes):
        return {"is_causal": causal, "window_left": left, "softcap": softcap, "alibi_slopes": slopes}

    def forward(q, k, v, *rest):
        form = form_of(*rest[4:11])
        y, rows = packed(q, k, v, **form)
        if form["alibi_slopes"] is not None:  # Its causal kernel adds the slope times the key's place
            places = torch.cat([torch.arange(keys - count, keys) for count, keys in zip(QUERIES, KEYS)])
            rows = rows + form["alibi_slopes"][:, None] * places
        return y.to(q.dtype), rows, torch.empty(0), torch.zeros(2, dtype=torch.int64)

    def gradients_of(g, form, *given):
        leaves = [x.double().requires_grad_() for x in given]
        return torch.autograd.grad(packed(*leaves, **form)[0], leaves, g.double())

    def backward(g, q, k, v, y, rows, *rest):
        form = form_of(*rest[7:14])
        # Autograd is off inside a kernel, but not in another thread.
        with ThreadPoolExecutor(1) as pool:
            for target, gradient in zip(rest[:3], pool.submit(gradients_of, g, form, q, k, v).result()):
                target.copy_(gradient)
        return torch.full([HEADS, 128], torch.nan)

    library = torch.library.Library("flash_attn", "FRAGMENT")
    library.define(
        f"_flash_attn_varlen_forward(Tensor q, Tensor k, Tensor v, {LENGTHS}, {FORM}, "
        "bool return_softmax=False, Tensor? block_table=None, Tensor? leftpad_k=None, "
        "Tensor? seqused_k=None, bool zero_tensors=False) -> (Tensor, Tensor, Tensor, Tensor)"
    )
    library.define(
        f"_flash_attn_varlen_backward({SAVED}, {WRITTEN}, {LENGTHS}, {FORM}, bool deterministic, "
        "Tensor? rng_state=None, bool zero_tensors=False) -> Tensor"
    )
    library.impl("_flash_attn_varlen_forward", forward, "CPU")
    library.impl("_flash_attn_varlen_backward", backward, "CPU")
    yield torch.ops.flash_attn
    library._destroy()


def test_a_capture_has_the_gradients_that_flash_attention_writes(opcheck, tmp_path, flash_attn):
    q, k, v = operands(torch.float32, True).values()
    lengths, g = (starts(QUERIES), starts(KEYS), 9, 40), randn(len(q), HEADS, 24)
    with capture(tmp_path, ops="_flash_attn*"):
        for form in [(0.0, 0.25, True, 5, -1, 4.0, None), (0.0, 0.25, True, -1, -1, 0.0, rand(HEADS))]:
            y, rows, _, state = flash_attn._flash_attn_varlen_forward(q, k, v, *lengths, *form)
            for upstream in (g, g + 1):
                gradients = [torch.empty_like(x) for x in (q, k, v)]
                saved = upstream, q, k, v, y if upstream is g else y * 1.1, rows
                flash_attn._flash_attn_varlen_backward(*saved, *gradients, *lengths, *form, False, state)
    # Beside ALiBi, the saved result is not read.
    due = ["pass", "pass", "fail", "pass", "pass", "pass"]
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == due


def test_flash_attention_3_and_tokens_outside_every_sequence(opcheck, tmp_path):
    q, k, v = operands(torch.float16, False).values()
    y, rows = batched(q, k[:, :11], v[:, :11], is_causal=True)
    inputs = {"q": q, "k": k, "v": v, "seqused_k": torch.tensor([11, 11])}
    form = {"causal": True, "window_size_left": -1, "num_splits": 1, "pack_gqa": None, "sm_margin": 0}
    cases = [Case("flash_attn_3::_flash_attn_forward", inputs, [y.half(), rows], form)]
    y, rows = packed(*(q_k_v := operands(torch.float16, True)).values())
    padded = torch.cat([y, randn(3, HEADS, 24)]).half()
    inputs = dict(zip("qkv", (torch.cat([x, x[:3]]) for x in q_k_v.values())))
    inputs |= {"cu_seqlens_q": starts(QUERIES), "cu_seqlens_k": starts(KEYS)}
    assert_all("pass", verdicts(opcheck, tmp_path / "padded", [Case(cases[0].op, inputs, [padded])]))
    inputs = dict(zip("qkv", q_k_v.values())) | {
        "cu_seqlens_q": starts(QUERIES),
        "cu_seqlens_k": starts(KEYS),
    }
    y, rows = packed(*q_k_v.values())
    shifted = {name: torch.cat([randn(2, *inputs[name].shape[1:]).half(), inputs[name]]) for name in "kv"}
    shifted |= {"cu_seqlens_k": starts([KEYS[0] + 2, *KEYS[1:]]), "leftpad_k": torch.tensor([2, 0, 0, 0])}
    cases.append(Case("flash_attn::_flash_attn_varlen_forward", inputs | shifted, [y.half(), rows]))
    hold(opcheck, tmp_path, cases)


def with_dropout(dtype, rate=0.1, sharpness=1, slip="", shape=(2, 4, 256, 32)):
    """A forward and a backward call of efficient attention, rounded as a fused kernel rounds."""
    q, k, v, g = (
        x.to(dtype).float() for x in (randn(shape) * sharpness, randn(shape), randn(shape), randn(shape))
    )
    bias = torch.zeros(shape[0], 1, 1, shape[2])
    bias[0, ..., -shape[2] // 4 :] = torch.finfo(dtype).min
    scale = shape[-1] ** -0.5
    scores = q @ k.mT * scale + bias
    p = scores.softmax(-1)

    def draw(rate):
        return (rand(p.shape) >= rate) / (1 if slip == "unscaled" else 1 - rate)

    def rounded(x):
        return x.to(dtype).float()

    mask = draw({"no dropout": 0, "another rate": 3 * rate}.get(slip, rate))
    y = rounded(rounded(p * mask) @ v)
    mask = draw(rate) if slip == "another mask" else mask
    slopes = rounded(p * (g @ v.mT * mask - (g * y).sum(-1, keepdim=True)))
    gradients = [slopes @ k * (1 if slip == "query unscaled" else scale), slopes.mT @ q * scale]
    gradients.append(rounded(p * mask).mT @ g)
    inputs = {n: x.to(dtype) for n, x in {"query": q, "key": k, "value": v, "attn_bias": bias}.items()}
    saved = {"out": y.to(dtype), "logsumexp": scores.logsumexp(-1)}
    name, form = "aten::_scaled_dot_product_efficient_attention", {"dropout_p": rate}
    return [
        Case(name, inputs, list(saved.values()), form),
        Case(
            f"{name}_backward",
            inputs | saved | {"grad_out_": g.to(dtype)},
            [x.to(dtype) for x in gradients],
            form,
        ),
    ]


def test_sound_dropout_is_unchecked_and_says_what_was_checked(opcheck, tmp_path):
    cases = [*with_dropout(torch.bfloat16), *with_dropout(torch.float32, 0.5, shape=(1, 2, 9, 8))]
    cases += with_dropout(torch.float16, 0.02, sharpness=10, shape=(2, 2, 64, 32))
    results = verdicts(opcheck, tmp_path, cases)
    assert_all("skip", results)
    assert all(r["unchecked"] and "holds for any mask" in r["message"] for r in results)


def test_what_no_mask_of_dropout_explains_fails(opcheck, tmp_path):
    slips = {"unscaled": 0, "no dropout": 0, "another rate": 0, "another mask": 1, "query unscaled": 1}
    cases = [with_dropout(torch.bfloat16, slip=slip, shape=(8, 8, 64, 32))[n] for slip, n in slips.items()]
    forward, backward = with_dropout(torch.bfloat16, shape=(1, 2, 32, 16))
    cases.append(spoiled(forward, 1))
    for case, number in [(forward, 0), (backward, 0), (backward, 1), (backward, 2)]:
        for wrong in (torch.nan, 100):
            outputs = [x.clone() for x in case.outputs]
            outputs[number][0, 1, 5, 3] = wrong
            cases.append(Case(case.op, case.inputs, outputs, case.attributes))
    results = verdicts(opcheck, tmp_path, cases)
    assert_all("fail", results)
    hints = ["divided by 1 - p", "Check the rate", "Check the rate", "same mask, and", "same mask and scale"]
    assert all(hint in result["message"] for hint, result in zip(hints, results))


def test_rows_that_look_at_few_keys_hide_no_missing_division(opcheck, tmp_path):
    cases = [with_dropout(torch.bfloat16, 0.1, 1.3, slip, (4, 4, 128, 16))[0] for slip in ("", "unscaled")]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["skip", "fail"]


def test_dropout_in_the_layouts_of_flash_attention_and_torch_npu(opcheck, tmp_path):
    forward, backward = with_dropout(torch.bfloat16, shape=(1, 2, 32, 16))
    for case in (forward, backward):
        case.inputs = {n: x[:, :, :24] if n in ("key", "value") else x for n, x in case.inputs.items()}
    q, k, v, y, g = (
        backward.inputs[n].transpose(1, 2) for n in ("query", "key", "value", "out", "grad_out_")
    )
    rows = backward.inputs["logsumexp"]
    dq, dk, dv = (x.transpose(1, 2)[:, :n] for x, n in zip(backward.outputs, (32, 24, 24)))
    lengths = {"cu_seqlens_q": starts([32]), "cu_seqlens_k": starts([24])}
    flash = {"q": q[0], "k": k[0], "v": v[0], **lengths}
    saved = {"dout": g[0], "out": y[0], "softmax_lse": rows[0], "dq": dq[0], "dk": dk[0], "dv": dv[0]}
    npu = {"query": q, "key": k, "value": v}
    form = {"head_num": 2, "input_layout": "BSND", "keep_prob": 0.9}
    cases = [
        Case("flash_attn::_flash_attn_varlen_forward", flash, [y[0], rows[0]], {"dropout_p": 0.1}),
        Case(
            "flash_attn::_flash_attn_varlen_backward",
            flash | saved,
            [dq[0], dk[0], dv[0]],
            {"dropout_p": 0.1},
        ),
        Case("npu::npu_fusion_attention", npu, [y], form | {"scale": 0.25}),
        Case(
            "npu::npu_fusion_attention_grad",
            npu | {"dy": g, "attention_in": y},
            [dq, dk, dv],
            form | {"scale_value": 0.25},
        ),
    ]
    results = verdicts(opcheck, tmp_path / "sound", cases)
    assert all(r["verdict"] == "skip" and "holds for any mask" in r["message"] for r in results), results
    for case in cases:
        case.outputs[0] = case.outputs[0] * 4
    assert_all("fail", verdicts(opcheck, tmp_path / "faulty", cases))
