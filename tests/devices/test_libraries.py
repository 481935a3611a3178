"""Known losses of stock libraries, and fast algorithms for convolution."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
from hardware import H100, normal, spoiled, with_bits, write

import opcheck as package

BF16 = torch.bfloat16


def backward(function, *shapes):
    inputs = [normal(*shape, seed=i, dtype=BF16).requires_grad_() for i, shape in enumerate(shapes)]
    y = function(*inputs)
    y.backward(normal(*y.shape, seed=9, dtype=BF16))


def without_onednn(x, w):
    with torch.backends.mkldnn.flags(enabled=False):
        return F.conv2d(x, w)


TOKENS = torch.randint(40, (512,), generator=torch.Generator().manual_seed(0))
STOCK = {
    "embedding": lambda: backward(lambda w: F.embedding(TOKENS, w), (40, 32)),
    "rare tokens": lambda: backward(lambda w: F.embedding(TOKENS[:30], w), (40, 64)),
    "layer norm": lambda: backward(lambda x, w, b: F.layer_norm(x, (64,), w, b), (4, 75, 64), (64,), (64,)),
    "max pool": lambda: backward(lambda x: F.max_pool2d(x, 5, 1), (2, 4, 24, 24)),
    "convolution": lambda: backward(without_onednn, (32, 8, 6, 6), (8, 8, 1, 1)),
    "log softmax": lambda: F.log_softmax(normal(64, 10, dtype=BF16) * 4, -1),
    "batch norm": lambda: F.batch_norm(normal(8, 16, 6, 6, dtype=BF16) + 24, None, None, training=True),
}


@pytest.mark.parametrize("name", STOCK)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_real_loss_of_pytorch_is_marked_as_stock(opcheck, tmp_path, name, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.backends.mkldnn.flags(enabled=False), package.capture(tmp_path / "dump"):
            STOCK[name]()
    finally:
        torch.set_num_threads(before)
    findings = [
        r for r in opcheck("--input", tmp_path / "dump")["results"] if r["verdict"] in ("warn", "fail")
    ]
    assert findings
    for result in findings:
        assert result["stock"] == "PyTorch on a CPU" and result["cause"].endswith("-precision"), result[
            "message"
        ]


def embedding_gradient(block, change=lambda y: y):
    g = normal(512, 32, dtype=BF16)
    table = torch.zeros(40, 32, dtype=BF16)
    for rows, tokens in zip(g.split(block), TOKENS.split(block), strict=True):
        table += torch.zeros(40, 32).index_add(0, tokens, rows.float()).bfloat16()
    return "embedding_backward", {"grad_output": g, "input": TOKENS, "weight": table}, change(table)


def test_a_loss_is_stock_only_on_its_own_device_and_without_a_further_fault(judged):
    calls = {
        "cuda": embedding_gradient(32),
        "cpu": embedding_gradient(1),
        "neither": embedding_gradient(8),
        "spoiled": embedding_gradient(32, lambda y: spoiled(y, 0.3)),
        "a little": embedding_gradient(32, lambda y: spoiled(y, 0.02)),
    }
    results = judged(H100, calls)
    assert all(result["verdict"] != "pass" for result in results.values())
    assert {name: r["stock"] for name, r in results.items() if r["stock"]} == {"cuda": "PyTorch on CUDA"}
    assert [name for name, result in judged({"device": "cpu"}, calls).items() if result["stock"]] == ["cpu"]


def test_atomic_additions_are_stock_in_any_order(judged):
    source, table = normal(512, 32, dtype=BF16), torch.zeros(40, 32, dtype=BF16)
    y = table.clone()
    for row in torch.randperm(512, generator=torch.Generator().manual_seed(1)):
        y[TOKENS[row]] += source[row]
    inputs = {"grad_output": source, "input": table, "index": TOKENS}
    calls = {
        "sound": ("index_select_backward", inputs, y, {"dim": 0}),
        "high": ("index_select_backward", inputs, y * 1.05, {"dim": 0}),
    }
    results = judged(H100, calls)
    assert (results["sound"]["stock"], results["high"]["stock"]) == ("PyTorch on CUDA", None)


def test_a_known_loss_in_one_output_does_not_hide_a_fault_in_another(judged):
    x, g = (normal(600, 64, seed=seed, dtype=BF16) for seed in (0, 1))
    inputs = {
        "grad_output": g,
        "input": x,
        "weight": torch.ones(64, dtype=BF16),
        "bias": torch.zeros(64, dtype=BF16),
    }
    wide = x.double().requires_grad_()
    (of_input,) = torch.autograd.grad(F.layer_norm(wide, (64,)), wide, g.double())
    of_bias = sum(g[1:], g[0])
    attributes = {"normalized_shape": [64], "wrt": "input,bias"}
    calls = {
        name: ("layer_norm_backward", inputs, ((of_input * gain).bfloat16(), of_bias), attributes)
        for name, gain in (("stock", 1), ("also high", 1.02))
    }
    results = judged({"device": "cpu"}, calls)
    assert results["stock"]["stock"] and results["stock"]["verdict"] == "fail"
    assert not results["also high"]["stock"] and results["also high"]["worst"]["output"] == 0


def test_layer_norm_s_losses_are_stock_where_its_saved_statistics_are_not_recorded(judged):
    x, w, b = (
        normal(*shape, seed=i, dtype=BF16).requires_grad_()
        for i, shape in enumerate([(96, 64), (64,), (64,)])
    )
    g = normal(96, 64, seed=9, dtype=BF16)
    gradients = torch.autograd.grad(F.layer_norm(x, (64,), w, b), (x, w, b), g)
    inputs = {"grad_output": g, "input": x, "weight": w, "bias": b}
    result = judged({}, {"norm": ("layer_norm_backward", inputs, gradients, {"normalized_shape": [64]})})[
        "norm"
    ]
    assert result["stock"] == "PyTorch on a CPU", result["message"]


def test_stock_findings_come_last_and_briefly(program, opcheck, tmp_path):
    x = normal(64, 64)
    dump = write(
        tmp_path, H100, {"embedding": embedding_gradient(32), "gelu": ("gelu", {"input": x}, x * 0.5)}
    )
    text = subprocess.run([program, "--input", dump], capture_output=True, text=True).stdout
    assert text.index("FAIL gelu") < text.index("PyTorch on CUDA") and text.count("worst") == 1
    assert [finding["stock"] for finding in opcheck("--input", dump)["findings"]] == [None, "PyTorch on CUDA"]


# The matrices of Lavin and Gray (2016): Bᵀ, G and Aᵀ.
WINOGRAD = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def winograd(x, w, side, keep=lambda t: t):
    b, g, a = (torch.tensor(matrix, dtype=torch.float32) for matrix in WINOGRAD[side])
    tiles = F.pad(x.float(), (1, 1, 1, 1)).unfold(2, side + 2, side).unfold(3, side + 2, side)
    sums = torch.einsum(
        "ncyxij,kcij->nkyxij", keep(b @ tiles @ b.T).float(), keep(g @ w.float() @ g.T).float()
    )
    return (a @ sums @ a.T).transpose(3, 4).reshape(len(x), len(w), *x.shape[2:]).to(x.dtype)


def by_fft(x, w):
    size = [side + 2 for side in x.shape[2:]]
    spectrum = torch.einsum("ncij,kcij->nkij", torch.fft.rfft2(x, size), torch.fft.rfft2(w.flip(2, 3), size))
    return torch.fft.irfft2(spectrum, size)[..., 1:-1, 1:-1]


def test_fast_algorithms_are_named_by_the_pattern_of_their_errors(judged, seed):
    # Bright and dark places, as activations have.
    x = normal(2, 16, 16, 16, seed=seed).relu() * torch.exp(2.5 * normal(2, 1, 16, 16, seed=seed + 50)).clamp(
        max=100
    )
    w = normal(16, 16, 3, 3, seed=seed + 100) / 12
    exact = F.conv2d(x.double(), w.double(), padding=1).float()
    halves = x.half(), w.half()

    def call(y, operands=(x, w)):
        return "conv2d", dict(zip(("input", "weight"), operands, strict=True)), y, {"padding": 1}

    named = {
        "F(4×4, 3×3):": call(winograd(x, w, 4)),
        "F(4×4, 3×3), with the transforms in TF32": call(winograd(x, w, 4, lambda t: with_bits(t, 10))),
        "F(2×2, 3×3), with the transforms in fp16": call(winograd(*halves, 2, torch.Tensor.half), halves),
        "F(4×4, 3×3), with the transforms in fp16": call(winograd(*halves, 4, torch.Tensor.half), halves),
        "FFT": call(by_fft(x, w)),
        "Winograd": (
            "conv2d_backward",
            {"grad_output": x, "input": x, "weight": w},
            winograd(x, w.transpose(0, 1).flip(2, 3), 4),
            {"padding": 1, "wrt": "input"},
        ),
    }
    others = {
        "relative noise": call(exact * (1 + 1e-4 * normal(*exact.shape, seed=7))),
        "absolute noise": call(exact + 1e-2 * normal(*exact.shape, seed=7)),
        "spoiled": call(spoiled(winograd(x, w, 4), 0.01)),
    }
    # As PyTorch's CPU kernel does it: the nine taps are added in 16 bits.
    taps = torch.eye(9).reshape(9, 3, 3)
    by_taps = sum(F.conv2d(halves[0].float(), halves[1].float() * tap, padding=1).half() for tap in taps)
    assert "convolves" not in judged({}, {"taps": call(by_taps, halves)})["taps"]["message"]
    results = judged({}, named | others)
    for words in named:
        assert results[words]["verdict"] == "warn" and words in results[words]["message"], (
            words,
            results[words]["message"],
        )
    for name in others:
        assert results[name]["verdict"] == "fail" and "convolves" not in results[name]["message"], name
