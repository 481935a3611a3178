"""`opcheck advise` on captured models, held against what PyTorch then does with its advice."""

import copy
import csv
import json
import math
import subprocess
from pathlib import Path

import ml_dtypes
import pytest
import torch
from built import PROGRAM
from torch import nn

from opcheck import capture, override, sensitivity
from opcheck.advice import read_advice
from opcheck.pytorch.tensors import TORCH_DTYPES

F = nn.functional
FIXTURE = Path(__file__).parents[1] / "fixtures" / "advice-v1" / "advice.json"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.up, self.down = nn.Linear(32, 1024), nn.Linear(1024, 32)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Planted(nn.Module):
    """Block 2 adds a value beyond fp16 to the residual stream, as T5's feed-forward layers do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(*(Block() for _ in range(5)))
        self.norm, self.head = nn.LayerNorm(32), nn.Linear(32, 8)
        with torch.no_grad():
            self.blocks[2].down.weight[5] = 1000

    def forward(self, x):
        return self.head(self.norm(self.blocks(x)))


def randn(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(got, exact):
    return ((got.double() - exact.double()).norm() / exact.double().norm()).item()


def call(document, op, direction="forward"):
    return next(c for c in document["calls"] if (c["op"], c["direction"]) == (op, direction))


def kept(document):
    return {(c["op"], c["module"]) for c in document["calls"] if c["advice"] == "keep_in_fp32"}


@pytest.fixture
def advise(tmp_path, opcheck):
    """Captures a function, and returns the advice for it."""

    def run(work, dtype="fp16", *more, model=None, statistics=False):
        folder = tmp_path / f"dump{len(list(tmp_path.iterdir()))}"
        with capture(folder, model, statistics=statistics):
            work()
        return opcheck("advise", "--input", folder, "--dtype", dtype, *more)

    return run


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("statistics", [False, True])
def test_a_planted_activation_stays_in_fp32_wherever_it_goes(advise, statistics):
    model, x, other = Planted(), randn(6, 32), randn(6, 32, seed=2)
    document = advise(lambda: model(x), model=model, statistics=statistics)
    assert document["exit_status"] == 1
    assert kept(document) == {
        ("addmm", "blocks.2.down"),
        *(("add", f"blocks.{n}") for n in (2, 3, 4)),
        *(("layer_norm", name) for name in ("blocks.3.norm", "blocks.4.norm", "norm")),
    }
    assert document["calls"][0]["largest"] == pytest.approx(model.blocks(x).abs().max().item(), rel=1e-3)
    products = [rule for rule in document["advice"]["keep_in_fp32"] if rule["op"] == "addmm"]
    assert [rule["modules"] for rule in products] == [["blocks.2.down"]]
    assert any("Statistics only" in remark for remark in document["remarks"]) == statistics

    with override(dtype="fp16"):
        assert model(other).isnan().any()
    with override(advice=document) as lowered:
        got = model(other)
    assert 0 < error(got, model(other)) < 2e-3
    assert lowered.counts["aten::addmm"] == 10 and lowered.counts["aten::native_layer_norm"] == 3


def test_sensitivity_agrees_with_advise(advise):
    model, x = Planted(), randn(6, 32)
    found = kept(advise(lambda: model(x), model=model))
    ranking = sensitivity(model, x, "fp16", by="module")
    assert {effect.name for effect in ranking[: len(found)]} == {module for _, module in found}
    assert all(math.isnan(effect.error) for effect in ranking[: len(found)])
    assert all(effect.error < 2e-3 for effect in ranking[len(found) :])


@pytest.mark.parametrize("dtype, narrow", [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_errors_are_those_of_real_arithmetic(advise, dtype, narrow):
    a, b = randn(16, 2048), randn(2048, 16, seed=2)
    document = advise(lambda: a @ b, dtype)
    exact, a, b = a.double() @ b.double(), a.to(narrow).float(), b.to(narrow).float()
    total = torch.zeros(16, 16, dtype=narrow)
    for k in range(2048):
        total = (total.float() + a[:, k, None] * b[k]).to(narrow)
    product = document["calls"][0]
    assert (product["advice"], product["terms"]) == ("needs_fp32_accumulation", 2048)
    assert product["error"] == pytest.approx(error((a @ b).to(narrow), exact), rel=0.15)
    assert product["narrow_error"] == pytest.approx(error(total, exact), rel=0.15)
    assert document["exit_status"] == 0


def test_shapes_foretell_the_error_of_a_sum(advise):
    a, b = randn(16, 2048), randn(2048, 16, seed=2)
    measured, estimated = (advise(lambda: a @ b, statistics=flag)["calls"][0] for flag in (False, True))
    assert estimated["narrow_error"] == pytest.approx(measured["narrow_error"], rel=0.3)
    assert (estimated["basis"], estimated["error"]) == ("statistics", None)


@pytest.mark.parametrize("statistics", [False, True])
def test_one_square_overflows_in_a_large_norm(advise, statistics):
    x = randn(3000, 16)
    x[1234, 3] = 400
    layer = nn.LayerNorm(16)
    norm = call(advise(lambda: layer(x), statistics=statistics), "layer_norm")
    assert (norm["advice"], norm["reason"]) == ("needs_fp32_accumulation", "each square overflows fp16")
    assert advise(lambda: layer(x), "bf16")["calls"][0]["advice"] == "safe"


def test_headroom_is_the_users_choice(advise):
    x = torch.tensor([1.0, 20000.0])
    assert advise(x.abs)["calls"][0]["advice"] == "safe"
    tight = advise(x.abs, "fp16", "--headroom", 4)["calls"][0]
    assert (tight["cause"], tight["headroom"]) == ("headroom", 65504 / 20000)


@pytest.mark.parametrize("value", [torch.finfo(torch.float32).min, -1e9, -math.inf])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_masks_are_not_overflow(advise, value, dtype):
    scores, hidden = randn(8, 8), torch.ones(8, 8).triu(1)
    hidden[3] = 1 if math.isfinite(value) else hidden[3]

    def attend():
        return (scores + torch.zeros(8, 8).masked_fill(hidden > 0, value)).softmax(-1)

    document = advise(attend, dtype)
    assert not kept(document) and float(call(document, "softmax")["mask"]) == value
    misfits = math.isfinite(value) and value < torch.finfo(TORCH_DTYPES[dtype]).min
    assert any(remark.startswith("Masks") for remark in document["remarks"]) == misfits
    with override(advice=document):
        got = attend()
    assert 0 < error(got, attend()) < 0.02


@pytest.mark.parametrize("value", [-1e5, -3.7e9, 1e9])
def test_other_huge_values_are(advise, value):
    x = torch.tensor([1.0, value])
    assert advise(x.clone)["calls"][0]["cause"] == "overflow"


def test_the_loss_scale_mends_gradients(advise):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)), randn(8, 16)

    def gradient(scale=1):
        model.zero_grad()
        (model(x).square().mean() * (1e-6 * scale)).backward()
        return model[0].weight.grad / scale

    plain = advise(gradient, model=model)
    assert call(plain, "tanh", "backward")["cause"] == "underflow"
    assert call(plain, "tanh", "backward")["flushed"] > 0.5 and call(plain, "tanh")["advice"] == "safe"
    scale = plain["loss_scale"]["advised"]
    scaled = advise(gradient, "fp16", "--loss-scale", scale, model=model)
    assert call(scaled, "tanh", "backward")["advice"] == "safe"

    exact = gradient()
    with override(dtype="fp16"):
        assert error(gradient(), exact) > 0.1
    for document in (plain, scaled):
        with override(advice=document) as lowered:
            got = gradient(lowered.loss_scale)
        assert 0 < error(got, exact) < 5e-3
    assert lowered.counts["aten::tanh_backward"] == 1


def test_what_feeds_a_delicate_call_is_kept_too(advise):
    positions, rates = torch.arange(500.0)[:, None], randn(16)

    def rotary():
        return (positions * rates).cos().tanh()

    document = advise(rotary, "bf16")
    assert [(c["op"], c["cause"]) for c in document["calls"]] == [
        ("cos", "conditioning"),
        ("mul", "feeds"),
        ("tanh", None),
    ]
    with override(advice=document):
        got = rotary()
    assert 0 < error(got, rotary()) < 0.01


def test_one_flushed_element_under_a_logarithm(advise):
    x = randn(100_000).abs() + 0.1
    x[77_777] = 1e-9
    document = advise(lambda: x.abs().log())
    assert [(c["op"], c["cause"]) for c in document["calls"]] == [("log", "underflow"), ("abs", "feeds")]


def test_a_small_scale_of_a_large_row_is_not_lost(advise):
    x, scales = randn(8, 16), torch.ones(8, 1)
    x[3], scales[3] = x[3] * 1e3, 1e-3

    def weigh():
        return x.abs() * scales.pow(3)

    document = advise(weigh)
    assert call(document, "pow")["cause"] == "underflow"
    with override(advice=document):
        got = weigh()
    assert 0 < error(got[3], weigh()[3]) < 2e-3


def test_an_fp8_product_may_not_feed_a_delicate_call(advise):
    positions, rates = torch.arange(500.0)[:, None], randn(1, 16)
    document = advise(lambda: (positions @ rates).cos(), "fp8")
    assert call(document, "mm")["cause"] == "feeds"


def test_weights_are_updated_in_fp32(advise):
    model, x = nn.Linear(4, 4), randn(2, 4)
    model(x).sum().backward()
    document = advise(lambda: (model(x), torch.optim.SGD(model.parameters(), lr=1e-4).step()), model=model)
    assert call(document, "add")["cause"] == "weight-update" and document["exit_status"] == 0


@pytest.mark.parametrize("dtype, narrow", [("fp8", torch.float8_e4m3fn), ("fp8_e5m2", torch.float8_e5m2)])
def test_fp8_scales_each_factor(advise, dtype, narrow):
    a, b = randn(16, 64) * 2.0**20, randn(64, 16, seed=2) * 2.0**-30

    def product():
        return (a @ b).relu()

    document = advise(product, dtype)
    assert call(document, "relu")["cause"] == "no-kernel" and document["exit_status"] == 0
    by_hand = (a / 2.0**15).to(narrow).float() @ (b * 2.0**35).to(narrow).float() / 2.0**20
    with override(advice=document):
        assert error(product(), by_hand.relu()) < 2e-3
    assert document["calls"][1]["error"] == pytest.approx(error(by_hand, a @ b), rel=0.1)
    assert advise(product, dtype, "--unscaled")["calls"][0]["cause"] == "overflow"


def in_blocks(x, block_format):
    """Along the last axis, by the formats' specifications and ml_dtypes' casts."""

    def cast(values, name):
        limit = float(ml_dtypes.finfo(name).max)
        return torch.from_numpy(values.clamp(-limit, limit).numpy().astype(name).astype("float64"))

    name = {"mxfp8": "float8_e4m3fn", "mxfp6_e3m2": "float6_e3m2fn"}.get(block_format, "float4_e2m1fn")
    blocks = x.double().unflatten(-1, (-1, 16 if block_format == "nvfp4" else 32))
    peaks = blocks.abs().amax(-1, keepdim=True)
    scales = (peaks.log2().floor() - (ml_dtypes.finfo(name).maxexp - 1)).exp2()
    if block_format == "nvfp4":
        whole = peaks.max() / (6 * 448)
        scales = cast(peaks / 6 / whole, "float8_e4m3fn") * whole
    return (cast(blocks / scales, name) * scales).flatten(-2).float()


@pytest.mark.parametrize("block_format", ["mxfp8", "mxfp6_e3m2", "mxfp4", "nvfp4"])
def test_block_formats_scale_each_block_of_terms(advise, block_format):
    sizes = torch.tensor([1.0, 64.0]).repeat_interleave(32)
    a, b = randn(16, 64) * sizes, randn(64, 16, seed=2) / sizes[:, None]
    by_hand = in_blocks(a, block_format) @ in_blocks(b.T, block_format).T
    document = advise(lambda: a @ b, block_format)
    assert document["calls"][0]["error"] == pytest.approx(error(by_hand, a @ b), rel=1e-3)
    with override(advice={**document["advice"], "safe": [], "needs_fp32_accumulation": [{"op": "mm"}]}):
        assert error(a @ b, by_hand) < 1e-5
    assert document["exit_status"] == 0 and advise(lambda: a @ b, "fp4_e2m1")["exit_status"] == 1


def as_integers(rows, name):
    """By PyTorch's own fake quantization, with a scale for each row or group."""
    size = {"int8": rows.shape[1], "int4_g128": 128, "uint4_g128": 128}.get(name, 32)
    parts = []
    for part in rows.split(size, 1):
        low, high = part.amin(1).clamp(max=0), part.amax(1).clamp(min=0)
        least, most = {"int8": (-127, 127), "int4": (-7, 7), "uint": (0, 15)}[name[:4]]
        scales = ((torch.maximum(high, -low) if least else high - low) / most).clamp(min=1e-30)
        zeros = torch.zeros(len(part)) if least else (-low / scales).round()
        parts.append(torch.fake_quantize_per_channel_affine(part, scales, zeros.int(), 0, least, most))
    return torch.cat(parts, 1)


@pytest.mark.parametrize("name", ["int8", "int4", "int4_g128", "uint4", "uint4_g128"])
def test_integers_have_a_scale_for_each_row_or_group(advise, name):
    x = randn(6, 150) * torch.arange(1.0, 7)[:, None]
    weight = (randn(8, 150, seed=2) + 1) * torch.linspace(1, 4, 150)
    weight[0], weight[1] = 0, weight[1].abs() + 1
    images, filters = x.view(1, 6, 10, 15)[..., :5, :5].contiguous(), weight[:, :54].reshape(8, 6, 3, 3)

    def rounded(factor, is_weight):
        return as_integers(factor.flatten(1), name).view_as(factor) if is_weight or name == "int8" else factor

    for product, a, b in [(torch.nn.functional.linear, x, weight), (torch.conv2d, images, filters)]:
        by_hand = product(rounded(a, False), rounded(b, True))
        document = advise(lambda: product(a, b), name)  # noqa: B023
        (found,) = document["calls"]
        assert found["error"] == pytest.approx(error(by_hand, product(a, b)), rel=1e-3)
        with override(advice={**document["advice"], "keep_in_fp32": [], "safe": [{"op": found["op"]}]}):
            assert error(product(a, b), by_hand) < 1e-5


def test_an_outlier_among_the_activations_rules_out_int8_but_not_int4_weights(advise):
    x, weight = randn(8, 64), randn(64, 8, seed=2)
    assert advise(lambda: (x @ weight).softmax(1).relu(), "i8")["exit_status"] == 0
    x[:, 0], weight[0] = 200, 0
    assert [advise(lambda: x @ weight, name)["exit_status"] for name in ("int8", "uint4")] == [1, 0]


def test_an_unknown_operator_is_never_safe(advise):
    x, y = randn(8).abs() + 1, torch.tensor([math.nan])
    document = advise(lambda: (x.digamma(), x.exp(), y.abs()))
    assert [c["advice"] for c in document["calls"]] == ["not_assessed", "not_assessed", "safe"]
    with override(advice=document) as lowered:
        x.digamma(), x.exp(), x.sin()
    assert lowered.counts == {"aten::exp": 1}


@pytest.mark.parametrize(
    "x, arguments, message",
    [
        (torch.ones(2).half(), ["--dtype", "bf16"], "already as narrow as bf16"),
        (torch.arange(2), ["--dtype", "fp16"], "nothing to lower"),
        (torch.ones(2), ["--dtype", "fp8"], "none of its 1 calls could be assessed"),
        (torch.ones(2), [], "--dtype fp16, bf16"),
        (torch.ones(2), ["--dtype", "fp32"], "not 'fp32'"),
        (torch.ones(2), ["--dtype", "fp16", "--loss-scale", "1000"], "power of two"),
    ],
)
def test_messages(tmp_path, x, arguments, message):
    with capture(tmp_path):
        x + x
    done = subprocess.run([PROGRAM, "advise", "-i", tmp_path, *arguments], capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr


def test_a_lost_file_is_an_error_and_the_rest_goes_on(tmp_path, opcheck):
    x = randn(4)
    with capture(tmp_path):
        x.exp(), x.sin()
    records = [json.loads(line) for line in (tmp_path / "opcheck.jsonl").read_text().splitlines()]
    (tmp_path / next(r for r in records if r.get("op") == "aten::sin")["outputs"][0]["file"]).unlink()
    document = opcheck("advise", "-i", tmp_path, "--dtype", "fp16")
    assert document["exit_status"] == 3
    assert [(c["advice"], c["cause"]) for c in document["calls"]] == [
        ("not_assessed", "error"),
        ("safe", None),
    ]


def test_every_format(tmp_path):
    model = Planted()
    with capture(tmp_path / "dump", {"<b>\x1b[2J": model}):
        model(randn(2, 32))
    files = ["--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"]
    command = [PROGRAM, "advise", "-i", tmp_path / "dump", "--dtype", "fp16", *files]
    text = subprocess.run(command, capture_output=True, text=True).stdout
    assert "Keep in fp32: 7 calls" in text and "\x1b" not in text and len(text.splitlines()) < 40
    rows = list(csv.DictReader((tmp_path / "a.csv").open()))
    assert len(rows) == 28 and rows[0]["advice"] == "keep_in_fp32" and float(rows[0]["headroom"]) < 1
    page = (tmp_path / "a.html").read_text()
    assert "<svg" in page and "&lt;b&gt;" in page and "<b>\x1b" not in page


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_as_people_save_it(tmp_path, encoding):
    text = "// mine\n" + FIXTURE.read_text().replace('"dtype": "fp16"', '"DType": "FP16" /* for now */')
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_advice(tmp_path / "a.json") == read_advice(FIXTURE)
    model, x = Planted(), randn(6, 32)
    with override(advice=tmp_path / "a.json"):
        got = model(x)
    assert 0 < error(got, model(x)) < 2e-3


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2}, "version 2"),
        ({"version": None}, "no advice"),
        ({"keep_in_fp23": []}, "unknown key 'keep_in_fp23'"),
        ({"dtype": "int32"}, "dtype must be one of"),
        ({"scaled": True}, "true for fp8"),
        ({"safe": [{"op": "add", "module": "a"}]}, "safe > 1 has the unknown key 'module'"),
        ({"safe": [{"op": "add", "modules": []}]}, "modules is empty"),
        ({"safe": ["add"]}, "must be an object"),
    ],
)
def test_bad_advice_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        override(advice=json.loads(FIXTURE.read_text())["advice"] | change)


def test_rules_by_hand_and_paths_that_do_not_match():
    model, x = Planted(), randn(2, 32)
    advice = {
        "version": 1,
        "dtype": "bf16",
        "safe": [{"op": "linear"}],
        "keep_in_fp32": [{"op": "linear", "modules": ["blocks.*.down"]}],
    }
    with override(advice=advice) as lowered:
        model(x)
    assert lowered.counts == {"aten::addmm": 6}
    with pytest.warns(UserWarning, match=r"did not run, such as 'blocks.\*.down'"), override(advice=advice):
        nn.Sequential(copy.deepcopy(model))(x)
    advice["keep_in_fp32"] = [{"op": "lineer"}]
    with pytest.warns(UserWarning, match="keeps 'lineer' in fp32"), override(advice=advice):
        model(x)
