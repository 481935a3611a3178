"""Calls that are large enough to take quicker ways than the random ones do."""

import random

import pytest
import torch
import torch.nn.functional as F
from draw import call, size
from msprobe_dump import Dump
from test_gradients import last_node_entry
from test_operators import expect, record, rounded_once, spoil
from torch import randint, randn


def hold(opcheck, folder, calls, compute):
    """Each call passes, and fails with one wrong element."""
    expect({"pass"}, opcheck("--input", record(folder / "sound", calls, compute)))
    wrong = record(folder / "wrong", calls, lambda each: spoil(compute(each)))
    expect({"fail"}, opcheck("--input", wrong))


def hold_gradients(opcheck, folder, calls):
    for verdict, change in [("pass", list), ("fail", lambda gradients: [*spoil(gradients)])]:
        dump = Dump(folder / verdict)
        for each in calls:
            results, incoming, gradients = last_node_entry(each)
            dump.add_backward(
                dump.add(each.api, each.args, each.kwargs, results), incoming, change(gradients)
            )
        dump.save()
        document = opcheck("--input", folder / verdict, "--direction", "backward")
        expect({verdict}, document)
        assert len(document["results"]) == len(calls)


def test_transposed_convolutions_with_wide_strides(opcheck, tmp_path, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    calls = []
    for rank, side, widest in [(1, 700, 40), (2, 24, 8), (2, 24, 8), (3, 8, 4)]:
        stride = [size(widest, widest // 2 + 1) for _ in range(rank)]
        taps = [size(2 * n + 1, n - 1) for n in stride]
        padding, extra = [size(n - 1, 0) for n in taps], [size(n - 1, 0) for n in stride]
        dilation = [1] * (rank - 1) + [size(2) if rank > 1 else 1]
        x, weight = randn(2, 16, *[side] * rank), randn(16, 3, *taps)
        calls.append(
            call(
                f"Functional.conv_transpose{rank}d", x, weight, randn(6), stride, padding, extra, 2, dilation
            )
        )
    hold(opcheck, tmp_path / "forward", calls, rounded_once)
    strided = [
        call("Functional.conv2d", randn(2, 6, 99, 101), randn(32, 3, 7, 4), None, [3, 5], [4, 1], 1, 2)
    ]
    hold_gradients(opcheck, tmp_path / "backward", strided)


def test_an_infinity_reaches_only_its_own_window_of_a_wide_stride(opcheck, tmp_path):
    x = randn(1, 16, 2000)
    x[0, 3, 1000] = torch.inf
    calls = [call("Functional.conv_transpose1d", x, randn(16, 2, 25), None, 16)]
    expect({"pass"}, opcheck("--input", record(tmp_path, calls, rounded_once)))


def test_many_pieces_are_joined(opcheck, tmp_path):
    torch.manual_seed(0)
    pieces = [randn(3, 1 + number % 4, 2) for number in range(25)]
    calls = [call("Torch.cat", pieces, 1), call("Torch.stack", pieces[::4], -2)]
    mixed = [piece.half() if number % 2 else piece for number, piece in enumerate(pieces)]
    hold(opcheck, tmp_path / "forward", [*calls, call("Torch.cat", mixed, 1)], lambda each: [each.run()])
    hold_gradients(opcheck, tmp_path / "backward", calls)


def test_wide_integers_are_exact_to_the_last_bit(opcheck, tmp_path):
    torch.manual_seed(0)
    x, y = randint(-(2**63), 2**63 - 1, (2, 50, 100))
    calls = [call(f"Torch.{name}", x, y) for name in ["add", "sub", "mul", "maximum"]]
    calls += [call("Torch.cumsum", x, 1), call("Torch.mul", x.int(), y.int()), call("Tensor.clone", x)]
    calls.append(call("Torch.div", x, y >> 40, rounding_mode="floor"))
    expect({"pass"}, opcheck("--input", record(tmp_path / "sound", calls, lambda each: each.run())))

    def off_by_one(each):
        result = each.run()
        result[31, 41] ^= 1
        return result

    results = opcheck("--input", record(tmp_path / "wrong", calls, off_by_one))["results"]
    found = [(r["verdict"], r["metrics"]["beyond"], r["worst"]["index"]) for r in results]
    assert found == [("fail", 1, [31, 41])] * len(calls)


def test_an_order_may_swap_ties_but_not_neighbours(opcheck, tmp_path):
    x = torch.tensor([0.0, 2, -0.0, torch.nan, -torch.inf, 2, -3])
    wide = torch.tensor([2**62 + 1, 2**62, -5])
    dump = Dump(tmp_path)
    for values, order in [
        (x, [4, 6, 2, 0, 5, 1, 3]),
        (x, [4, 6, 0, 0, 1, 5, 3]),
        (wide, [2, 1, 0]),
        (wide, [2, 0, 1]),
    ]:
        dump.add("Torch.argsort", [values], {}, torch.tensor(order))
    for order in [[3, 5], [3, 0]]:
        dump.add("Torch.topk", [x, 2], {}, (x[order], torch.tensor(order)))
    dump.save()
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass", "fail"] * 3


def linear_results(opcheck, folder, x, weight, bias, outputs, *options):
    dump = Dump(folder)
    for output in outputs:
        dump.add("Functional.linear", [x, weight, bias], {}, output)
    dump.save()
    return opcheck("--input", folder, *options)["results"]


def test_the_errors_of_an_fp32_product_are_the_kernels_own(opcheck, tmp_path):
    torch.manual_seed(0)
    x, weight, bias = randn(300, 700), randn(260, 700), randn(260)
    exact = F.linear(x.double(), weight.double(), bias.double())
    outputs = [F.linear(x, weight, bias), exact.float()]
    for result, output in zip(
        linear_results(opcheck, tmp_path, x, weight, bias, outputs), outputs, strict=True
    ):
        error, metrics = (output - exact).abs(), result["metrics"]
        assert result["verdict"] == "pass"
        assert metrics["rms"] == pytest.approx(error.square().mean().sqrt().item(), rel=0.15)
        assert 0.45 * error.max() <= metrics["max_abs"] <= 1.0001 * error.max()
        assert result["worst"]["exact"] == pytest.approx(
            exact[tuple(result["worst"]["index"])].item(), abs=1e-11
        )


@pytest.mark.parametrize("kind", ["normal", "equal", "positive", "absorbed", "cancelling", "tiny", "huge"])
def test_an_fp32_product_has_the_verdict_of_fp64_on_both_sides_of_its_budget(opcheck, tmp_path, kind):
    torch.manual_seed(0)
    x, weight = randn(192, 512), randn(192, 512)
    if kind == "equal":
        x, weight = x[:, :1].repeat(1, 512), weight[:, :1].repeat(1, 512)
    elif kind == "positive":
        x, weight = x.abs(), weight.abs()
    elif kind == "absorbed":  # Each short sum starts with a term that swallows the others
        x, weight = torch.full_like(x, 2.0**-24), 0.9 + torch.rand_like(weight) / 10
        x[:, ::128], x[:, 64::128], weight[:, ::64] = 1, -1, 1
    elif kind == "cancelling":
        x, weight = x + 100, weight - weight.mean(1, keepdim=True)
    x *= {"tiny": 1e-18, "huge": 1e18}.get(kind, 1)
    exact = x.double() @ weight.double().T

    def moved(distance):
        output = exact.clone()
        output[5, 177] += distance
        return output.float()

    gross = linear_results(opcheck, tmp_path / "gross", x, weight, None, [moved(exact.abs().max())])[0]
    budget = gross["worst"]["allowed"]
    outputs = [moved(share * budget) for share in (0.3, -0.9, 0.9, -1.1, 1.1)]
    results = linear_results(opcheck, tmp_path / "near", x, weight, None, outputs)
    assert [r["metrics"]["beyond"] for r in results] == [0, 0, 0, 1, 1]


def test_the_gradients_of_many_pieces_are_joined(opcheck, tmp_path):
    torch.manual_seed(0)
    x = randn(3, 23, 2)
    calls = [call("Torch.unbind", x, -2), call("Torch.split", x, 3, 1), call("Torch.chunk", x, 6, 1)]
    hold_gradients(opcheck, tmp_path, calls)


def test_long_products_and_running_products(opcheck, tmp_path):
    torch.manual_seed(0)
    x = 1 + randn(3, 5001, dtype=torch.float64) / 100
    calls = [call("Torch.prod", x, 1), call("Torch.cumprod", x, 1), call("Torch.cumprod", x.T[:1024], 0)]
    hold(opcheck, tmp_path / "forward", calls, rounded_once)
    hold_gradients(opcheck, tmp_path / "backward", calls)


@pytest.mark.parametrize("rows", [8, 160])
def test_wrong_rows_are_counted_where_each_block_is_one_tile(opcheck, tmp_path, rows):
    torch.manual_seed(0)
    x = torch.rand(160, 2048)
    y = x.cumsum(1)
    y[:rows] *= 1.1
    y[rows - 1, 7] += 1000
    (result,) = opcheck("--input", record(tmp_path, [call("Torch.cumsum", x, 1)], lambda _: y))["results"]
    assert (result["verdict"], result["worst"]["index"]) == ("fail", [rows - 1, 7])
    assert result["metrics"]["beyond"] == rows * 2048
