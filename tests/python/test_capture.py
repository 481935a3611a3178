"""What a capture records, and that it changes nothing."""

import contextlib
import copy
import enum
import json
import math
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from opcheck import capture, seed_everything, step
from opcheck.pytorch import recorder
from opcheck.pytorch.environment import describe_device
from opcheck.pytorch.tensors import to_array

F = nn.functional


def records(folder, kind="call"):
    lines = [json.loads(line) for line in (folder / "opcheck.jsonl").read_text().splitlines()]
    assert lines[-1] == {"record": "end"}
    return [line for line in lines if line.get("record") == kind]


def calls(folder, name):
    return [call for call in records(folder) if call["id"].split("/")[2].startswith(name + ".")]


def notes(folder):
    return "\n".join(note["text"] for note in records(folder, "note"))


def flat(folder, reference):
    return load_file(folder / reference["file"])[reference["key"]]


class Net(nn.Module):
    def __init__(self, recompute=None):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 3)
        self.recompute = recompute

    def forward(self, x):
        x = self.stem(x)
        x = (
            self.block(x)
            if self.recompute is None
            else checkpoint(self.block, x, use_reentrant=self.recompute)
        )
        return self.head(x).exp()


def train(model, steps=2):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(2, 4, 8)).float().mean().backward()
        optimizer.step()
    return list(model.state_dict().values())


def infer(model):
    return [model.eval()(torch.randn(2, 4, 8))]


@pytest.mark.parametrize("statistics", [False, True])
@pytest.mark.parametrize(
    ("run", "context"),
    [
        (train, contextlib.nullcontext),
        (train, lambda: torch.autocast("cpu", torch.bfloat16)),
        (infer, torch.no_grad),
        (infer, torch.inference_mode),
    ],
)
def test_results_and_random_numbers_keep_their_bits(tmp_path, run, context, statistics):
    model, results = Net(), []
    for recording in (contextlib.nullcontext(), capture(tmp_path, statistics=statistics)):
        torch.manual_seed(1)
        own = copy.deepcopy(model)
        with recording, context():
            results.append([*run(own), torch.get_rng_state()])
    assert all(torch.equal(a, b) for a, b in zip(*results, strict=True))
    assert "stopped" not in notes(tmp_path)
    assert calls(tmp_path, "addmm") and not calls(tmp_path, "linear")
    assert bool(calls(tmp_path, "_transformer_encoder_layer_fwd")) == (run is infer)


def test_inference_mode_keeps_matmuls_choice_of_kernel(tmp_path):
    model, x = nn.Linear(8, 8), torch.randn(4, 6, 8).transpose(0, 1)
    with torch.inference_mode():
        expected = model(x)
        with capture(tmp_path):
            assert torch.equal(model(x), expected)
    assert calls(tmp_path, "mm") and not calls(tmp_path, "bmm")


def test_compiled_code_stays_compiled(tmp_path):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    model = nn.Sequential(nn.Linear(3, 3), nn.GELU())
    with capture(tmp_path, model):
        torch.compile(model, backend=backend, fullgraph=True)(torch.ones(1, 3))
    assert len(graphs) == 1
    assert len(calls(tmp_path, "gelu")) == 1


@pytest.mark.parametrize("recompute", [None, False, True])
def test_backward_calls_have_their_forward_calls_origin(tmp_path, recompute):
    model = Net(recompute)
    with capture(tmp_path):
        train(model)
    origins = {
        (c["module"], c["step"], c["direction"]) for c in calls(tmp_path, "native_layer_norm_backward")
    }
    assert origins == {(f"block.norm{n}", s, "backward") for n in (1, 2) for s in (0, 1)}
    backward = calls(tmp_path, "convolution_backward")[1]
    assert backward["id"] == "step1/rank0/convolution_backward.0.backward"
    assert backward["module"] == "stem.0"
    assert backward["source"]["code"] == "x = self.stem(x)"
    assert backward["source"]["file"].endswith("test_capture.py") and backward["source"]["file"][0] != "/"
    assert backward["inputs"]["weight"]["parameter"] == "stem.0.weight"
    assert backward["outputs"][0] is None
    assert (
        calls(tmp_path, "native_batch_norm")[0]["inputs"]["running_mean"]["parameter"]
        == "stem.1.running_mean"
    )


def test_arguments_have_the_schemas_names_and_defaults(tmp_path):
    x = torch.ones(2)
    with capture(tmp_path):
        torch.cat([x, x + math.inf]).to(torch.bfloat16)
        torch.ones(2, 2)[:, torch.tensor([1])]
        torch.randperm(3)
    assert calls(tmp_path, "add")[0]["op"] == "aten::add.Tensor"
    assert calls(tmp_path, "add")[0]["attributes"] == {"other": {"float": "Infinity"}, "alpha": 1}
    assert list(calls(tmp_path, "cat")[0]["inputs"]) == ["tensors.0", "tensors.1"]
    assert calls(tmp_path, "_to_copy")[0]["attributes"]["dtype"] == "bf16"
    assert list(calls(tmp_path, "index")[0]["inputs"]) == ["self", "indices.1"]
    assert calls(tmp_path, "randperm")[0]["attributes"]["dtype"] == "int64"


def test_inputs_are_taken_before_the_call_and_producers_pass_through_views(tmp_path):
    x = torch.tensor([1.0, 2.0, 3.0, 4.0])
    with capture(tmp_path):
        y = x * 2
        y[:2].add_(1)
        y[2:].view(2, 1).t().neg()
        torch.sub(y, 1, out=y)
        torch.empty(4).copy_(y)
        torch._foreach_mul_([y], 2)
    add, neg, sub, copied = (calls(tmp_path, name)[0] for name in ("add_", "neg", "sub", "copy_"))
    assert len(records(tmp_path)) == 6
    assert flat(tmp_path, add["inputs"]["self"]).tolist() == [2, 4]
    assert flat(tmp_path, sub["inputs"]["self"]).tolist() == [3, 5, 6, 8]
    assert flat(tmp_path, calls(tmp_path, "_foreach_mul_")[0]["outputs"][0]).tolist() == [4, 8, 10, 14]
    assert neg["inputs"]["self"]["producer"] == {"id": "step0/rank0/mul.0.forward", "output": 0}
    assert sub["inputs"]["self"]["producer"]["id"] == add["id"]
    assert copied["inputs"]["self"]["overwritten"]
    y.resize_(100)  # Tensor.numpy() would have forbidden this


def test_a_write_behind_the_dispatchers_back_is_seen(tmp_path):
    with capture(tmp_path):
        x = torch.arange(40000.0).view(20, 2000)
        x.numpy()[[0, 1]] = x.numpy()[[1, 0]]
        x.neg()
    reference = calls(tmp_path, "neg")[0]["inputs"]["self"]
    assert torch.equal(flat(tmp_path, reference), x.flatten())
    assert "producer" not in reference


def test_a_non_blocking_copy_to_the_host_is_recorded_once_it_has_ended(tmp_path, monkeypatch):
    queue = []

    class Device(TorchDispatchMode):
        """Stands in for a device whose copies end only when something waits for them."""

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            queue.append([to_array(tensor).data for tensor in args[:2]])
            return args[0]

    source, target = torch.arange(4.0), torch.zeros(4)
    monkeypatch.setattr(recorder, "_device", lambda *_: torch.device("xla"))
    monkeypatch.setattr(recorder, "_wait_for_stream", lambda _: np.copyto(*queue.pop()))
    with Device(), capture(tmp_path):
        target.copy_(source, non_blocking=True)
    (call,) = records(tmp_path)
    assert flat(tmp_path, call["outputs"][0]).tolist() == [0, 1, 2, 3]


def test_views_of_a_weight_share_its_file(tmp_path):
    model = nn.Linear(3, 5, bias=False)
    with capture(tmp_path, model), torch.no_grad():
        for view in (model.weight, model.weight.t(), model.weight.expand(2, 5, 3), model.weight.view(15)):
            view.neg()
    inputs = [call["inputs"]["self"] for call in records(tmp_path)]
    assert [each.get("strides") for each in inputs] == [None, [1, 3], [0, 3, 1], None]
    assert len({(each["file"], each["checksum"], each["parameter"]) for each in inputs}) == 1


def test_the_checker_reads_every_layout(tmp_path, opcheck):
    x = torch.randn(4, 5, 6)
    views = [x, x.permute(2, 0, 1), x[1:, ::2, 3:], x[:, :1].expand(4, 7, 6), x.unfold(2, 3, 1), x[0, 0, 0]]
    with capture(tmp_path):
        for view in views:
            view.exp()
    index = tmp_path / "opcheck.jsonl"
    index.write_text(index.read_text().replace("aten::exp", "exp").replace('"self"', '"input"'))
    assert [result["verdict"] for result in opcheck("--input", tmp_path)["results"]] == ["pass"] * len(views)


def test_statistics_are_wide_and_count_special_values(tmp_path):
    large = torch.full((70000,), 60000.0, dtype=torch.float16)
    special = torch.tensor([math.nan, math.inf, -math.inf, -math.inf, -3, 4]).expand(4, 6)
    huge = torch.tensor([3e300, 4e300], dtype=torch.float64)
    with capture(tmp_path, statistics=True):
        for x in (large, special, huge, torch.tensor([math.nan]), torch.ones(0)):
            x.neg()
    first, second, third, fourth, _ = (call["inputs"]["self"] for call in calls(tmp_path, "neg"))
    assert (first["mean"], first["norm"]) == (60000, pytest.approx(60000 * math.sqrt(70000)))
    figures = [second[key] for key in ("nan", "posinf", "neginf", "min", "max", "mean", "norm")]
    assert figures == [4, 4, 8, -3, 4, 0.5, 10]
    assert third["norm"] == pytest.approx(5e300)
    assert fourth["nan"] == 1 and "max" not in fourth
    assert "checksum" in first and not list((tmp_path / "tensors").iterdir())


def test_filters_keep_ids(tmp_path):
    model = Net()
    for name, filters in {"all": {}, "some": {"ops": "Linear", "modules": "block", "steps": "1-2"}}.items():
        with capture(tmp_path / name, model, **filters):
            train(model, steps=5)
    some = records(tmp_path / "some")
    assert {call["op"] for call in some} >= {"aten::addmm", "aten::mm"}
    assert {call["step"] for call in some} == {1, 2}
    assert all(call["module"].startswith("block.") for call in some)
    modules = {call["id"]: call.get("module") for call in records(tmp_path / "all")}
    assert all(modules[call["id"]] == call["module"] for call in some)


def test_a_filter_that_matches_nothing_is_noted(tmp_path):
    with capture(tmp_path, ops=["gelu", "jelu"]):
        F.gelu(torch.ones(1))
    assert notes(tmp_path) == "no recorded call matches jelu"


def test_each_top_level_forward_is_a_token(tmp_path):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.ones(1, 2)
    with capture(tmp_path, tokens=[1, 3], ops="tanh"):
        for _ in range(2):
            x = nn.Softmax(-1)(model.forward(model(x)))
    found = [(call["token"], call["module"], call["id"]) for call in records(tmp_path)]
    assert found == [(n, "1", f"step0/rank0/tanh.{n}.forward") for n in (1, 3)]


def test_two_models_and_optimizers_share_a_step(tmp_path):
    first, second = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (first, second)]
    with capture(tmp_path):
        for _ in range(2):
            second(first(torch.ones(1, 2))).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
    found = [(call["step"], call["module"]) for call in calls(tmp_path, "addmm")]
    assert found == [(0, "0"), (0, "Sequential.0"), (1, "0"), (1, "Sequential.0")]
    assert {call["step"] for call in records(tmp_path)} == {0, 1}


def test_steps_by_hand_and_a_capture_entered_again(tmp_path):
    model = nn.Sequential(nn.Linear(8, 1))
    recording = capture(tmp_path, model)
    for _ in range(2):
        with recording:
            train(model, steps=1)
            step()
    assert [call["step"] for call in calls(tmp_path, "mean")] == [0, 1]


def test_the_cap_stops_cleanly(tmp_path):
    with capture(tmp_path, max_disk="200KB"):
        train(Net())
    assert "cap on disk use" in notes(tmp_path)
    assert (
        150e3
        < sum(path.stat().st_size + -path.stat().st_size % 4096 for path in tmp_path.rglob("*"))
        <= 200e3
    )


def test_what_a_dump_cannot_hold_is_a_skip(tmp_path):
    with capture(tmp_path):
        torch.eye(2).to_sparse() * 2
        torch.fft.fft(torch.ones(2)).conj() * 2j
        torch.ones(2, device="meta") + 1
    sparse, complex_product = calls(tmp_path, "mul")
    assert "sparse" in sparse["skip"]
    assert [complex_product["outputs"][0][key] for key in ("dtype", "shape", "complex")] == [
        "fp32",
        [2, 2],
        True,
    ]
    assert not calls(tmp_path, "add") and not notes(tmp_path)


def test_the_environment_has_seeds_switches_and_only_listed_variables(tmp_path, monkeypatch):
    for name, value in {"NCCL_ALGO": "Ring", "HF_TOKEN": "secret", "PYTHONHASHSEED": "0"}.items():
        monkeypatch.setenv(name, value)
    with capture(tmp_path):
        seed_everything(7)
        drawn = (torch.rand(1).item(), np.random.rand())
        torch.set_float32_matmul_precision("high")
        torch.ones(1)
        torch.set_float32_matmul_precision("highest")
    seed_everything(7)
    assert drawn == (torch.rand(1).item(), np.random.rand())
    environment = records(tmp_path, None)[0]["environment"]
    assert environment["seeds"] == {"torch": 7, "python": 7, "numpy": 7}
    assert environment["switches"]["float32_matmul_precision"] == "highest"
    assert environment["variables"]["NCCL_ALGO"] == "Ring"
    assert "secret" not in (tmp_path / "opcheck.jsonl").read_text()
    assert records(tmp_path, "environment")[0]["switches"]["float32_matmul_precision"] == "high"
    assert "from highest to high before step0/rank0/ones.0.forward" in notes(tmp_path)


def test_the_switches_of_torch_npu_are_recorded_once_it_is_imported(tmp_path, monkeypatch):
    mode = enum.IntEnum("CubeMathType", {"USE_HF32": 3})
    npu = SimpleNamespace(
        matmul=SimpleNamespace(allow_hf32=False, cube_math_type=None),
        conv=SimpleNamespace(allow_hf32=True),
        are_compatible_impl_enabled=lambda: False,
    )
    with capture(tmp_path):
        torch.ones(1)
        monkeypatch.setattr(torch, "npu", npu, raising=False)
        monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
        torch.ones(1)
        npu.matmul.cube_math_type = mode.USE_HF32
        torch.ones(1)
    assert [record["switches"] for record in records(tmp_path, "environment")] == [
        {"npu.matmul.allow_hf32": False, "npu.conv.allow_hf32": True, "npu.compatible_impl": False},
        {"npu.matmul.cube_math_type": "USE_HF32"},
    ]


@pytest.mark.parametrize(("hip", "architecture"), [(None, "sm_90"), ("6.4", "gfx942")])
def test_a_gpu_is_described_by_name_and_architecture(monkeypatch, hip, architecture):
    properties = SimpleNamespace(name="A GPU", major=9, minor=0, gcnArchName="gfx942:sramecc+:xnack-")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.version, "hip", hip)
    described = describe_device(torch.device("cuda"))
    assert described == {"device": "cuda", "device_name": "A GPU", "device_architecture": architecture}


def test_an_exception_closes_the_dump_and_a_second_capture_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match="size"), capture(tmp_path):
        torch.ones(2) + torch.ones(3)
    assert "ended with RuntimeError" in notes(tmp_path)
    with pytest.raises(FileExistsError, match="already holds a dump"):
        capture(tmp_path)


def test_importing_loads_no_framework():
    code = "import sys; sys.path = sys.argv[1:]; import opcheck; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *sys.path], check=True)
