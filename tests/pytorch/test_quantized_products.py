"""Scaled and weight-only products, against float64 products of weights that are packed here."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from test_aten import index_of, spoil_outputs
from test_experts import checked_calls, grouped
from torch import rand, randint, randn
from written_cases import Case, assert_all, hold, narrow, verdicts, wide

from opcheck import capture

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded(seed):
    torch.manual_seed(seed)
    random.seed(seed)


def spread(scales, rows, columns, shape):
    return scales.double().repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: shape[0], : shape[1]]


def swizzled(scales):
    """By the offsets in cuBLAS's documentation of block scaling."""
    lines, blocks = scales.shape
    across = -(-blocks // 4)
    flat = torch.ones(-(-lines // 128) * across * 512, dtype=scales.dtype)
    line, block = torch.meshgrid(torch.arange(lines), torch.arange(blocks), indexing="ij")
    flat[(line // 128 * across + block // 4) * 512 + line % 32 * 16 + line % 128 // 32 * 4 + block % 4] = (
        scales
    )
    return flat


def fp8(*shape):
    return randn(shape).to(torch.float8_e4m3fn)


def powers(*shape):
    return torch.exp2(randint(-3, 4, shape).double())


def test_blocks_of_128(opcheck, tmp_path):
    m, k, n = random.randint(130, 200), 384, random.randint(130, 200)
    a, b, cases = fp8(m, k), fp8(n, k), []
    for left, right in [(1, 1), (1, 128), (128, 1)]:
        sa, sb = rand(-(-m // left), 3), rand(-(-n // right), 3)
        y = (a.double() * spread(sa, left, 128, a.shape)) @ (b.double() * spread(sb, right, 128, b.shape)).T
        factors = {"self": a, "mat2": b.T}
        cases.append(
            Case(
                "aten::_scaled_mm",
                factors | {"scale_a": sa, "scale_b": sb.T},
                [y.to(BF16)],
                {"out_dtype": "bf16"},
            )
        )
        listed = [s if size == 1 else F.pad(s, (0, 1)).T for s, size in [(sa, left), (sb, right)]]
        recipes = {"recipe_a": [4 + (left > 1)], "recipe_b": [4 + (right > 1)], "out_dtype": "bf16"}
        cases.append(
            Case(
                "aten::_scaled_mm_v2",
                factors | dict(zip(["scale_a.0", "scale_b.0"], listed)),
                [y.to(BF16)],
                recipes,
            )
        )
    hold(opcheck, tmp_path, cases)


def test_the_recipes_have_pytorchs_numbers():
    names = ["TensorWise", "RowWise", "BlockWise1x16", "BlockWise1x32", "BlockWise1x128", "BlockWise128x128"]
    assert [getattr(F.ScalingType, name).value for name in names] == list(range(6))
    assert F.SwizzleType.SWIZZLE_32_4_4.value == 1


@pytest.mark.parametrize("m, k, n", [(40, 96, 136), (128, 128, 256)])
def test_microscaled_formats(opcheck, tmp_path, m, k, n):
    cases = []
    for elements, kind, block in [
        ("fp8_e4m3", "fp8_e8m0", 32),
        ("fp4_e2m1", "fp8_e8m0", 32),
        ("fp4_e2m1", "fp8_e4m3", 16),
    ]:
        a, b = narrow(randn(m, k) * 2, elements), narrow(randn(n, k) * 2, elements)
        sa, sb = powers(m, k // block), powers(n, k // block)
        y = (wide(a) * spread(sa, 1, block, (m, k))) @ (wide(b) * spread(sb, 1, block, (n, k))).T
        if elements == "fp4_e2m1":
            a, b = (torch.from_numpy(x.data[:, ::2] | x.data[:, 1::2] << 4) for x in (a, b))
        else:
            a, b = (wide(x).to(torch.float8_e4m3fn) for x in (a, b))
        for swizzle, arrange in enumerate([lambda s: s, swizzled]):
            factors, scales = {"self": a, "mat2": b.T}, [narrow(arrange(s), kind) for s in (sa, sb)]
            cases.append(
                Case(
                    "aten::_scaled_mm",
                    factors | dict(zip(["scale_a", "scale_b"], scales)),
                    [y.to(BF16)],
                    {"out_dtype": "bf16"},
                )
            )
            named = {
                "scale_a.0": scales[0],
                "scale_b.0": scales[1],
                "scale_a.1": torch.tensor(0.3),
                "scale_b.1": torch.tensor(2.0),
            }
            recipe = [3 if block == 32 else 2, 0]
            form = {
                "recipe_a": recipe,
                "recipe_b": recipe,
                "swizzle_a": [swizzle, 0],
                "swizzle_b": [swizzle, 0],
                "out_dtype": "bf16",
            }
            cases.append(Case("aten::_scaled_mm_v2", factors | named, [(y * 0.6).to(BF16)], form))
    hold(opcheck, tmp_path, cases)


def test_scaled_grouped_products(opcheck, tmp_path):
    ends, cuts = torch.tensor([32, 32, 192, 256], dtype=torch.int32), [32, 32, 192]
    cases = []

    def add(a, b, sa, sb, y, recipe):
        inputs = {"self": a, "mat2": b} | ({} if a.ndim == b.ndim == 3 else {"offs": ends})
        cases.append(
            Case(
                "aten::_scaled_grouped_mm",
                inputs | {"scale_a": sa, "scale_b": sb},
                [y.to(BF16)],
                {"out_dtype": "bf16"},
            )
        )
        form = {
            "recipe_a": [recipe],
            "recipe_b": [recipe],
            "swizzle_a": [recipe // 3],
            "swizzle_b": [recipe // 3],
            "out_dtype": "bf16",
        }
        cases.append(
            Case(
                "aten::_scaled_grouped_mm_v2", inputs | {"scale_a.0": sa, "scale_b.0": sb}, [y.to(BF16)], form
            )
        )

    for a, b in [
        (fp8(256, 64), fp8(4, 64, 24)),
        (fp8(4, 9, 64), fp8(64, 256)),
        (fp8(4, 9, 64), fp8(4, 64, 24)),
    ]:
        sa, sb = rand(a.shape[:-1]), rand(b.mT.shape[:-1])
        add(a, b, sa, sb, grouped(a.double() * sa[..., None], b.double() * sb[..., None, :], ends), 1)
    a, b, sa, sb = fp8(9, 256), fp8(256, 24), rand(4, 9), rand(4, 24)
    add(a, b, sa.flatten(), sb.flatten(), grouped(a, b, ends) * sa[..., None] * sb[:, None], 1)

    def in_groups(parts):
        return narrow(torch.cat([swizzled(part) for part in parts]), "fp8_e8m0")

    sa, sb = powers(9, 8), powers(24, 8)
    y = grouped(a.double() * sa.repeat_interleave(32, 1), b.double() * sb.repeat_interleave(32, 1).T, ends)
    add(a, b, *(in_groups(s.tensor_split([1, 1, 6], 1)) for s in (sa, sb)), y, 3)
    a, b, sa, sb = fp8(256, 64), fp8(4, 64, 24), powers(256, 2), powers(4, 24, 2)
    y = grouped(a.double() * sa.repeat_interleave(32, 1), b.double() * sb.repeat_interleave(32, 2).mT, ends)
    add(a, b, in_groups(sa.tensor_split(cuts)), in_groups(sb), y, 3)
    hold(opcheck, tmp_path, cases)


def words(codes, bits=4, dtype=np.int32):
    """Packed along the last axis, with the first in the lowest bits."""
    fields = np.unpackbits(
        codes.contiguous().numpy().astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little"
    )
    return torch.from_numpy(
        np.packbits(fields.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little").view(dtype)
    )


def tinygemm_words(codes, is_rocm):
    """As matrix_to_m16n8k16_Bint4_layout in PyTorch's int4mm.cu, with 4 inner tiles."""
    (n, k), tile, lanes = codes.shape, 16 if is_rocm else 8, 64 if is_rocm else 32
    packed = torch.zeros(n // tile, k // 64, lanes, 2, 8, dtype=torch.int64)
    for span, lane, word in itertools.product(range(k // 64), range(lanes), range(2)):
        row, first = (lane % 16, lane // 16 * 2) if is_rocm else (lane // 4, lane % 4)
        pairs = span * 32 + word * 16 + first + torch.tensor([0, 1, 8, 9] if is_rocm else [0, 4, 8, 12])
        packed[:, span, lane, word] = codes[row::tile][:, torch.cat([2 * pairs, 2 * pairs + 1])]
    return words(packed).reshape(n // 8, k // 64, 32, 2)


def weight_only_cases(dtype, rounded):
    """`rounded` is what the kernel does to each weight."""
    k, n = 128, 32 * random.randint(1, 3)
    x, bias, scales = (
        randn(random.randint(3, 9), k).abs().to(dtype),
        randn(n).to(dtype),
        (rand(4, n) / 9).to(dtype),
    )
    group = torch.arange(k) // 32

    def product(weight, addend=0.0):
        return [(x.double() @ rounded(weight).double() + addend).to(dtype)]

    for bits in (2, 3, 4, 8):
        codes, zeros, order = randint(2**bits, (k, n)), randint(1, 2**bits, (4, n)), group[torch.randperm(k)]
        packed = {"qweight": words(codes.T, bits).T, "qzeros": words(zeros - 1, bits), "g_idx": order.int()}
        y = product((codes - zeros[order]) * scales[order].double(), bias)
        yield Case("gptq_linear", {"input": x, "scales": scales, "bias": bias} | packed, y, {"bits": bits})
    codes, zeros = randint(16, (k, n)), randint(16, (4, n))
    zeros[0, 0] = 0
    packed = {"qweight": words(codes.T).T, "qzeros": words((zeros - 1) % 16)}
    for read_back in (zeros, zeros.where(zeros > 0, 16)):
        y = product((codes - read_back[group]) * scales[group].double())
        yield Case("gptq_linear", {"input": x, "scales": scales} | packed, y)
    y = product((codes - zeros[group]) * scales[group].double())
    interleaved = [
        words(c.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1)) for c in (codes, zeros)
    ]
    yield Case(
        "awq_linear", {"input": x, "scales": scales} | dict(zip(["qweight", "qzeros"], interleaved)), y
    )
    yield Case(
        "weight_only_linear",
        {
            "input": x,
            "weight": narrow(codes.T.contiguous(), "uint4"),
            "scales": scales.T,
            "zero_points": zeros.T,
        },
        y,
    )
    blocks = {
        "weight": words(codes.T, 4, np.uint8).view(n, 4, 16),
        "zero_points": words(zeros.T, 4, np.uint8).flatten(),
    }
    yield Case("onnx_matmul_nbits", {"input": x, "scales": scales.T.flatten()} | blocks, y)
    for weight in ((codes - 8).char(), words(codes - 8)):
        inputs = {
            "x": x,
            "weight": weight,
            "antiquant_scale": scales,
            "antiquant_offset": (8 - zeros).to(dtype),
        }
        yield Case("npu::npu_weight_quant_batchmatmul", inputs, y, {"antiquant_group_size": 32})
    offsets = (randn(4, n) / 9).to(dtype)
    y = product((codes - 8) * scales[group].double() + offsets[group].double())
    for is_rocm in (False, True):
        inputs = {
            "self": x,
            "mat2": tinygemm_words(codes.T, is_rocm),
            "qScaleAndZeros": torch.stack([scales, offsets], -1),
        }
        yield Case("aten::_weight_int4pack_mm", inputs, y, {"qGroupSize": 32})


@pytest.mark.parametrize(
    "dtype, weights",
    [(torch.float32,) * 2, (BF16, torch.float64), (BF16, BF16), (torch.float16,) * 2],
    ids=str,
)
def test_weight_only_products(opcheck, tmp_path, dtype, weights):
    hold(opcheck, tmp_path, weight_only_cases(dtype, lambda w: w.to(weights)))


def test_weights_with_too_few_bits_do_not_pass(opcheck, tmp_path):
    results = verdicts(opcheck, tmp_path, list(weight_only_cases(torch.float16, lambda w: w.to(BF16))))
    assert all(r["verdict"] in ("warn", "fail") for r in results)


def test_torch_npus_products(opcheck, tmp_path):
    x, w = randint(-128, 128, (20, 48), dtype=torch.int8), randint(-128, 128, (3, 48, 16), dtype=torch.int8)
    scale, tokens, counts = rand(3, 16) / 999, rand(20), torch.tensor([5, 0, 15])
    bias, expert, ends = (
        randint(-9999, 9999, (3, 16), dtype=torch.int32),
        torch.repeat_interleave(counts),
        counts.cumsum(0),
    )
    sums = x.double() @ w[0].double()
    cut = (scale[0].view(torch.int32) & -(2**13)).long()
    factors, split = {"x1": x, "x2": w[0]}, {"split_item": 2, "group_type": 0, "output_dtype": 15}
    h, v = randn(20, 48).half(), randn(3, 48, 16).half()
    hold(
        opcheck,
        tmp_path,
        [
            Case(
                "npu::npu_quant_matmul",
                factors | {"scale": scale[0], "pertoken_scale": tokens, "bias": bias[0]},
                [((sums + bias[0]) * scale[0] * tokens[:, None]).to(BF16)],
                {"output_dtype": "bf16"},
            ),
            Case(
                "npu::npu_quant_matmul",
                factors | {"scale": scale[0], "bias": scale[1] * 999},
                [(sums * scale[0] + scale[1] * 999).to(BF16)],
            ),
            Case(
                "npu::npu_quant_matmul",
                factors | {"scale": cut | 1 << 46},
                [(sums * cut.int().view(torch.float32)).half()],
            ),
            Case(
                "npu::npu_grouped_matmul",
                {"x.0": h, "weight.0": v, "group_list": counts},
                [grouped(h, v, ends).half()],
                split | {"group_list_type": 1},
            ),
            Case(
                "npu::npu_grouped_matmul.List",
                {"x.0": h} | {f"weight.{i}": v[i] for i in range(3)},
                [grouped(h, v, ends).half()],
                split | {"group_list": ends.tolist()},
            ),
            Case(
                "npu::npu_grouped_matmul",
                {"x.0": h.T, "weight.0": h, "group_list": ends},
                [grouped(h.T, h, ends).half()],
                split | {"group_type": 2},
            ),
            Case(
                "npu::npu_grouped_matmul",
                {
                    "x.0": x,
                    "weight.0": w,
                    "group_list": ends,
                    "bias.0": bias,
                    "scale.0": scale,
                    "per_token_scale.0": tokens,
                },
                [((grouped(x, w, ends) + bias[expert]) * scale[expert] * tokens[:, None]).to(BF16)],
                split,
            ),
            Case(
                "npu::npu_grouped_matmul",
                {
                    "x.0": h,
                    "weight.0": w,
                    "group_list": ends,
                    "antiquant_scale.0": scale.half(),
                    "antiquant_offset.0": v[:, 0],
                },
                [grouped(h, (w + v[:, :1]) * scale.half()[:, None], ends).half()],
                split,
            ),
        ],
    )


def test_only_fp8_factors_let_torch_npu_cut_the_scale_of_a_bf16_result(opcheck, tmp_path):
    """The bias cancels most of each product, since the rounding to bf16 would hide the scale's last bits."""
    x, w = torch.full((64, 16), 4), randint(1, 8, (16, 32))
    x[:, 0] = randint(1, 8, (64,))
    scale = ((rand(32) / 8 + 1).view(torch.int32) | 0x1FFF).view(torch.float32)
    bias = -4 * w.sum(0) * scale

    def case(dtype, kept_bits, **more):
        cut = (scale.view(torch.int32) & -(2 ** (23 - kept_bits))).view(torch.float32)
        inputs = {"x1": x.to(dtype), "x2": w.to(dtype), "scale": scale, "bias": bias} | more
        y = (x.double() @ w.double() * cut + bias).to(BF16)
        return Case("npu::npu_quant_matmul", inputs, [y], {"output_dtype": "bf16"})

    e4m3 = torch.float8_e4m3fn
    hold(opcheck, tmp_path, [case(e4m3, 10), case(e4m3, 23), case(torch.int8, 23)])
    wrong = [case(e4m3, 7), case(torch.int8, 10), case(e4m3, 10, pertoken_scale=torch.ones(64))]
    assert {r["verdict"] for r in verdicts(opcheck, tmp_path / "cut", wrong)} <= {"warn", "fail"}


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_own_kernels_pass_and_fail_once_spoiled(opcheck, tmp_path):
    x, one = randn(9, 128), torch.tensor(0.5)
    packed = torch._convert_weight_to_int4pack_for_cpu(randint(16, (80, 128), dtype=torch.int32), 2)
    quantization = torch.ao.quantization
    layers = [
        quantization.quantize_dynamic(
            torch.nn.Sequential(torch.nn.Linear(128, 24)), {torch.nn.Linear: config}
        )
        for config in (quantization.default_dynamic_qconfig, quantization.per_channel_dynamic_qconfig)
    ]
    a, b, whole = fp8(16, 32), fp8(16, 32).T, F.ScalingType.TensorWise
    with capture(tmp_path):
        for dtype in (torch.float32, BF16):
            torch._weight_int4pack_mm_for_cpu(x.to(dtype), packed, 32, rand(4, 80, 2).to(dtype))
            torch._weight_int8pack_mm(
                x.to(dtype), randint(-127, 127, (24, 128), dtype=torch.int8), rand(24).to(dtype)
            )
        for layer in layers:
            layer(x), layer(x.abs() + 1), layer(x * 1e-4)
        F.scaled_mm(a, b, one, whole, one, whole)
        torch.fake_quantize_per_tensor_affine(x.clone().requires_grad_(), 0.02, 3, -64, 63).backward(x)
        torch.fake_quantize_per_channel_affine(x, rand(9) / 30, randint(9, (9,)).int(), 0, 0, 255)
    results = checked_calls(opcheck, tmp_path)
    assert_all("pass", results)
    assert {r["op"] for r in results} >= {
        "int4pack_mm",
        "weight_only_linear",
        "dynamic_quantized_linear",
        "scaled_mm_v2",
        "fake_quantize",
    }
    spoil_outputs(index_of(tmp_path), lambda record: record["outputs"][0])
    assert_all("fail", checked_calls(opcheck, tmp_path))


def test_a_fnuz_factor_that_is_decoded_as_fn_is_named(opcheck, tmp_path):
    q, k, v = randn(2, 4, 32).to(BF16), *randn(2, 2, 48, 32).to(torch.float8_e4m3fnuz)
    y = F.scaled_dot_product_attention(q.double(), *(x.view(torch.float8_e4m3fn).double() for x in (k, v)))
    inputs = {"query": q, "key": k, "value": v}
    (result,) = verdicts(opcheck, tmp_path, [Case("scaled_dot_product_attention", inputs, [y.to(BF16)])])
    assert (result["verdict"], result["cause"]) == ("fail", "formula") and "doubles" in result["message"]


def test_int8_inputs_warn_only_where_the_model_asks_for_them(opcheck, tmp_path):
    x, codes, scales = randn(6, 128), randint(16, (32, 128)), rand(32, 4) / 9
    blocks = x.double().view(6, 4, 32)
    steps = blocks.abs().amax(-1, keepdim=True) / 127
    y = ((blocks / steps).round() * steps).flatten(1) @ ((codes - 8) * spread(scales, 1, 32, codes.shape)).T
    inputs = {"input": x, "weight": words(codes, 4, np.uint8).view(32, 4, 16), "scales": scales}
    cases = [Case("onnx_matmul_nbits", inputs, [y.float()], {"accuracy_level": level}) for level in (4, 0)]
    found = [(r["verdict"], r["cause"]) for r in verdicts(opcheck, tmp_path, cases)]
    assert found == [("warn", "input-precision"), ("fail", "input-precision")]
