"""What a call must return, apart from its values: the dtypes, every output, and a random mask."""

import json

import pytest
import torch
from msprobe_dump import Dump
from safetensors.torch import load_file, save_file
from test_aten import index_of

from opcheck import capture

F = torch.nn.functional


def rewritten(opcheck, folder, work, op, change):
    """The result for the captured call of `op`, after `change` has had its list of outputs."""
    with capture(folder):
        work()
    index = index_of(folder)
    records = list(map(json.loads, index.read_text().splitlines()))
    (record,) = [r for r in records if r.get("op", "").partition(".")[0] == f"aten::{op}"]
    outputs = change(
        [y and load_file(index.parent / y["file"])[y["key"]].reshape(y["shape"]) for y in record["outputs"]]
    )
    names = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float8_e4m3fn: "fp8_e4m3"}
    for i, y in enumerate(outputs):
        if y is None:
            record["outputs"][i] = None
            continue
        save_file({"y": y}, index.parent / f"{i}.safetensors")
        dtype = names.get(y.dtype, str(y.dtype).removeprefix("torch."))
        record["outputs"][i] = {
            "file": f"{i}.safetensors",
            "key": "y",
            "dtype": dtype,
            "shape": list(y.shape),
        }
    index.write_text("".join(json.dumps(r) + "\n" for r in records))
    (result,) = opcheck("--input", folder, "--id", record["id"])["results"]
    return result


def norm_step():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(4, 16), 16, 16])
    F.layer_norm(x, [16], weight, bias).backward(torch.randn(4, 16))


X = torch.linspace(-3, 3, 600).sin().reshape(2, 300)
CALLS = {
    "mm": lambda: X @ X.T,
    "clone": X.clone,
    "sum": lambda: X.sum(1),
    "cat": lambda: torch.cat([X, X.bfloat16()]),
    "_softmax": lambda: X.softmax(1),
    "topk": lambda: X.topk(5),
    "native_layer_norm": norm_step,
    "native_layer_norm_backward": norm_step,
}


@pytest.mark.parametrize("op", CALLS)
def test_below_autocast_each_output_has_its_dtype(opcheck, tmp_path, op):
    assert rewritten(opcheck, tmp_path / "same", CALLS[op], op, list)["verdict"] == "pass"
    for dtype in [torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.bool]:
        for place in (0, -1):

            def converted(outputs, dtype=dtype, place=place):
                outputs[place] = outputs[place].to(dtype)
                return outputs

            result = rewritten(opcheck, tmp_path / f"{dtype}{place}", CALLS[op], op, converted)
            assert result["verdict"] == "fail", (dtype, place, result["message"])


@pytest.mark.parametrize(
    ("op", "lost", "named"),
    [
        ("native_layer_norm_backward", {1, 2}, "the gradient of weight and the gradient of bias"),
        ("native_layer_norm_backward", {0, 1, 2}, "the gradient of input"),
        ("native_layer_norm", {1}, "output 1"),
        ("topk", {1}, "output 1"),
    ],
)
def test_an_undefined_output_fails(opcheck, tmp_path, op, lost, named):
    result = rewritten(
        opcheck, tmp_path, CALLS[op], op, lambda ys: [None if i in lost else y for i, y in enumerate(ys)]
    )
    assert result["verdict"] == "fail" and named in result["message"]


def test_a_function_may_run_under_autocast_but_not_in_fp8_or_with_a_piece_missing(opcheck, tmp_path):
    dump = Dump(tmp_path)
    dump.add("Torch.mm", [X, X.T], {}, X.bfloat16() @ X.T.bfloat16())
    dump.add("Torch.mm", [X / 9, X.T], {}, (X / 9 @ X.T).to(torch.float8_e4m3fn))
    dump.add("Torch.amax", [X, 1], {}, X.amax(1).bfloat16())
    dump.add("Torch.chunk", [X, 3, 1], {}, X.chunk(3, 1)[:2])
    dump.save()
    assert [r["verdict"] for r in opcheck("--input", tmp_path)["results"]] == ["pass", "warn", "warn", "fail"]


def draws(*shape, p=0.25):
    return torch.rand(shape) < p


DROPPED = {
    "first quarter": lambda x: torch.arange(x.numel()).reshape(x.shape) < x.numel() // 4,
    "every fourth": lambda x: torch.arange(x.numel()).reshape(x.shape) % 4 == 0,
    "one row for all": lambda x: (torch.randperm(128) < 32).expand(x.shape),
    "whole rows": lambda x: (torch.randperm(64) < 16)[:, None].expand(x.shape),
    "pairs": lambda x: draws(64, 64).repeat_interleave(2, 1),
    "a period of 1000": lambda x: (torch.randperm(1000) < 250).repeat(9)[: x.numel()].reshape(x.shape),
    "smallest": lambda x: x.abs() < x.abs().quantile(0.25),
    "only negative": lambda x: (x < 0) & draws(*x.shape, p=0.5),
    "none in the last rows": lambda x: draws(*x.shape, p=0.26) & (torch.arange(64) < 62)[:, None],
}


def test_a_mask_with_the_right_rate_fails_if_it_has_a_pattern(opcheck, tmp_path, seed):
    torch.manual_seed(seed)
    dump = Dump(tmp_path)
    for dropped in DROPPED.values():
        x = torch.randn(64, 128)
        dump.add("Functional.dropout", [x, 0.25], {}, torch.where(dropped(x), 0, x / 0.75))
    dump.save()
    for name, result in zip(DROPPED, opcheck("--input", tmp_path)["results"], strict=True):
        assert result["verdict"] == "fail" and "not random" in result["message"], name


def test_real_masks_pass(opcheck, tmp_path, seed):
    torch.manual_seed(seed)
    dump = Dump(tmp_path)
    for shape in [(1,), (7,), (3, 40), (2, 3, 17, 17), (200, 1), (64, 128)]:
        for p in [0.001, 0.1, 0.5, 0.9, 0.999]:
            for x in [torch.randn(shape), torch.randn(shape).relu(), torch.ones(shape).bfloat16()]:
                dump.add("Functional.dropout", [x, p], {}, F.dropout(x, p))
    dump.save()
    assert {r["verdict"] for r in opcheck("--input", tmp_path)["results"]} == {"pass"}


def test_a_saved_case_may_lack_a_gradient_unless_it_was_asked_for(opcheck, tmp_path):
    tensors = {"grad_output": X.cos(), "input": X, "other": X + 1, "output_0": X.cos() * (X + 1)}
    save_file(tensors, tmp_path / "call.safetensors")
    for flags, verdict in {(): "pass", ("--attr", "wrt=input,other"): "fail"}.items():
        (result,) = opcheck("--op", "mul_backward", "--input", tmp_path, *flags)["results"]
        assert result["verdict"] == verdict and "the gradient of other" in result["message"]
