"""A mode passes where it is permitted, fails where it is forbidden, and excuses nothing else."""

import subprocess

import pytest
import torch
from hardware import (
    A100,
    ASCEND,
    H100,
    RTX4090,
    V100,
    convolution,
    normal,
    split_k,
    spoiled,
    tensor_core,
    with_bits,
    write,
)

import opcheck as package

FP8 = torch.float8_e4m3fn


def verdicts(results):
    return {name: result["verdict"] for name, result in results.items()}


def switched(device, **switches):
    return {**device, "switches": {name.replace("__", "."): value for name, value in switches.items()}}


def conv(multiply, channels=64, change=lambda y: y):
    x, w = normal(1, channels, 8, 8).relu(), normal(16, channels, 3, 3, seed=1) / 20
    return "conv2d", {"input": x, "weight": w}, change(convolution(x, w, multiply)), {"padding": 1}


def in_tf32(first="nearest-away", second=None):
    return lambda a, b: tensor_core(with_bits(a, 10, first), with_bits(b, 10, second or first), 8, 25)


def with_factors(bits):
    return lambda a, b: with_bits(a, bits) @ with_bits(b, bits)


def mm(a, b, y):
    return "mm", {"input": a, "other": b}, y


def tf32_mm():
    a, b = normal(24, 512), normal(512, 24, seed=1)
    return {"mm": mm(a, b, in_tf32()(a, b))}


def test_tf32_convolutions_pass_however_their_factors_are_rounded(judged):
    ways = [("nearest-away",), ("nearest-even",), ("toward-zero",), ("nearest-away", "toward-zero")]
    calls = {f"{way} {channels}": conv(in_tf32(*way), channels) for way in ways for channels in (16, 512)}
    for name, result in judged(H100, calls).items():
        assert (result["verdict"], result["device"], result["mode"]["name"]) == ("pass", "hopper", "TF32"), (
            name
        )
        assert 1e-4 < result["mode"]["error"] < 2e-3
        assert result["metrics"]["beyond"] == 0 and result["metrics"]["max_ulp"] > 1000


def test_tf32_excuses_nothing_else(judged):
    results = judged(
        H100,
        {
            "bf16": conv(with_factors(7)),
            "nine bits": conv(with_factors(9)),
            # This is smaller than the errors of TF32 itself.
            "one element": conv(in_tf32(), change=lambda y: spoiled(y, 2e-4)),
            "scaled": conv(in_tf32(), change=lambda y: y * 1.05),
        },
    )
    assert set(verdicts(results).values()) == {"fail"}
    assert "bf16" in results["bf16"]["message"] and results["bf16"]["cause"] == "input-precision"
    assert results["one element"]["metrics"]["beyond"] == 1
    assert results["scaled"]["cause"] == "formula" and "times the exact" in results["scaled"]["message"]


def test_hf32_keeps_one_bit_more_than_tf32(judged):
    calls = {"hf32": conv(with_factors(11)), "ten bits": conv(with_factors(10))}
    assert verdicts(judged(ASCEND, calls)) == {"hf32": "pass", "ten bits": "fail"}
    assert judged({**ASCEND, "device_name": "Ascend950PR_9599"}, calls)["ten bits"]["verdict"] == "pass"
    assert judged(switched(ASCEND, npu__conv__allow_hf32=False), calls)["hf32"]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("environment", "options", "verdict", "words"),
    [
        (switched(H100, cuda__matmul__allow_tf32=True), [], "pass", "TF32"),
        (switched(H100, cuda__matmul__fp32_precision="tf32"), [], "pass", "TF32"),
        (
            switched(H100, cuda__matmul__allow_tf32=False, cudnn__allow_tf32=True),
            [],
            "fail",
            "allow_tf32 is false",
        ),
        (
            {**switched(H100, cuda__matmul__allow_tf32=True), "variables": {"NVIDIA_TF32_OVERRIDE": "0"}},
            [],
            "fail",
            "OVERRIDE",
        ),
        (switched(V100, cuda__matmul__allow_tf32=True), [], "fail", "TF32"),
        (switched({"device": "cpu"}, cuda__matmul__allow_tf32=True), [], "fail", "TF32"),
        (
            switched({"device": "cuda", "device_name": "NVIDIA X9000"}, cuda__matmul__allow_tf32=True),
            [],
            "pass",
            "TF32",
        ),
        (H100, [], "warn", "--allow tf32"),
        ({}, [], "warn", "--device"),
        ({}, ["--allow", "tf32"], "pass", "TF32"),
        ({"device": "cpu"}, ["--allow", "tf32"], "pass", "TF32"),
    ],
)
def test_the_switch_decides_on_tf32_in_a_matmul(judged, environment, options, verdict, words):
    result = judged(environment, tf32_mm(), *options)["mm"]
    assert result["verdict"] == verdict and words in result["message"], result["message"]
    assert result["cause"] == (None if verdict == "pass" else "input-precision")


def test_the_option_names_the_device_of_a_dump_that_does_not(judged):
    calls = {"conv": conv(in_tf32())}
    assert judged({}, calls)["conv"]["verdict"] == "warn"
    assert judged({}, calls, "--device", "H100")["conv"]["verdict"] == "pass"
    result = judged({}, calls, "--device", "v100")["conv"]
    assert (result["verdict"], result["device"]) == ("fail", "volta")
    assert "--device v100" in result["rerun"]


def test_a_switch_holds_from_its_record_on_and_the_host_has_no_tf32(opcheck, tmp_path):
    call = tf32_mm()["mm"]
    index = (
        write(tmp_path, switched(H100, cuda__matmul__allow_tf32=True), dict.fromkeys("abc", call))
        / "opcheck.jsonl"
    )
    header, a, b, c, end = index.read_text().splitlines()
    change = '{"record":"environment","switches":{"cuda.matmul.allow_tf32":false}}'
    index.write_text("\n".join([header, a, b.replace("{", '{"device":"cpu",', 1), change, c, end, ""]))
    results = opcheck("--input", tmp_path, "--device", "a100")["results"]
    assert [(r["verdict"], r["device"]) for r in results] == [
        ("pass", "ampere"),
        ("fail", "cpu"),
        ("fail", "ampere"),
    ]


def test_one_line_sums_up_a_mode_in_every_view(program, opcheck, tmp_path):
    dump = write(tmp_path / "dump", H100, {"a": conv(in_tf32()), "b": conv(in_tf32("toward-zero"))})
    report, page = tmp_path / "report.json", tmp_path / "report.html"
    command = [program, "--input", dump, "--json", report, "--html", page, "--fail-on", "warn"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (line,) = [line for line in text.splitlines() if "TF32" in line]
    assert "2 calls" in line and "torch.backends.cudnn.allow_tf32 = False" in line and "%" in line
    assert "device hopper" in text and "cudnn.allow_tf32 = False" in page.read_text()
    assert (
        line in subprocess.run([program, "report", "--input", report], capture_output=True, text=True).stdout
    )
    (mode,) = opcheck("--input", dump)["modes"]
    assert (mode["name"], mode["calls"]) == ("TF32", 2)


def test_a_reproducer_keeps_the_device_and_its_switches(opcheck, tmp_path):
    dump = write(tmp_path / "dump", switched(H100, cuda__matmul__allow_tf32=False), tf32_mm())
    opcheck("extract", "--input", dump, "-o", tmp_path / "small")
    (result,) = opcheck("--input", tmp_path / "small")["results"]
    assert (result["verdict"], result["device"]) == ("fail", "hopper")


def halves(terms=2048, dtype=torch.bfloat16):
    return normal(16, terms, dtype=dtype), normal(terms, 24, seed=1, dtype=dtype)


def in_parts(length, stored, terms=2048, dtype=torch.bfloat16):
    a, b = halves(terms, dtype)
    return mm(a, b, split_k(a, b, torch.arange(terms).split(length), stored).to(dtype))


def test_split_k_passes_in_each_of_its_forms(judged):
    a, b = halves()
    bias = 30 * normal(24, seed=2, dtype=torch.bfloat16)
    in_turn = [torch.arange(2048).reshape(-1, 4, 64)[:, part].flatten() for part in range(4)]
    quarters = torch.arange(2048).split(512)
    calls = {
        f"{n} {stored}": in_parts(n, stored)
        for n in (1024, 704, 128)
        for stored in ("parts", "running sum", "both")
    }
    calls["fp16"] = in_parts(256, "parts", dtype=torch.float16)
    calls["odd"] = in_parts(336, "parts", terms=1000)
    calls["in turn"] = mm(a, b, split_k(a, b, in_turn, "parts").bfloat16())
    operands = {"input": bias, "mat1": a, "mat2": b}
    calls["bias last"] = "addmm", operands, (split_k(a, b, quarters, "parts") + bias).bfloat16()
    calls["bias first"] = "addmm", operands, split_k(a, b, quarters, "running sum", bias.double()).bfloat16()
    calls["stored first"] = "addmm", operands, split_k(a, b, quarters, "parts").bfloat16() + bias
    for name, result in judged(A100, calls).items():
        assert result["verdict"] == "pass" and result["mode"]["name"].startswith("split-K"), name


def test_split_k_excuses_no_16_bit_accumulator_and_follows_its_switch(judged):
    op, inputs, y = in_parts(512, "parts")
    calls = {f"every {n}": in_parts(n, "running sum") for n in (8, 16, 32)}
    results = judged(H100, {**calls, "spoiled": (op, inputs, spoiled(y, 0.1))})
    assert results.pop("spoiled")["verdict"] == "fail"
    assert {(r["verdict"] != "pass", r["cause"]) for r in results.values()} == {
        (True, "accumulator-precision")
    }

    calls = {"split": (op, inputs, y)}
    forbidden = judged(switched(H100, cuda__matmul__allow_bf16_reduced_precision_reduction=False), calls)[
        "split"
    ]
    assert forbidden["verdict"] == "fail" and "4 parts" in forbidden["message"]
    unknown = judged({}, calls)["split"]
    assert (
        unknown["verdict"] == "warn" and "split-K" in unknown["message"] and "--device" in unknown["message"]
    )


def scaled_mm(a, b, y, fast):
    one = torch.ones(())
    return "scaled_mm", {"input": a, "mat2": b, "scale_a": one, "scale_b": one}, y, {"use_fast_accum": fast}


def test_fp8_sums_follow_use_fast_accum(judged):
    a, b = (normal(16, 2048) * 40).to(FP8), (normal(2048, 16, seed=1) * 40).to(FP8)
    promoted = tensor_core(a, b, 32, 13, promotion=128, least=2**-6)
    fast = tensor_core(a, b, 32, 13, least=2**-6)
    in_bf16 = split_k(a.bfloat16(), b.bfloat16(), torch.arange(2048).split(32), "running sum").float()
    calls = {
        "promoted": scaled_mm(a, b, promoted, False),
        "fast": scaled_mm(a, b, fast, True),
        "hidden": scaled_mm(a, b, fast, False),
        "bf16 sums": scaled_mm(a, b, in_bf16, True),
        "spoiled": scaled_mm(a, b, spoiled(fast, 0.05), True),
    }
    results = judged(H100, calls)
    assert [name for name, result in results.items() if result["verdict"] == "pass"] == ["promoted", "fast"]
    assert (
        results["hidden"]["verdict"] == "fail" and "use_fast_accum is false" in results["hidden"]["message"]
    )
    unknown = judged({}, calls)["promoted"]
    assert unknown["verdict"] == "warn"
    assert "matches Hopper's fp8 accumulator, which keeps 13 bits" in unknown["message"]
    assert "bit for bit" in unknown["message"]
    assert judged({}, calls, "--device", "b200")["promoted"]["verdict"] == "fail"


def factors(pattern, terms, seed):
    a, b = normal(8, terms, seed=seed), normal(terms, 16, seed=seed + 1000)
    if pattern == "one sign":
        return a.abs(), b.abs()
    if pattern == "equal terms":
        return a[:, :1].abs().expand_as(a), b[:1].abs().expand_as(b)
    if pattern == "cancelling halves":
        return a.abs() * torch.where(torch.arange(terms) < terms // 2, 1, -1), b.abs()
    if pattern == "one large term":
        return a.abs().index_fill(1, torch.tensor([3]), -200), b.abs()
    return a * torch.exp(normal(terms, seed=seed + 2000)).clamp(max=30), b


@pytest.mark.parametrize(
    ("device", "dtype", "unit"),
    [
        (V100, torch.float16, {"products": 4, "bits": 23, "least": 2**-14}),
        (A100, torch.bfloat16, {"products": 8, "bits": 24}),
        (H100, torch.float16, {"products": 16, "bits": 25, "least": 2**-14}),
        (H100, FP8, {"products": 32, "bits": 13, "least": 2**-6, "promotion": 128}),
        (H100, FP8, {"products": 32, "bits": 13, "least": 2**-6}),
        (RTX4090, FP8, {"products": 16, "bits": 13, "least": 2**-6, "promotion": 128}),
    ],
)
def test_the_budget_of_a_unit_holds_for_long_sums_of_any_signs(judged, device, dtype, unit, seed):
    calls = {}
    for pattern in ("outliers", "one sign", "equal terms", "cancelling halves", "one large term"):
        for terms in (96, 2048):
            a, b = (x.to(dtype) for x in factors(pattern, terms, seed))
            # Another order of the terms must pass too, though no model then gives the same bits.
            for order, k in (("", slice(None)), (" backwards", torch.arange(terms).flip(0))):
                y = tensor_core(a.double()[:, k], b.double()[k], **unit)
                calls[f"{pattern} {terms}{order}"] = mm(a, b, y)
            calls[f"{pattern} {terms} spoiled"] = mm(
                a, b, y + 0.6 * (a.double().abs() @ b.double().abs()).float()
            )
    for name, result in judged(device, calls).items():
        assert result["verdict"] == ("fail" if "spoiled" in name else "pass"), (name, result["message"])


def test_the_drift_of_fp8_sums_excuses_no_noise_no_outlier_and_no_further_loss(judged):
    a, b = (x.to(FP8) for x in factors("one sign", 4096, 0))
    exact, fast = (a.double() @ b.double()).float(), tensor_core(a, b, 32, 13, least=2**-6)
    faulty = {
        "low": exact * 0.9,
        "noise": exact * (1 + 0.02 * normal(*exact.shape)),
        "one element": spoiled(fast, 0.15),
        "lost terms": tensor_core(a.double()[:, :-128], b.double()[:-128], 32, 13, least=2**-6),
        "12 bits": tensor_core(a, b, 32, 12, least=2**-6),
    }
    results = judged(H100, {name: scaled_mm(a, b, y, True) for name, y in {"sound": fast, **faulty}.items()})
    assert verdicts(results) == {"sound": "pass", **dict.fromkeys(faulty, "fail")}


def test_the_drift_of_a_long_sum_is_no_truncation_of_the_result(judged):
    a, b = (x.to(FP8) for x in factors("one sign", 1024, 0))
    calls = {
        "drift": scaled_mm(a, b, tensor_core(a, b, 32, 13, promotion=128, least=2**-6).bfloat16(), False)
    }
    a, b = halves()
    calls["truncated"] = mm(a, b, with_bits(a.double() @ b.double(), 7, "toward-zero").bfloat16())
    results = judged(H100, calls)
    assert results["drift"]["verdict"] == "pass" and results["truncated"]["cause"] == "truncation"


def test_fp32_attention_may_take_three_tf32_products_but_not_one(judged):
    def three(a, b):
        high = [with_bits(x, 10, "toward-zero") for x in (a, b)]
        low = [with_bits(x - each, 10, "nearest-away") for x, each in zip((a, b), high, strict=True)]
        left = torch.stack([x.unflatten(1, (-1, 8)) for x in (low[0], high[0], high[0])], 2).flatten(1)
        right = torch.stack([x.unflatten(0, (-1, 8)) for x in (high[1], low[1], high[1])], 1).flatten(0, 2)
        return tensor_core(left, right, 4, 24)

    q, k, v = normal(8, 32), normal(1024, 32, seed=1), normal(1024, 32, seed=2) + 2

    def attention(multiply):
        scores = multiply(q, k.T).float() / 32**0.5
        weights = (scores - scores.amax(1, keepdim=True)).exp()
        y = multiply(weights, v).float() / weights.sum(1, keepdim=True)
        return "scaled_dot_product_attention", {"query": q[None], "key": k[None], "value": v[None]}, y[None]

    calls = {
        "three": attention(three),
        "one": attention(in_tf32("toward-zero")),
        "bf16": attention(with_factors(7)),
    }
    results = judged(switched(A100, cuda__matmul__allow_tf32=False), calls)
    assert verdicts(results) == {"three": "pass", "one": "fail", "bf16": "fail"}
    assert results["three"]["mode"]["name"] == "3xTF32"
    v -= 2
    calls = {
        "one": attention(in_tf32()),
        "cut": attention(in_tf32("toward-zero")),
        "bf16": attention(with_factors(7)),
    }
    op, inputs, y = calls["one"]
    calls["spoiled"] = op, inputs, spoiled(y, 0.05)
    permitted = judged(switched(A100, cuda__matmul__allow_tf32=True), calls)
    assert verdicts(permitted) == {"one": "pass", "cut": "pass", "bf16": "fail", "spoiled": "fail"}


def test_cdna2_flushes_subnormal_factors_and_takes_bf16_in_the_backward_pass(judged):
    a, b = (normal(16, 256) * 1e-4).half(), (normal(256, 16, seed=1) * 100).half()
    flushed = (torch.where(a.abs() < 2**-14, 0, a).double() @ b.double()).half()
    g, x = normal(256, 16, dtype=torch.float16), normal(256, 24, seed=1, dtype=torch.float16)
    gradient = (with_bits(g, 7, "toward-zero").T @ with_bits(x, 7, "toward-zero")).half()
    calls = {
        "flushed": mm(a, b, flushed),
        "forward": mm(g.T, x, gradient),
        "backward": (
            "linear_backward",
            {"grad_output": g, "input": x, "weight": x[:16]},
            gradient,
            {"wrt": "weight"},
        ),
    }
    results = judged({"device": "cuda", "device_name": "AMD Instinct MI250X/MI250"}, calls)
    assert [name for name, result in results.items() if result["verdict"] == "pass"] == [
        "flushed",
        "backward",
    ]
    assert "pass" not in verdicts(judged(H100, calls)).values()


def test_a_cpu_may_take_bf16_factors_only_on_request(judged):
    a, b = normal(24, 512), normal(512, 24, seed=1)
    calls = {"mm": mm(a, b, with_factors(7)(a, b).float())}
    cpu = {"device": "cpu", "cpu_features": "amx_bf16 avx512_bf16"}
    result = judged(switched(cpu, float32_matmul_precision="medium"), calls)["mm"]
    assert (result["verdict"], result["device"]) == ("pass", "cpu-bf16")
    for environment in (switched(cpu, float32_matmul_precision="highest"), cpu, {}):
        assert judged(environment, calls, "--allow", "tf32")["mm"]["verdict"] == "fail"


def test_the_modes_reach_the_products_of_a_graph(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)

    def reference(x, first, second):
        return torch.relu(x @ first) @ second

    operands = normal(16, 256), normal(256, 64, seed=1), normal(64, 16, seed=2)
    for name, multiply in (("tf32", in_tf32()), ("bf16", with_factors(7))):
        y = multiply(multiply(*operands[:2]).float().relu(), operands[2]).float()
        result = package.check(reference, operands, [y], options={"device": "h100"})
        assert result.verdict == ("pass" if name == "tf32" else "fail"), result.message
