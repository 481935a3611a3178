"""`opcheck compare` on captures of a small model, and on ATB and msit dumps of it."""

import contextlib
import csv
import json
import subprocess

import pytest
import torch
from atb_dump import write_operation
from built import PROGRAM
from msprobe_dump import Dump
from torch import nn

from opcheck import capture

F = nn.functional
aten = torch.ops.aten


class Model(nn.Module):
    def __init__(self, eps=1e-5, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.norm = nn.LayerNorm(32, eps)
        self.query = nn.Linear(32, 32)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(32, 50)

    def forward(self, ids):
        x = self.norm(self.embed(ids))
        x = x + torch.softmax(self.query(x) @ x.mT / 6, -1) @ x
        return self.head(self.drop(F.gelu(x)))


def flat_softmax(x, dim, widen):
    return aten._softmax.out(x * 0.9, dim, widen, out=torch.empty_like(x))


def scaled_gradient(gradient, y, dim, dtype):
    return 1.05 * aten._softmax_backward_data.out(gradient, y, dim, dtype, grad_input=torch.empty_like(y))


def reversed_sum(bias, a, b, **_):
    return a.flip(1) @ b.flip(0) + bias


@contextlib.contextmanager
def kernels(**replacements):
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in replacements.items():
            library.impl(name, kernel, "CPU")
        yield


def train(folder, statistics, dtype=torch.float32, autocast=False, change=None, late=None, **options):
    torch.manual_seed(0)
    model = Model(**options).to(dtype)
    batches = torch.randint(0, 50, (2, 2, 12))
    if change:
        change(model, batches)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with capture(folder, model, statistics=statistics):
        for step, ids in enumerate(batches):
            with kernels(**(late if late and step else {})):
                with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                    loss = F.cross_entropy(model(ids).flatten(0, 1), ids.flatten())
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()


pytestmark = pytest.mark.filterwarnings("ignore:Warning only once")


@pytest.fixture(scope="module", params=[False, True], ids=["tensors", "statistics"])
def against_golden(request, tmp_path_factory, opcheck):
    golden = tmp_path_factory.mktemp("golden")
    train(golden, request.param)

    def run(**options):
        device = tmp_path_factory.mktemp("device")
        train(device, request.param, **options)
        return opcheck("compare", "--input", device, "--golden", golden)

    return run


@pytest.mark.parametrize("options", [{"dtype": torch.bfloat16}, {"autocast": True}, {}])
def test_a_healthy_run_blames_nothing(against_golden, options):
    with kernels(**({} if options else {"addmm": reversed_sum})):
        found = against_golden(**options)
    assert (found["outcome"], found["findings"], found["exit_status"]) == ("explained", [], 0)


@pytest.mark.parametrize("statistics", [False, True], ids=["tensors", "statistics"])
@pytest.mark.parametrize("faulty", [False, True], ids=["sound", "faulty"])
def test_a_cast_may_regroup_the_sum_of_a_gradient(opcheck, tmp_path, statistics, faulty):
    def residual_blocks(folder, dtype):
        torch.manual_seed(0)
        x, weight, target = torch.randn(3, 32, 32).to(dtype)
        with capture(folder, statistics=statistics):
            x = x.requires_grad_().softmax(-1) * 32
            for _ in range(3):
                wide = x.float()  # In fp32 this is x itself, whose gradient then has three terms
                x = x + (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(dtype) @ weight
            (x * target).sum().backward()

    residual_blocks(tmp_path / "golden", torch.float32)
    with kernels(**({"_softmax_backward_data": lambda *a: 2 * scaled_gradient(*a)} if faulty else {})):
        residual_blocks(tmp_path / "device", torch.float16)
    found = opcheck("compare", "--input", tmp_path / "device", "--golden", tmp_path / "golden")
    expected = ["step0/rank0/_softmax_backward_data.0.backward"] if faulty else []
    assert [finding["id"] for finding in found["findings"]] == expected


def test_a_wrong_gradient_is_found_among_reordered_sums(against_golden):
    with kernels(addmm=reversed_sum, _softmax_backward_data=scaled_gradient):
        found = against_golden()
    assert found["first_divergence"] == "step0/rank0/_softmax_backward_data.0.backward"
    assert all("softmax" in call for call in found["blamed"])


def test_a_fault_in_a_late_step(against_golden):
    assert against_golden(late={"_softmax": flat_softmax})["blamed"] == ["step1/rank0/_softmax.0.forward"]


@pytest.mark.parametrize(
    ("options", "role", "words"),
    [
        ({"eps": 1e-2}, "arguments", "eps is 0.01"),
        ({"change": lambda model, _: model.query.weight.data.mul_(1.1)}, "weights", "query.weight"),
        ({"change": lambda _, batches: batches[1].fill_(7)}, "input", "other data"),
        ({"dropout": 0.5}, "unpaired", "no such call"),
    ],
)
def test_other_causes_are_named_and_blame_no_operator(against_golden, options, role, words):
    found = against_golden(**options)
    assert (found["findings"][0]["role"], found["blamed"], found["exit_status"]) == (role, [], 1)
    assert words in found["findings"][0]["message"]


def test_other_random_numbers(opcheck, tmp_path):
    train(tmp_path / "a", False, dropout=0.5)
    train(tmp_path / "b", False, dropout=0.5, change=lambda *_: torch.manual_seed(1))
    found = opcheck("compare", "--input", tmp_path / "a", "--golden", tmp_path / "b")
    assert (found["findings"][0]["role"], found["blamed"]) == ("random", [])
    assert any("seeds" in line for line in found["environment"])


def test_generation_names_the_first_token_to_differ(opcheck, tmp_path):
    def generate(folder, faulty_from):
        torch.manual_seed(0)
        model, ids = Model(), torch.randint(0, 50, (2, 3))
        with capture(folder, model), torch.no_grad():
            for token in range(8):
                wrong = {"gelu": lambda x, approximate="none": -x} if token >= faulty_from else {}
                with kernels(**wrong):
                    ids = torch.cat([ids, model(ids)[:, -1].argmax(-1, keepdim=True)], 1)
        return ids[:, 3:]

    differs = (generate(tmp_path / "a", 3) != generate(tmp_path / "b", 8)).any(0)
    found = opcheck("compare", "--input", tmp_path / "a", "--golden", tmp_path / "b")
    assert found["generation"]["first_differing_logits"] == 3
    assert found["generation"]["first_differing_choice"] == differs.tolist().index(True)
    assert {finding["role"] for finding in found["findings"]} == {"creates"}


def test_one_rank_is_the_source_and_the_other_its_victim(opcheck, tmp_path):
    for name in ("device", "golden"):
        torch.manual_seed(0)
        inputs = torch.randn(2, 8, 16)
        results = [
            F.gelu(x, approximate="tanh" if name == "device" and rank else "none")
            for rank, x in enumerate(inputs)
        ]
        total = sum(results)
        for rank in range(2):
            dump = Dump(tmp_path / name, 5, rank)
            dump.add("Functional.gelu", [inputs[rank]], {}, results[rank])
            dump.add("Distributed.all_reduce", [results[rank]], {}, total)
            dump.add("Torch.tanh", [total], {}, total.tanh())
            dump.save()
    command = ["compare", "--input", tmp_path / "device", "--golden", tmp_path / "golden"]
    found = opcheck(*command, "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html")
    assert [finding["id"] for finding in found["findings"]] == ["step5/rank1/Functional.gelu.0.forward"]
    assert opcheck(*command, "--threads", 1) == found
    rows = list(csv.DictReader((tmp_path / "r.csv").open()))
    assert [row["wrong_side"] for row in rows if row["role"] == "creates"] == ["device", "device"]
    assert "first divergence" in (tmp_path / "r.html").read_text()
    alone = opcheck("compare", "--input", tmp_path / "device", "--golden", tmp_path / "golden/step5/rank0")
    assert (alone["blamed"], alone["findings"][0]["role"]) == ([], "input")
    assert len(alone["unpaired"]["device"]) == 3


def write_llama(root, rounds, faulty_token=None):
    """One MLP and a head, both as ATB's operations and as msit's PyTorch modules."""
    torch.manual_seed(0)
    fused, down, head = torch.randn(96, 32) / 6, torch.randn(32, 48) / 7, torch.randn(70, 32) / 6
    for token, (number, start, layer) in enumerate(rounds):
        x = torch.randn(1 if token else 5, 32)
        both = x @ fused.T
        gate, up = both.chunk(2, -1)
        active = F.silu(gate) if token != faulty_token else gate * torch.sigmoid(1.2 * gate)
        y = (active * up) @ down.T
        folder = root / f"tensors/0_77/{number}"
        mlp = folder / f"{start}_{layer}/0_Mlp"
        linear = {"transposeB": True, "hasBias": False}
        write_operation(mlp / "0_LinearOperation", linear, [x, fused], {"outtensor0": both})
        halves = {"outtensor0": gate, "outtensor1": up}
        write_operation(mlp / "1_SplitOperation", {"splitDim": -1, "splitNum": 2}, [both], halves)
        write_operation(
            mlp / "2_ActivationOperation", {"activationType": 4, "scale": 1.0}, [gate], {"outtensor0": active}
        )
        write_operation(mlp / "3_VendorOperation", {}, [active, up], {"outtensor0": active * up})
        write_operation(mlp / "4_LinearOperation", linear, [active * up, down], {"outtensor0": y})
        for graph in (mlp, mlp.parent):
            write_operation(graph, None, [x], {"outtensor0": y})
        logits = {"outtensor0": y[-1:] @ head.T}
        write_operation(folder / f"{start + 1}_LmHead/0_LinearOperation", linear, [y[-1:], head], logits)
        modules = {"": (x, y), ".mlp": (x, y), ".mlp.gate_proj": (x, gate), ".mlp.up_proj": (x, up)}
        modules |= {
            ".mlp.act_fn": (gate, active),
            ".mlp.gating": (active, active * up),
            ".mlp.down_proj": (active * up, y),
        }
        named = {f"root.model.layers.0{name}": pair for name, pair in modules.items()} | {
            "root.lm_head": (y, y @ head.T)
        }
        for name, tensors in named.items():
            place = root / f"torch_tensors/cpu_9/{token}/{name}"
            place.mkdir(parents=True)
            for file, tensor in zip(["input_0.pth", "output.pth"], tensors):
                torch.save(tensor[None].clone(), place / file)


def test_atb_against_atb_and_against_msits_modules(opcheck, tmp_path):
    rounds = [(1, 0, "Prefill_layer"), (1, 2, "Decoder_layer"), (2, 2, "Decoder_layer")]
    write_llama(tmp_path / "good", rounds)
    write_llama(tmp_path / "bad", rounds, faulty_token=2)
    fault = "0_77/2/2_Decoder_layer/0_Mlp/2_ActivationOperation"
    for golden in ("tensors", "torch_tensors"):
        found = opcheck(
            "compare", "--input", tmp_path / "bad/tensors", "--golden", tmp_path / "good" / golden
        )
        assert [(finding["id"], finding["evidence"]) for finding in found["findings"]] == [
            (fault, "reference")
        ]
        assert found["generation"]["first_differing_logits"] == 2
    twins = {(pair["id"].split("/")[-1], pair["golden_id"].split(".")[-1]) for pair in found["pairs"]}
    assert twins >= {("1_SplitOperation", "gate_proj"), ("1_SplitOperation", "up_proj"), ("0_Mlp", "mlp")}

    (tmp_path / "op_mapping_file.json").write_text(json.dumps({"VendorOperation_outtensor0": ["gating"]}))
    sides = ["--input", tmp_path / "good/tensors", "--golden", tmp_path / "good/torch_tensors"]
    found = opcheck("compare", *sides, "--mapping", tmp_path)
    assert found["exit_status"] == 0
    assert sum(pair["golden_id"].endswith("gating") for pair in found["pairs"]) == 3


def test_msits_modules_follow_the_model_tree(opcheck, tmp_path):
    parts = ["self_attn", "mlp", "input_layernorm", "post_attention_layernorm"]
    children = [{"name": f"root.{name}", "type": name.title(), "children": []} for name in parts]
    for name in ["root", *(child["name"] for child in children)]:
        (tmp_path / "npu1_5/0" / name).mkdir(parents=True)
        torch.save(torch.ones(3), tmp_path / "npu1_5/0" / name / "output.pth")
    (tmp_path / "npu1_5/model_tree.json").write_text(
        json.dumps({"name": "root", "type": "Layer", "children": children})
    )
    pairs = opcheck("compare", "--input", tmp_path, "--golden", tmp_path / "npu1_5/0")["pairs"]
    assert [pair["op"] for pair in pairs] == [
        "Input_Layernorm",
        "Self_Attn",
        "Post_Attention_Layernorm",
        "Mlp",
        "Layer",
    ]
    assert {pair["rank"] for pair in pairs} == {1}


def test_another_batch_size_is_never_no_difference(tmp_path):
    for rows in (2, 3):
        dump = Dump(tmp_path / str(rows))
        name = dump.add("Torch.tanh", [torch.zeros(rows, 4)], {}, torch.zeros(rows, 4))
        dump.place(name, None, "File m.py, line 1, in f, \n y = x.tanh()")
        dump.save()
    done = subprocess.run(
        [PROGRAM, "compare", "-i", tmp_path / "2", "--golden", tmp_path / "3"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "[2, 4] against [3, 4]" in done.stderr
