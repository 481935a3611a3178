"""Every operator against PyTorch in float64."""

import random

import pytest
import torch
from calls import random_calls
from msprobe_dump import Dump

NARROW = [torch.float32, torch.float16, torch.bfloat16]


def record(folder, calls, compute):
    dump = Dump(folder)
    for call in calls:
        dump.add(call.api, call.args, call.kwargs, compute(call))
    dump.save()
    return folder


def rounded_once(dtype):
    return lambda call: call.to(torch.float64).run().to(dtype)


def expect(verdicts, document):
    wrong = [r for r in document["results"] if r["verdict"] not in verdicts and r["cause"] != "range"]
    fields = ["id", "backend", "verdict", "shape", "message", "worst"]
    assert not wrong, "\n".join(" ".join(str(r[field]) for field in fields) for r in wrong)


@pytest.mark.parametrize("reference", ["auto", "fp64", "mpfr"])
def test_float64_results_pass(opcheck, tmp_path, seed, reference):
    dump = record(tmp_path, random_calls(seed, torch.float64), lambda call: call.run())
    expect({"pass"}, opcheck("--input", dump, "--reference", reference))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_references_agree_on_correctly_rounded_results(opcheck, tmp_path, seed, dtype):
    dump = record(tmp_path, random_calls(seed, dtype), rounded_once(dtype))
    for reference in ["auto", "fp32", "fp64", "mpfr"]:
        expect({"pass"}, opcheck("--input", dump, "--reference", reference))
    for isa in ["auto", "portable"]:
        strict = opcheck("--input", dump, "--standard", "ulp", "--set", "max_ulp=0.51", "--isa", isa)
        expect({"pass"}, strict)


@pytest.mark.parametrize("dtype", [torch.float64, *NARROW], ids=str)
def test_one_wrong_element_fails(opcheck, tmp_path, seed, dtype):
    def spoiled(call):
        y = rounded_once(dtype)(call).contiguous()
        y.view(-1)[random.randrange(y.numel())] += 2 + y.abs().max()
        return y

    dump = record(tmp_path, random_calls(seed, dtype), spoiled)
    document = opcheck("--input", dump)
    expect({"fail"}, document)
    assert {(r["reference"], r["metrics"]["beyond"]) for r in document["results"]} == {("mpfr", 1)}


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_pytorchs_own_kernels_pass(opcheck, tmp_path, seed, dtype):
    # On the CPU, these keep sums or statistics in 16 bits, which opcheck is right to flag.
    lossy = set() if dtype == torch.float32 else {"log_softmax", "batch_norm"}
    document = opcheck("--input", record(tmp_path, random_calls(seed, dtype), lambda call: call.run()))
    document["results"] = [r for r in document["results"] if r["op"] not in lossy]
    expect({"pass"}, document)


def test_backends_replay_every_operator_that_they_list(opcheck, tmp_path, seed):
    dump = record(tmp_path, random_calls(seed, torch.float32), lambda call: call.run())
    # This is about calling each library rightly. Some of their kernels do miss the budget.
    loose = ["--standard", "tolerance", "--set", "rtol=1e-4", "--set", "atol=1e-3"]
    document = opcheck("--input", dump, "--backend", "captured,onednn,eigen", *loose)
    expect({"pass", "skip"}, document)
    ran = {(r["op"], r["backend"]) for r in document["results"] if r["verdict"] == "pass"}
    listed = {(op["name"], backend) for op in opcheck("ops")["operators"] for backend in op["backends"]}
    assert {pair for pair in listed - ran if pair[0] != "cast"} == set()
