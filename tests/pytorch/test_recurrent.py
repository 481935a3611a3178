"""Recurrent layers and their fused cells, against torch.nn in float64."""

import copy
import itertools
import json
import random
import subprocess

import pytest
import torch
from test_aten import index_of, spoil_outputs
from torch import nn, randn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from written_cases import Case, assert_all, hold, spoiled, verdicts, write

from opcheck import capture

MODES = {"RNN_RELU": 0, "RNN_TANH": 1, "LSTM": 2, "GRU": 3}
DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


def numbered(name, tensors):
    return {f"{name}.{i}": x.detach() for i, x in enumerate(tensors)}


def cudnn_calls(layer, dtype, lengths=None, steps=5, batch=3):
    """What cuDNN's forward and backward kernels record, with results from PyTorch's own steps in float64."""
    layer = copy.deepcopy(layer).to(dtype).double()
    count = layer.num_layers * (1 + layer.bidirectional)
    x = randn(*((batch, steps) if layer.batch_first else (steps, batch)), layer.input_size)
    packed = lengths and pack_padded_sequence(x, lengths, layer.batch_first)
    x = (packed.data if packed else x).to(dtype).double().requires_grad_()
    widths = [layer.proj_size or layer.hidden_size] + [layer.hidden_size] * (layer.mode == "LSTM")
    states = [randn(count, batch, width).to(dtype).double().requires_grad_() for width in widths]
    y, last = layer(
        PackedSequence(x, packed.batch_sizes) if packed else x, states if states[1:] else states[0]
    )
    results = [y.data if packed else y, *(last if states[1:] else [last])]
    incoming = [randn(result.shape).to(dtype) for result in results]
    weights = list(layer.parameters())
    gradients = torch.autograd.grad(results, [x, *states, *weights], [g.double() for g in incoming])

    inputs = {"input": x, **dict(zip(["hx", "cx"], states)), **numbered("weight", weights)}
    inputs = {name: value.detach().to(dtype) for name, value in inputs.items()}
    attributes = {
        "mode": MODES[layer.mode],
        "weight_stride0": len(weights) // count,
        "batch_sizes": packed.batch_sizes.tolist() if packed else [],
        "train": True,
        **{name: getattr(layer, name) for name in ("hidden_size", "proj_size", "num_layers", "dropout")},
        **{name: getattr(layer, name) for name in ("batch_first", "bidirectional")},
    }
    results, gradients = ([each.detach().to(dtype) for each in part] for part in (results, gradients))
    yield Case("aten::_cudnn_rnn", inputs, results, attributes)
    saved = {"output": results[0], "reserve": torch.zeros(9, dtype=torch.uint8)}
    yield Case(
        "aten::_cudnn_rnn_backward",
        inputs | saved | dict(zip(["grad_output", "grad_hy", "grad_cy"], incoming)),
        gradients if states[1:] else [*gradients[:2], None, *gradients[2:]],
        attributes | {"output_mask": [1, 1, len(states) - 1, 1]},
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_form_of_a_network(opcheck, tmp_path, dtype):
    forms = [
        cudnn_calls(nn.LSTM(6, 8, 2, bidirectional=True, batch_first=True), dtype, steps=3),
        cudnn_calls(nn.LSTM(6, 8, bias=False, proj_size=4), dtype, [5, 4, 1]),
        cudnn_calls(nn.GRU(6, 8, bidirectional=True), dtype, [4, 2, 2]),
        cudnn_calls(nn.RNN(6, 8, 2), dtype),
        cudnn_calls(nn.RNN(6, 8, nonlinearity="relu"), dtype),
    ]
    cases = list(itertools.chain(*forms))
    hold(opcheck, tmp_path, cases, outputs_tried=2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pytorchs_own_kernels_pass_and_fail_once_spoiled(opcheck, tmp_path, dtype):
    layers = [
        nn.LSTM(12, 16, bidirectional=True, batch_first=True).to(dtype),
        nn.LSTM(12, 16, bias=False).to(dtype),
    ]
    with capture(tmp_path, ops="lstm"):
        for layer in layers:
            y, (_, cell) = layer(randn(7, 9, 12).to(dtype))
            torch.autograd.backward([y, cell], [torch.randn_like(y), torch.randn_like(cell)])
    if "mkldnn_rnn_layer" not in index_of(tmp_path).read_text():
        pytest.skip("oneDNN has no LSTM for this dtype on this processor")
    results = opcheck("--input", tmp_path)["results"]
    assert_all("pass", results)
    assert sorted(r["direction"] for r in results if r["op"] == "lstm") == ["backward"] * 3 + ["forward"] * 3
    spoil_outputs(index_of(tmp_path), lambda record: random.choice(record["outputs"][:3]))
    assert_all("fail", opcheck("--input", tmp_path)["results"])


def lstm_by_hand(x, weights, change=lambda name, value: value):
    """In fp32, as a kernel with a mistake in one of its steps."""
    hidden = cell = torch.zeros(x.shape[1], weights[1].shape[1])
    outputs = []
    for token in x:
        factors = [change("factor", each) for each in (token, weights[0], hidden, weights[1])]
        sums = factors[0] @ factors[1].T + factors[2] @ factors[3].T + weights[2] + weights[3]
        i, f, g, o = change("gates", sums.chunk(4, 1))
        cell = change("cell", f.sigmoid() * cell + i.sigmoid() * g.tanh())
        outputs.append(hidden := o.sigmoid() * cell.tanh())
    return Case(
        "lstm", {"input": x, **numbered("params", weights)}, [torch.stack(outputs), hidden[None], cell[None]]
    )


def test_a_long_sequence_keeps_a_sharp_budget(opcheck, tmp_path):
    x, weights = randn(60, 2, 8), [w.detach() for w in nn.LSTM(8, 16).parameters()]

    def with_mistake(step, mistake):
        return lstm_by_hand(x, weights, lambda name, value: mistake(value) if name == step else value)

    cases = [
        lstm_by_hand(x, weights),
        with_mistake("gates", lambda gates: [gates[i] for i in (0, 3, 2, 1)]),
        with_mistake("cell", lambda cell: cell.half().float()),
    ]
    assert [r["verdict"] for r in verdicts(opcheck, tmp_path, cases)] == ["pass", "fail", "fail"]


def test_a_thousand_frames_are_checked(opcheck, tmp_path):
    forward, backward = cudnn_calls(nn.LSTM(4, 4), torch.float32, steps=1000, batch=1)
    assert_all("pass", verdicts(opcheck, tmp_path, [forward, backward]))


@pytest.mark.slow
def test_a_long_sequence_needs_only_a_small_stack(program, tmp_path):
    forward, backward = cudnn_calls(nn.LSTM(4, 4), torch.float32, [1000, 700], steps=1000, batch=2)
    cases = [forward, backward, spoiled(backward, 0)]
    command = ["sh", "-c", 'ulimit -s 1024; exec "$@"', "sh", program, "-i", write(tmp_path, cases)]
    done = subprocess.run([*command, "--json", "-"], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert [r["verdict"] for r in json.loads(done.stdout)["results"]] == ["pass", "pass", "fail"]


def test_tf32_is_allowed_only_on_a_device_that_has_it(opcheck, tmp_path):
    def tf32(name, value):
        return (
            ((value.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32) if name == "factor" else value
        )

    case = lstm_by_hand(randn(6, 4, 16), [w.detach() for w in nn.LSTM(16, 16).parameters()], tf32)
    (on_gpu,) = verdicts(opcheck, tmp_path / "gpu", [case], "--device", "a100")
    assert on_gpu["verdict"] == "pass" and "TF32" in str(on_gpu["mode"])
    assert verdicts(opcheck, tmp_path / "cpu", [case])[0]["verdict"] != "pass"


def test_what_cannot_be_checked_says_why(opcheck, tmp_path):
    forward = next(cudnn_calls(nn.GRU(4, 4, 2), torch.float32))
    long = {"input": randn(17000, 1, 4), **numbered("params", nn.GRU(4, 4).parameters())}
    cases = [
        Case(forward.op, forward.inputs, forward.outputs, forward.attributes | change)
        for change in ({"dropout": 0.5}, {"num_layers": 3})
    ]
    found = verdicts(opcheck, tmp_path, [*cases, Case("gru", long, [randn(17000, 1, 4)])])
    assert [r["verdict"] for r in found] == ["skip", "error", "skip"]
    for result, words in zip(found, ["dropout", "'params' has 8 tensors", "time steps"]):
        assert words in result["message"]


def fused_cell_calls(kind, dtype):
    """The equations of torch.nn.LSTMCell and GRUCell, in float64."""
    gates, width = {"lstm": 4, "gru": 3}[kind], 7
    sums, biases = randn(2, 5, gates * width).to(dtype), randn(2, gates * width).to(dtype)
    state, incoming = randn(5, width).to(dtype), randn(2, 5, width).to(dtype)
    leaves = [each.double().requires_grad_() for each in (*sums, state, *biases)]
    of_input, of_hidden, earlier = leaves[0] + leaves[3], leaves[1] + leaves[4], leaves[2]
    if kind == "lstm":
        i, f, g, o = (of_input + of_hidden).chunk(4, 1)
        saved = [i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()]
        cell = saved[1] * earlier + saved[0] * saved[2]
        results = [saved[3] * cell.tanh(), cell]
    else:
        reset, update, _ = (of_input + of_hidden).sigmoid().chunk(3, 1)
        term = of_hidden.chunk(3, 1)[2]
        saved = [reset, update, (of_input.chunk(3, 1)[2] + reset * term).tanh(), earlier, term]
        results = [saved[2] + update * (earlier - saved[2])]
    gradients = torch.autograd.grad(results, leaves, [g.double() for g in incoming[: len(results)]])
    outputs = [y.detach().to(dtype) for y in (*results, torch.cat(saved, 1))]
    inputs = {"input_gates": sums[0], "hidden_gates": sums[1], "cx" if kind == "lstm" else "hx": state}
    yield Case(
        f"aten::_thnn_fused_{kind}_cell",
        inputs | {"input_bias": biases[0], "hidden_bias": biases[1]},
        outputs,
    )
    if dtype == torch.float64:  # The gradient is judged on the saved gates, so autograd's needs them whole
        given = {"grad_hy": incoming[0], "workspace": outputs[-1]}
        if kind == "lstm":
            given |= {"grad_cy": incoming[1], "cx": state, "cy": outputs[1]}
            gradients = [gradients[i] for i in (0, 2, 3)]
        name = f"aten::_thnn_fused_{kind}_cell_backward" + "_impl" * (kind == "lstm")
        yield Case(name, given, list(gradients), {"has_bias": True})


def test_fused_cells(opcheck, tmp_path):
    forms = itertools.product(["lstm", "gru"], [torch.float64, *DTYPES])
    hold(opcheck, tmp_path, [case for kind, dtype in forms for case in fused_cell_calls(kind, dtype)])
