"""--sample passes sound calls on a part of their elements, and leaves every finding to the complete check."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
from planted import Planted, write

import opcheck as package

LINEAR = {"input": (300, 400), "weight": (700, 400)}
ROWS = {"input": (600, 700)}
HEADS = dict.fromkeys(("query", "key", "value"), (2, 8, 200, 32))
BOTH = (torch.float32, torch.bfloat16)


def spoiled(kernel, index, change):
    def faulty(*inputs):
        y = kernel(*inputs)
        y[index] = change(y[index])
        return y

    return faulty


def with_one_outlier():
    x = torch.randn(600, 700)
    x[333, 444] = 90
    return x


def wrong_key_heads(q, k, v):
    """It is right for the first and the last head."""
    return F.scaled_dot_product_attention(q, k.repeat(1, 4, 1, 1), v.repeat(1, 4, 1, 1))


GROUPED = {**HEADS, "key": (2, 2, 200, 32), "value": (2, 2, 200, 32)}
FAULTS = [
    ("last-element", "linear", LINEAR, spoiled(F.linear, (-1, -1), lambda y: y + 1)),
    ("tile-edge", "linear", LINEAR, spoiled(F.linear, (256, 511), lambda y: y + 1)),
    ("one-nan", "linear", LINEAR, spoiled(F.linear, (123, 321), lambda y: y * torch.nan)),
    ("one-row", "gelu", ROWS, spoiled(F.gelu, 417, lambda y: y * 1.1)),
    ("one-column", "gelu", ROWS, spoiled(F.gelu, (..., 417), lambda y: y * 1.1)),
    (
        "one-overflow",
        "sigmoid",
        {"input": with_one_outlier},
        lambda x: (x.exp() / (1 + x.exp())).nan_to_num(),
    ),
    ("key-heads", "scaled_dot_product_attention", GROUPED, wrong_key_heads),
]


def without(result, *members):
    return {name: value for name, value in result.items() if name not in members}


def test_a_fault_gets_the_result_of_the_complete_check(opcheck, tmp_path):
    write(tmp_path, [Planted(*fault, dtypes=BOTH) for fault in FAULTS])
    complete = opcheck("--input", tmp_path)["results"]
    assert {result["verdict"] for result in complete} <= {"warn", "fail"}
    for due, got in zip(complete, opcheck("--input", tmp_path, "--sample")["results"], strict=True):
        assert without(got, "rerun") == without(due, "rerun")


@pytest.fixture(scope="module")
def training_step(tmp_path_factory):
    folder = tmp_path_factory.mktemp("step") / "dump"
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, dropout=0, activation="gelu", batch_first=True)
    stem = torch.nn.Conv1d(64, 256, 3, stride=2, padding=1)
    with package.capture(folder):
        layer(stem(torch.randn(4, 64, 400)).mT).log_softmax(-1)[..., 0].mean().backward()
    return folder


def test_a_sound_step_passes_on_samples_and_says_so(opcheck, program, training_step):
    complete = opcheck("--input", training_step)
    report = opcheck("--input", training_step, "--sample")
    assert complete["summary"]["sampled"] == 0
    assert [r["verdict"] for r in report["results"]] == [r["verdict"] for r in complete["results"]]
    sampled = [r for r in report["results"] if r["sampled"]]
    assert report["summary"]["sampled"] == len(sampled)
    assert sum(r["work"] for r in sampled) > 0.95 * sum(r["work"] for r in report["results"])
    by_id = {r["id"]: r for r in complete["results"]}
    for result in sampled:
        assert 0 < result["sampled"] < 0.6
        assert result["work"] == by_id[result["id"]]["work"]
    text = subprocess.run([program, "--input", training_step, "--sample"], capture_output=True, text=True)
    assert f"{len(sampled)} large calls passed on a sample" in text.stdout


def test_the_sample_follows_the_seed_and_not_the_threads(opcheck, training_step):
    def metrics(*options):
        return [r["metrics"] for r in opcheck("--input", training_step, "--sample", *options)["results"]]

    assert metrics("--threads", 1) == metrics("--threads", 2) != metrics("--seed", 1)


def test_the_worst_element_has_its_place_in_the_whole_output(opcheck, tmp_path):
    x, w = torch.randn(2, 16, 60, 60), torch.randn(48, 16, 3, 3)
    with package.capture(tmp_path / "dump"):
        y = F.conv2d(x, w, padding=1)
    (result,) = opcheck("--input", tmp_path / "dump", "--sample")["results"]
    assert result["sampled"] < 0.5
    assert result["shape"] == list(y.shape)
    assert result["worst"]["got"] == y[tuple(result["worst"]["index"])].item()


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.03, "fail")])
def test_a_graph_is_sampled(opcheck, tmp_path, gain, verdict):
    def reference(x, w):
        return F.silu(F.rms_norm(x.float(), [256]).bfloat16() @ w)

    def kernel(x, w):
        return reference(x, w) * gain

    package.set_reference(kernel, reference)
    x, w = torch.randn(1024, 256).bfloat16(), torch.randn(256, 512).bfloat16()
    with package.capture(tmp_path / "dump"):
        kernel(x, w)
    result = max(opcheck("--input", tmp_path / "dump", "--sample")["results"], key=lambda r: r["work"])
    assert (result["verdict"], result["sampled"] is not None) == (verdict, verdict == "pass")


def test_a_permitted_mode_passes_on_a_sample(opcheck, tmp_path):
    def in_tf32(x):
        return ((x.view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)

    case = Planted("tf32", "linear", LINEAR, lambda x, w: in_tf32(x) @ in_tf32(w).T, dtypes=(torch.float32,))
    write(tmp_path, [case])
    (allowed,) = opcheck("--input", tmp_path, "--sample", "--allow", "tf32")["results"]
    assert allowed["verdict"] == "pass" and allowed["sampled"] and allowed["mode"]["name"] == "TF32"
    (flagged,) = opcheck("--input", tmp_path, "--sample")["results"]
    assert (flagged["verdict"], flagged["sampled"]) == ("warn", None)
