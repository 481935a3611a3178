"""No zeroed or negated output passes, whatever the operator, and however hard its inputs are to judge."""

import json
import random

import torch
from aten_calls import extra_calls
from calls import random_calls
from safetensors.torch import load_file, save_file
from test_aten import differentiable, index_of, run_with_gradients

from opcheck import capture


def masked(x):
    """Most of each row holds a mask, as attention scores do."""
    hidden = torch.rand(x.shape) < 0.7
    hidden[..., :1] = False
    return x.masked_fill(hidden, random.choice([-100, -10000]))


def uneven(x):
    """Every third row is far larger than the others."""
    rows = torch.arange(x.shape[:-1].numel()).reshape(*x.shape[:-1], 1)
    return torch.where(rows % 3 == 0, x * 300, x)


def ill_conditioned(x):
    """All rows but the first are almost constant."""
    rows = torch.arange(x.shape[:-1].numel()).reshape(*x.shape[:-1], 1)
    return torch.where(rows > 0, 1000 + x * torch.finfo(x.dtype).eps * 1000, x)


def conditioned(call, condition):
    first = next((t for t in call.tensors() if t.is_floating_point() and t.dim() > 0 and t.numel() > 0), None)
    return call.mapped(lambda t: condition(t) if t is first else t)


def accepts(call):
    try:
        return call.runs()
    except RuntimeError:  # An input outside the operator's domain, such as a probability above 1
        return False


def spoiled_versions(y):
    """Zeroed and negated, as a whole and in the smaller half of the values, where that loses real values."""
    if not y.is_floating_point():
        if y.count_nonzero() > 0:
            yield "zeroed", torch.zeros_like(y)
        return
    sizes = y.double().abs().nan_to_num(0, 0)
    for part, chosen in {"all": sizes > 0, "smaller": sizes <= sizes.median()}.items():
        # Values far below the inputs' are rounding noise, or the far tail of a softmax.
        if (chosen & (sizes > 0.05)).sum() > max(y.numel() / 4, 0 if part == "all" else 8):
            yield f"zeroed-{part}", torch.where(chosen, 0, y).to(y.dtype)
            yield f"negated-{part}", torch.where(chosen, -y, y)


def meaningful_outputs(record):
    """Some kernels also return a buffer or statistics that hold anything."""
    attributes = record["attributes"]
    only_first = "log_sigmoid_forward" in record["op"] or (
        "batch_norm" in record["op"] and "backward" not in record["op"] and not attributes.get("training")
    )
    only_first |= "nll_loss" in record["op"] and attributes["reduction"] == 0
    wanted = attributes.get("output_mask") or [True] * (1 if only_first else len(record["outputs"]))
    return [i for i, output in enumerate(record["outputs"]) if i < len(wanted) and wanted[i] and output]


def add_spoiled_copies(index):
    """After each call, a copy of it for each way to spoil each of its outputs."""
    records, tensors = [], {}
    for record in map(json.loads, index.read_text().splitlines()):
        records.append(record)
        is_random = any(word in record.get("op", "") for word in ("dropout", "bernoulli", "rand", "normal"))
        if record.get("record") != "call" or "skip" in record or is_random:
            continue
        for number in meaningful_outputs(record):
            output = record["outputs"][number]
            if 0 in output["shape"] or 0 in output.get("strides", []):
                continue
            for how, y in spoiled_versions(load_file(index.parent / output["file"])[output["key"]]):
                name = f"spoiled{len(tensors)}.safetensors"
                tensors[name] = y
                outputs = list(record["outputs"])
                outputs[number] = output | {"file": name, "key": "y"}
                records.append(record | {"id": f"{record['id']}:{how}:{number}", "outputs": outputs})
    for name, y in tensors.items():
        save_file({"y": y.contiguous()}, index.parent / name)
    index.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_no_spoiled_output_passes(opcheck, tmp_path, seed):
    """Nine seeds meet each condition in each dtype."""
    condition = [masked, ill_conditioned, uneven][(seed + seed // 3) % 3]
    dtype = [torch.float32, torch.bfloat16, torch.float16][seed % 3]
    calls = [conditioned(call, condition) for call in random_calls(seed, dtype) + extra_calls(dtype)]
    calls = [(call, differentiable(call)) for call in calls if accepts(call)]
    with capture(tmp_path):
        for call, has_gradient in calls:
            run_with_gradients(call) if has_gradient else call.run()
    add_spoiled_copies(index_of(tmp_path))
    results = {r["id"]: r for r in opcheck("--input", tmp_path)["results"]}
    # PyTorch's own kernels are not all sound on such inputs, and spoiling a wrong value may mend it.
    spoiled = [r for name, r in results.items() if ":" in name and results[name.split(":")[0]]["metrics"]]
    spoiled = [r for r in spoiled if results[r["id"].split(":")[0]]["verdict"] in ("pass", "skip")]
    missed = [
        r for r in spoiled if r["verdict"] != "fail" and not (r["verdict"] == "skip" and r["unchecked"])
    ]
    assert not missed, "\n".join(f"{r['id']} {r['verdict']} {r['shape']} {r['message']}" for r in missed)
    failed = [r for r in spoiled if r["verdict"] == "fail"]
    assert len(failed) > 0.9 * len(spoiled)
    assert len({(r["op"], r["direction"]) for r in failed}) > 150
