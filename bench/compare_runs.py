"""Captures small transformers, healthy and with planted faults: compare_runs.py FOLDER [MODEL...].

Each run goes to FOLDER/MODEL/TOOL/CASE, for compare_scores.py. Needs torch, transformers and msProbe.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

import opcheck

aten = torch.ops.aten
SIZES = {"vocab_size": 120, "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2}
COMMON = SIZES | {"num_attention_heads": 4, "attn_implementation": "eager", "initializer_range": 0.08}
TOOLS = ["msprobe", "msprobe-statistics", "opcheck", "opcheck-statistics"]


def make_model(name: str, dropout: float) -> Any:
    library: Any = transformers
    if name == "llama":
        return library.LlamaForCausalLM(library.LlamaConfig(**COMMON, attention_dropout=dropout))
    config = library.BertConfig(**COMMON, hidden_dropout_prob=dropout, attention_probs_dropout_prob=0)
    return library.BertForMaskedLM(config)


def product(a: torch.Tensor, b: torch.Tensor) -> Any:
    return aten.mm.out(a, b, out=aten.empty([0], dtype=a.dtype))


def flat_softmax(x: torch.Tensor, dim: int, widen: bool) -> Any:
    return aten._softmax.out(aten.mul(x, 0.98), dim, widen, out=aten.empty_like(x))


def large_eps(x: torch.Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    groups = x.numel() // shape[0]
    rows = aten.reshape(x, [groups, shape[0], 1])
    y, mean, rstd = aten.native_group_norm(rows, None, None, groups, shape[0], 1, 1, 1e-3)
    kept = [*x.shape[:-1], 1]
    return aten.addcmul(bias, aten.view(y, x.shape), weight), aten.view(mean, kept), aten.view(rstd, kept)


def shifted_rsqrt(x: torch.Tensor) -> Any:
    return aten.reciprocal(aten.sqrt(aten.add(x, 1e-3)))


def lost_term(a: torch.Tensor, b: torch.Tensor) -> Any:
    shorter = aten.slice(a, 2, 0, -1), aten.slice(b, 1, 0, -1)
    return aten.bmm.out(*shorter, out=aten.empty([0], dtype=a.dtype))


def scaled_gradient(gradient: torch.Tensor, y: torch.Tensor, dim: int, dtype: torch.dtype) -> Any:
    right = aten._softmax_backward_data.out(gradient, y, dim, dtype, grad_input=aten.empty_like(y))
    return aten.mul(right, 1.05)


def reversed_sum(a: torch.Tensor, b: torch.Tensor) -> Any:
    return product(aten.flip(a, [1]), aten.flip(b, [0]))


def reversed_sum_with_bias(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **_: Any) -> Any:
    return aten.add(reversed_sum(a, b), bias)


REORDERED: dict[str, Callable[..., Any]] = {"mm": reversed_sum, "addmm": reversed_sum_with_bias}
KERNELS: dict[str, dict[str, Callable[..., Any]]] = {
    "reordered": REORDERED,
    "softmax": REORDERED | {"_softmax": flat_softmax},
    "eps": REORDERED | {"native_layer_norm": large_eps, "rsqrt": shifted_rsqrt},
    "matmul": REORDERED | {"bmm": lost_term},
    "gradient": REORDERED | {"_softmax_backward_data": scaled_gradient},
    "late": {"_softmax": flat_softmax},
    "bf16-matmul": {"bmm": lost_term},
}
CASES = ["golden", "bf16", "fp16", "autocast", "weights", "data", "dropout", "reseeded", *KERNELS]


@contextlib.contextmanager
def recording(tool: str, folder: Path, model: Any) -> Iterator[Callable[[], Any]]:
    """Gives what records one step."""
    statistics = tool.endswith("statistics")
    if tool.startswith("opcheck"):
        with opcheck.capture(folder, model, statistics=statistics):
            yield contextlib.nullcontext
        return
    from msprobe.pytorch import PrecisionDebugger

    task = "statistics" if statistics else "tensor"
    debugger = PrecisionDebugger(task=task, dump_path=str(folder), level="mix")

    @contextlib.contextmanager
    def step() -> Iterator[None]:
        debugger.start(model)
        yield
        debugger.stop()
        debugger.step()

    yield step


def run(name: str, tool: str, case: str, folder: Path) -> None:
    torch.manual_seed(0)
    model = make_model(name, 0.1 if case in ("dropout", "reseeded") else 0).train()
    model.to({"bf16": torch.bfloat16, "fp16": torch.float16}.get(case.split("-")[0], torch.float32))
    batches = torch.randint(1, 120, (2, 2, 16))
    if case == "weights":
        [weight for weight in model.parameters() if weight.dim() == 2][6].data.mul_(1.01)
    if case == "data":
        batches[1, 0, 3] = 0
    torch.manual_seed(case == "reseeded")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, eps=1e-4 if case == "fp16" else 1e-8)
    library: Any = torch.library.Library
    kernels = library("aten", "IMPL")
    with recording(tool, folder, model) as recorded:
        for step, ids in enumerate(list(batches)[: 1 if case == "fp16" else 2]):
            if step == (case == "late"):
                for operator, kernel in KERNELS.get(case, {}).items():
                    kernels.impl(operator, kernel, "CPU")
            with recorded():
                with torch.autocast("cpu", torch.bfloat16, enabled=case == "autocast"):
                    loss = model(input_ids=ids, labels=ids).loss
                loss.backward()
            if case != "fp16":
                optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for model_name in sys.argv[2:] or ["bert", "llama"]:
        torch.optim.Adam(make_model(model_name, 0).parameters())  # Imports what every run needs
        for tool_name in TOOLS:
            if tool_name.startswith("msprobe"):
                import msprobe.pytorch  # noqa: F401
            for case_name in CASES:
                place = Path(sys.argv[1], model_name, tool_name, case_name)
                if place.exists():
                    continue
                place.parent.mkdir(parents=True, exist_ok=True)
                # Neither msProbe's hooks nor a replaced kernel can be taken back.
                if os.fork() == 0:
                    run(model_name, tool_name, case_name, place)
                    sys.exit()
                os.wait()
