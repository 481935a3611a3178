"""The forms of CUDA's and Ascend's kernels: in checks, where a NaN began, and between two runs."""

import json
import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from device_calls import Form, ascend_forms, batch_norm_forms, cuda_forms, npu_attention_forms, write
from msprobe_dump import Dump
from test_aten import judged, spoil_outputs
from test_operators import expect
from torch import randn

from opcheck import capture


def forms_on(device):
    torch.manual_seed(0)
    return list({"cuda": cuda_forms, "npu": ascend_forms}[device]())


def spoiled(form, number):
    """The first element of one output is changed, which is never padding."""
    outputs = list(form.outputs)
    y = outputs[number] = outputs[number].clone(memory_format=torch.contiguous_format)
    first = y.view(-1)[0]
    first.copy_(first + 1 + y.nan_to_num(posinf=0).abs().max() if y.is_floating_point() else ~first)
    return form._replace(outputs=outputs)


def verdicts(opcheck, folder, *options):
    return [result["verdict"] for result in opcheck("--input", folder, *options)["results"]]


@pytest.mark.parametrize("device", ["cuda", "npu"])
def test_each_form_passes(opcheck, tmp_path, device):
    expect({"pass"}, opcheck("--input", write(tmp_path, forms_on(device), device)))


@pytest.mark.parametrize("device", ["cuda", "npu"])
def test_one_wrong_element_of_any_output_fails(opcheck, tmp_path, device):
    twins = [spoiled(form, number) for form in forms_on(device) for number in form.checked]
    expect({"fail"}, opcheck("--input", write(tmp_path, twins, device)))


@pytest.mark.parametrize(("device", "other"), [("cuda", "cpu"), ("npu", "cuda"), ("npu", "cpu")])
def test_a_form_of_one_device_is_a_fault_on_another(opcheck, tmp_path, device, other):
    own = [form for form in forms_on(device) if form.is_own]
    expect({"fail", "error"}, opcheck("--input", write(tmp_path, own, other)))
    expect({"pass"}, opcheck("--input", tmp_path, "--device", {"cuda": "h100", "npu": "ascend-910b"}[device]))


@pytest.mark.parametrize("device", ["cuda", "npu"])
def test_a_record_that_lacks_an_argument_or_an_output_is_reported_as_such(opcheck, tmp_path, device):
    lacking = []
    for form in {form.op: form for form in forms_on(device)}.values():
        for lost in form.arguments:
            lacking.append(form._replace(arguments={n: x for n, x in form.arguments.items() if n != lost}))
        lacking += [form._replace(outputs=form.outputs[:count]) for count in range(len(form.outputs))]
    write(tmp_path, lacking, device)
    for command in ([], ["overflow"]):
        assert "a fault in opcheck" not in json.dumps(opcheck(*command, "--input", tmp_path))


@pytest.mark.parametrize(
    ("name", "saves_variance"), [("Ascend910B3", True), ("Ascend910_9382", True), ("Ascend950PR_9599", False)]
)
def test_what_a_batch_norm_saves_depends_on_the_chip(opcheck, tmp_path, name, saves_variance):
    forms = [
        form
        for each in (saves_variance, not saves_variance)
        for form in batch_norm_forms("aten::native_batch_norm", each)
    ]
    assert verdicts(opcheck, write(tmp_path, forms, "npu", device_name=name)) == [
        "pass",
        "pass",
        "fail",
        "fail",
    ]


@pytest.mark.parametrize(
    ("environment", "verdict"),
    [
        ({"switches": {"npu.compatible_impl": True}}, "fail"),
        ({"variables": {"TORCH_NPU_USE_COMPATIBLE_IMPL": "1"}}, "fail"),
        (
            {"variables": {"TORCH_NPU_USE_COMPATIBLE_IMPL": "1"}, "switches": {"npu.compatible_impl": False}},
            "pass",
        ),
    ],
)
def test_ascends_gelu_obeys_approximate_only_with_the_compatible_kernels(
    opcheck, tmp_path, environment, verdict
):
    x = torch.linspace(-4, 4, 99)
    given, tanh = {"self": x, "approximate": "none"}, F.gelu(x, approximate="tanh")
    results = [tanh, F.gelu(x), x * torch.sigmoid(1.702 * x)]
    forms = [*(Form("aten::gelu", given, [y]) for y in results), Form("npu::npu_gelu", given, [tanh])]
    assert verdicts(opcheck, write(tmp_path, forms, "npu", **environment)) == [
        verdict,
        "pass",
        "fail",
        "fail",
    ]


@pytest.mark.parametrize(("location", "verdict"), [("npu:0", "pass"), ("cuda:0", "fail")])
def test_msprobes_tensor_files_tell_the_device(opcheck, tmp_path, location, verdict):
    x, g = torch.linspace(-4, 4, 99).requires_grad_(), randn(99)
    y, image = F.gelu(x, approximate="tanh"), randn(1, 2, 4, 4)
    dump = Dump(tmp_path)
    with mock.patch("torch.serialization.location_tag", return_value=location):
        dump.add_backward(dump.add("Functional.gelu", [x], {}, y), [g], torch.autograd.grad(y, x, g))
        results = F.max_pool2d(image, 2), torch.ones(1, 2, 4, 64, dtype=torch.int8)
        dump.add("Functional.max_pool2d", [image, 2], {"return_indices": True}, results)
    dump.save()
    assert verdicts(opcheck, tmp_path) == [verdict, verdict, verdict.replace("fail", "error")]
    assert verdicts(opcheck, tmp_path, "--device", "ascend-910b") == ["pass"] * 3


def test_msprobes_entries_have_todays_schemas_too(opcheck, tmp_path):
    dump = Dump(tmp_path)
    forms = [form for form in forms_on("npu") if "grad" not in form.op and "backward" not in form.op]
    for form in forms:
        if form.op.startswith("npu::") and "cast" not in form.op and "conv_transpose" not in form.op:
            for each in (form, spoiled(form, 0)):
                dump.add(each.op.replace("npu::", "NPU."), [], each.arguments, each.outputs)
    dump.save()
    assert verdicts(opcheck, tmp_path) == ["pass", "fail"] * (len(dump.entries) // 2)


def test_a_new_argument_is_tolerated_only_at_its_default(opcheck, tmp_path):
    form = next(npu_attention_forms())
    forms = [
        form._replace(arguments=form.arguments | {"new": x})
        for x in (None, False, 0, "", [], 1, "on", randn(2))
    ]
    assert verdicts(opcheck, write(tmp_path / "npu", forms, "npu")) == ["pass"] * 5 + ["skip"] * 3

    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define("npu_silu(Tensor self, int level=3) -> Tensor")
        library.impl("npu_silu", lambda x, level=3: F.silu(x), "CPU")
        x = randn(9)
        with capture(tmp_path / "captured"):
            torch.ops.npu.npu_silu(x), torch.ops.npu.npu_silu(x, 4)
    assert verdicts(opcheck, tmp_path / "captured") == ["pass", "skip"]


def test_a_capture_says_which_rotary_tables_require_a_gradient(tmp_path):
    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define("npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2) -> Tensor")
        library.impl("npu_rotary_mul_backward", lambda g, *_: g.clone(), "CPU")
        x, table = randn(4), randn(4, requires_grad=True)
        with torch.no_grad(), capture(tmp_path):
            torch.ops.npu.npu_rotary_mul_backward(x, x, x, table)
    record = json.loads((tmp_path / "opcheck.jsonl").read_text().splitlines()[1])
    assert record["attributes"]["output_mask"] == [1, 0, 1]


def test_a_product_must_give_the_dtype_that_it_names(opcheck, tmp_path):
    x = randn(8, 8).bfloat16()
    form = Form("aten::mm.dtype", {"self": x, "mat2": x, "out_dtype": "fp32"}, [x @ x])
    assert verdicts(opcheck, write(tmp_path, [form], "cuda")) == ["fail"]


@pytest.mark.parametrize("device", ["cuda", "npu"])
def test_only_values_of_the_computation_are_the_origin_of_a_nan(opcheck, tmp_path, device):
    forms = forms_on(device)
    assert opcheck("overflow", "--input", write(tmp_path / "sound", forms, device))["outbreaks"] == []
    form = next(form for form in forms if "efficient" in form.op or "npu_fusion" in form.op)
    form.outputs[1] = form.outputs[1].clone()
    form.outputs[1][0, 0, 0] = math.inf
    (outbreak,) = opcheck("overflow", "--input", write(tmp_path / "faulty", [form], device))["outbreaks"]
    assert outbreak["what"].startswith("output.1")


def with_other_leftovers(form):
    """The same call in a run whose padding, workspaces, masks and unwritten outputs hold something else."""

    def changed(name, x):
        if not torch.is_tensor(x):
            return x
        if x.dtype in (torch.int8, torch.uint8) or name in ("seed", "offset", "philox_seed", "rng_state"):
            return x + 1
        return x.nan_to_num(7.0, math.inf) if x.is_floating_point() else x + (name == "output")

    arguments = {name: changed(name, x) for name, x in form.arguments.items()}
    return form._replace(arguments=arguments, outputs=[changed("output", y) for y in form.outputs])


@pytest.mark.parametrize("device", ["cuda", "npu"])
def test_only_values_of_the_computation_are_a_difference(opcheck, tmp_path, device):
    forms = forms_on(device)
    golden = write(tmp_path / "golden", forms, device)
    twin = write(tmp_path / "twin", map(with_other_leftovers, forms), device)
    report = opcheck("compare", "--input", twin, "--golden", golden)
    assert {pair["role"] for pair in report["pairs"]} == {"same"}
    forms[0] = spoiled(forms[0], 1)
    assert (
        opcheck("compare", "--input", write(tmp_path / "faulty", forms, device), "--golden", golden)[
            "exit_status"
        ]
        == 1
    )


def test_a_variance_is_not_compared_with_a_scale(opcheck, tmp_path):
    for device in ("npu", "cuda"):
        torch.manual_seed(0)
        write(tmp_path / device, batch_norm_forms("aten::native_batch_norm", device == "npu"), device)
    report = opcheck("compare", "--input", tmp_path / "npu", "--golden", tmp_path / "cuda")
    assert [pair["role"] for pair in report["pairs"]] == ["same", "same"]


@pytest.fixture
def scaled_steps(tmp_path):
    """Steps with and without an overflow. The fused optimizer unscales the gradients itself."""
    torch.manual_seed(0)
    for fused in (True, False):
        weights = [torch.nn.Parameter(randn(shape)) for shape in ([9], [])]
        optimizer = torch.optim.Adam(weights, torch.tensor([0.1]) if fused else 0.1, fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=100, growth_interval=2)
        scaler.scale(randn(()))
        with capture(tmp_path / str(fused), ops="_fused_adam_,_amp_*"):
            for last in (1, 1, math.inf):
                weights[0].grad, weights[1].grad = randn(9) * 100, randn(()) * last
                scaler.step(optimizer)
                scaler.update()
    return tmp_path


def test_a_gradient_scalers_kernels(opcheck, scaled_steps):
    report = opcheck("--input", scaled_steps)
    expect({"pass"}, report)
    assert {result["op"] for result in report["results"]} == {"amp_unscale", "amp_update_scale", "adam_step"}


@pytest.mark.parametrize("number", [0, -1])
def test_a_wrong_gradient_flag_or_scale_fails(opcheck, scaled_steps, number):
    spoil_outputs(scaled_steps / "False" / "opcheck.jsonl", lambda record: record["outputs"][number])
    expect({"fail"}, opcheck("--input", scaled_steps / "False"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_batch_norms_running_statistics(opcheck, tmp_path, dtype):
    torch.manual_seed(0)
    norm, x = torch.nn.BatchNorm1d(16, momentum=0.3), (randn(8, 16) * 2 + 1).to(dtype)
    with capture(tmp_path / "dump", ops="native_batch_norm"):
        norm(x)
    expect({"pass"}, judged(opcheck("--input", tmp_path / "dump")))
    form = next(batch_norm_forms("aten::native_batch_norm"))
    form.outputs[4] = 0.8 * form.arguments["running_var"] + 0.2 * form.arguments["input"].var(
        [0, 2], correction=0
    )
    (biased,) = opcheck("--input", write(tmp_path / "biased", [form], "cuda"))["results"]
    assert (biased["verdict"], biased["worst"]["output"]) == ("fail", 4)
