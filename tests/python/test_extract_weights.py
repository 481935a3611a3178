"""`opcheck extract` keeps only the part of a weight that one wrong element needs."""

import json
import subprocess

import numpy as np
import pytest
import torch
from torch.nn import functional

torch.manual_seed(0)
TABLE, X, SQUARE = torch.randn(700, 96), torch.randn(2, 12, 96), torch.randn(96, 96)
IDS = torch.randint(0, 700, (2, 12))
IMAGE = torch.randn(2, 64, 5, 5)

# The operator, its function, its tensors, the position of the weight among them, and its attributes.
CALLS = {
    "embedding": ("embedding", functional.embedding, [IDS, TABLE], 1, {}),
    "padded": ("embedding", functional.embedding, [IDS, TABLE], 1, {"padding_idx": int(IDS[0, 0])}),
    "index_select": (
        "index_select",
        lambda w, i, dim: w.index_select(dim, i),
        [TABLE, IDS[0]],
        0,
        {"dim": 0},
    ),
    "gather": (
        "gather",
        lambda w, i, dim: w.gather(dim, i),
        [TABLE, torch.randint(0, 700, (9, 96))],
        0,
        {"dim": 0},
    ),
    "index": ("index", lambda w, i: w[i], [TABLE, IDS - 350], 0, {}),
    "linear": ("linear", functional.linear, [X, TABLE, torch.randn(700)], 1, {}),
    "square": ("linear", functional.linear, [torch.randn(96, 96), SQUARE, torch.randn(96)], 1, {}),
    "classifier": ("linear", functional.linear, [X[0, :1], TABLE[:40]], 1, {}),
    "mm": ("mm", torch.mm, [X[0], TABLE.T], 1, {}),
    "weight first": ("matmul", torch.matmul, [TABLE, X[0, 0]], 0, {}),
    "addmm": ("addmm", torch.addmm, [torch.randn(700), X[0], TABLE.T], 2, {}),
    "experts": ("bmm", torch.bmm, [X, torch.randn(2, 96, 200)], 1, {}),
    "conv": ("conv2d", functional.conv2d, [IMAGE, torch.randn(64, 64, 3, 3), torch.randn(64)], 1, {}),
    "grouped": ("conv2d", functional.conv2d, [IMAGE, torch.randn(128, 16, 3, 3)], 1, {"groups": 4}),
    "depthwise": ("conv2d", functional.conv2d, [IMAGE, torch.randn(64, 1, 5, 5)], 1, {"groups": 64}),
    "transposed": (
        "conv_transpose2d",
        functional.conv_transpose2d,
        [IMAGE, torch.randn(64, 48, 2, 2)],
        1,
        {},
    ),
}


def results(function, tensors, attributes, gradient):
    """The call's inputs and its outputs, from float64."""
    wide = [t.double().requires_grad_() if t.is_floating_point() else t for t in tensors]
    y = function(*wide, **attributes)
    if not gradient:
        return tensors, [y.detach().float()]
    g = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(y, [t for t in wide if t.requires_grad], g.double())
    return [g, *tensors], [t.float() for t in gradients]


def stored_values(folder):
    """Every four bytes of every tensor file, whose headers are padded to a multiple of that."""
    return np.concatenate([np.fromfile(file, np.float32) for file in (folder / "tensors").iterdir()])


def spoiled_outputs():
    for name, (_, _, tensors, _, _) in CALLS.items():
        yield name, False, 0
        if name != "index":
            yield from ((name, True, n) for n in range(sum(t.is_floating_point() for t in tensors)))


@pytest.mark.parametrize(("name", "gradient", "spoiled"), list(spoiled_outputs()))
def test_little_of_the_weight_is_left_and_the_fault_repeats(opcheck, tmp_path, name, gradient, spoiled):
    op, function, tensors, position, attributes = CALLS[name]
    inputs, outputs = results(function, tensors, attributes, gradient)
    wrong = outputs[spoiled] = outputs[spoiled].contiguous()
    wrong.view(-1)[wrong.numel() * 2 // 3] = 1234.5
    case, folder = tmp_path / "case", tmp_path / "repro"
    case.mkdir()
    for word, group in [("input", inputs), ("output", outputs)]:
        for number, tensor in enumerate(group):
            np.save(case / f"{word}_{number}", tensor.numpy())
    arguments = [
        "-i",
        case,
        "--op",
        op + "_backward" * gradient,
        *(f"--attr={k}={v}" for k, v in attributes.items()),
    ]

    (was,) = opcheck(*arguments)["results"]
    (extracted,) = opcheck("extract", *arguments, "-o", folder)["extracted"]
    (again,) = opcheck("-i", folder)["results"]
    assert was["verdict"] == again["verdict"] == "fail"
    assert again["cause"] == was["cause"] or was["message"] in (folder / "README.md").read_text()
    assert again["worst"]["got"] == 1234.5
    assert again["worst"]["exact"] == pytest.approx(was["worst"]["exact"], rel=1e-5)
    weight = tensors[position].numpy()
    leaked = np.isin(weight, stored_values(folder)).sum()
    assert leaked <= weight.size / 6
    # A few values are among the activations by chance.
    assert sum(listed["bytes"] for listed in extracted["weights"]) >= 4 * leaked - weight.size / 50


@pytest.mark.parametrize(
    ("place", "factor", "cause"),
    [(np.s_[2], 0, "region"), (np.s_[:, 1390:], 0, "region"), (np.s_[:], 1.1, "formula")],
    ids=["row", "tail", "scale"],
)
def test_a_cause_that_names_positions_or_a_factor_survives_the_cut(opcheck, tmp_path, place, factor, cause):
    x, weight = X[0].bfloat16(), torch.cat([TABLE, -TABLE]).bfloat16()
    y = x.double() @ weight.double().T
    y[place] *= factor
    (tmp_path / "case").mkdir()
    torch.save({"input_0": x, "input_1": weight, "output_0": y.bfloat16()}, tmp_path / "case/call.pt")
    (extracted,) = opcheck("extract", "-i", tmp_path / "case", "--op", "linear", "-o", tmp_path / "repro")[
        "extracted"
    ]
    assert extracted["cause"] == cause
    assert extracted["weights"][0]["shape"][0] <= len(weight) / 8


def test_it_says_what_remains_and_where_the_rows_were(program, tmp_path):
    y = TABLE[[650, 3]]
    y[0, 40] += 1
    for name, tensor in {"input_0": torch.tensor([650, 3]), "input_1": TABLE, "output_0": y}.items():
        np.save(tmp_path / name, tensor.numpy())
    folder = tmp_path.with_name(tmp_path.name + "-repro")
    command = [program, "extract", "-i", tmp_path, "--op", "embedding", "-o", folder]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for text in (printed, (folder / "README.md").read_text()):
        assert "fp32 [2, 96] of [700, 96], 768 bytes" in text
    record = json.loads((folder / "opcheck.jsonl").read_text().splitlines()[1])
    assert record["finding"]["kept_rows"] == [{"input": "weight", "axis": 0, "rows": [3, 650]}]
