"""`cumprod` is a formula and a case, with no entry in any table. Every command must work with it."""

import torch
from msprobe_dump import Dump

from opcheck import capture

X = torch.linspace(4, 6, 32).reshape(4, 8)


def recorded(folder, y):
    dump = Dump(folder)
    dump.add("Torch.cumprod", [X, 1], {}, y)
    dump.add("Torch.sqrt", [y], {}, y.sqrt())
    dump.save()
    return folder


def test_compare_blames_it(opcheck, tmp_path):
    wrong, right = recorded(tmp_path / "a", X.cumprod(1) * 1.01), recorded(tmp_path / "b", X.cumprod(1))
    found = opcheck("compare", "--input", wrong, "--golden", right)
    assert found["blamed"] == ["step0/rank0/Torch.cumprod.0.forward"]


def test_overflow_finds_that_its_result_does_not_fit(opcheck, tmp_path):
    with capture(tmp_path):
        X.half().cumprod(1).sqrt()
    found = opcheck("overflow", "--input", tmp_path)
    assert (found["origin"], found["outbreaks"][0]["fault"]) == ("step0/rank0/cumprod.0.forward", "range")


def test_advise_keeps_it_wide_only_where_it_overflows(opcheck, tmp_path):
    with capture(tmp_path):
        X.cumprod(1)
    for dtype, kept in {"fp16": ["cumprod"], "bf16": []}.items():
        advice = opcheck("advise", "--input", tmp_path, "--dtype", dtype)["advice"]
        assert [rule["op"] for rule in advice["keep_in_fp32"]] == kept
