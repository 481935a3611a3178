"""Every ATB operation and form against PyTorch in float64."""

import random

import pytest
import test_atb_attention
import test_atb_forms
import torch
from atb_dump import Nz, write_operation

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def all_forms(seed, dtype):
    random.seed(seed)
    torch.manual_seed(seed)
    families = [*test_atb_forms.FAMILIES, *test_atb_attention.FAMILIES]
    return [form for family in families for form in family(dtype)]


def rounded(value, dtype):
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.dtype == torch.float64 else value


def spoiled(value):
    if isinstance(value, Nz):
        return Nz(spoiled(value.matrices), value.logical)
    y = value.clone(memory_format=torch.contiguous_format)
    flat, place = y.view(-1), random.randrange(y.numel())
    if y.is_floating_point():
        flat[place] += 2 + y.abs().max()
    else:
        # The bf16 values inside a norm are coarser than its int8 result.
        step = 8 if y.dtype == torch.int8 else 1
        flat[place] += -step if flat[place] > 0 else step
    return y


def record(folder, forms, dtype, spoil=False):
    """With `spoil`, each form is written once for each output, with one element of that output wrong."""
    described = {}
    for form in forms:
        for wrong in range(len(form.outputs)) if spoil else [None]:
            outputs = [rounded(y, dtype) for y in form.outputs]
            results = {
                form.written or f"outtensor{n}": spoiled(y) if n == wrong else y
                for n, y in enumerate(outputs)
            }
            name = f"{len(described)}_{form.name}Operation"
            described[f"0_100/0/{name}"] = form.parameters
            write_operation(folder / "0_100/0" / name, form.parameters, form.inputs, results)
            for rank, inputs in enumerate(form.peers, start=1):
                write_operation(
                    folder / f"{rank}_10{rank}/0" / name, form.parameters | {"rank": rank}, inputs, {}
                )
    return described


def expect(verdict, document, described):
    results = {r["id"]: r for r in document["results"]}
    wrong = [
        f"{name} {parameters}: {results[name]['verdict']} {results[name]['message']} {results[name]['worst']}"
        for name, parameters in described.items()
        if (results[name]["verdict"], results[name]["backend"]) != (verdict, "captured")
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_right_outputs_pass(opcheck, tmp_path, seed, dtype):
    described = record(tmp_path, all_forms(seed, dtype), dtype)
    for reference in ["auto", "fp64", "mpfr"]:
        expect("pass", opcheck("--input", tmp_path, "--reference", reference), described)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_wrong_element_of_any_output_fails(opcheck, tmp_path, seed, dtype):
    described = record(tmp_path, all_forms(seed, dtype), dtype, spoil=True)
    expect("fail", opcheck("--input", tmp_path), described)


def test_quantising_by_truncation_fails(opcheck, tmp_path):
    x, scale = (torch.linspace(-9, 9, 200).half(), torch.tensor([0.13]).half())
    form = test_atb_forms.Form("Elewise", {"elewiseType": 17}, [x, scale], [(x / scale).to(torch.int8)])
    described = record(tmp_path, [form], torch.float16)
    expect("fail", opcheck("--input", tmp_path), described)


def test_general_operators_are_replayed(opcheck, tmp_path, seed):
    record(tmp_path, all_forms(seed, torch.float32), torch.float32)
    loose = ["--standard", "tolerance", "--set", "rtol=1e-4", "--set", "atol=1e-3"]
    results = opcheck("--input", tmp_path / "0_100", "--backend", "onednn,eigen", *loose)["results"]
    assert [(r["id"], r["message"]) for r in results if r["verdict"] not in {"pass", "skip"}] == []
    replayed = {r["op"] for r in results if r["verdict"] == "pass"}
    assert replayed >= {"linear", "matmul", "gelu", "silu", "add", "softmax", "layer_norm", "rms_norm"}
