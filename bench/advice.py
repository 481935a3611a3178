"""Runs a pretrained model as `opcheck advise` says: advice.py MODEL FOLDER [--dtype fp16,bf16] [--backward].

The advice comes from a capture of one batch, and is also tried on another. FOLDER gets the dump and the
advice. --rank '*.wo' sets `opcheck.sensitivity` beside it, by operator and for those modules.
Needs transformers and huggingface.co.
"""

import argparse
import contextlib
import copy
import json
import resource
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

import opcheck
from opcheck.pytorch.tensors import TORCH_DTYPES

PROGRAM = Path(__file__).parents[1] / "build" / "opcheck"
MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "t5-small": "google-t5/t5-small",
    "flan-t5-small": "google/flan-t5-small",
    "flan-t5-base": "google/flan-t5-base",
}
# Sources, and their translations.
CAPTURED = (
    ["The house is wonderful, and so is the garden.", "Thank you."],
    ["Das Haus ist schön.", "Danke."],
)
UNSEEN = (["My train leaves at seven in the morning.", "Who is she?"], ["Mein Zug fährt um sieben.", "Wer?"])


def batch_of(name: str, sources: list[str], targets: list[str]) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
    prompts = sources if name == "bert" else [f"translate English to German: {text}" for text in sources]
    batch = dict(tokenizer(prompts, padding=True, return_tensors="pt"))
    answer = batch if name == "bert" else tokenizer(targets, padding=True, return_tensors="pt")
    batch["labels"] = answer["input_ids"].masked_fill(answer["attention_mask"] == 0, -100)
    return batch if name == "bert" else batch | {"use_cache": False}


def run(model: Any, batch: dict[str, Any], within: Any, loss_scale: float | None) -> list[torch.Tensor]:
    """The logits of the labelled tokens and, with a loss scale, all gradients."""
    model.zero_grad()
    with within, torch.set_grad_enabled(loss_scale is not None):
        result = model(**batch)
        if loss_scale is not None:
            result.loss.backward(torch.full_like(result.loss, loss_scale))
    results = [result.logits.detach()[batch["labels"] >= 0]]
    if loss_scale is not None:
        gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        results.append(torch.cat(gradients) / loss_scale)
    return results


def advise(folder: Path, dtype: str, *more: str) -> dict[str, Any]:
    file = folder / f"{dtype}.json"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [str(PROGRAM), "advise", "--input", str(folder / "dump"), "--dtype", dtype, "--json", str(file)]
    if subprocess.run([*command, *more], stdout=subprocess.DEVNULL).returncode > 1:
        raise SystemExit("advise failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    document: dict[str, Any] = json.loads(file.read_text())
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{dtype} {' '.join(more)}: {document['summary']}, in {seconds:.1f} s of CPU")
    return document


def without_exceptions(advice: dict[str, Any]) -> dict[str, Any]:
    """Every call in the narrower type, and still with fp32 accumulation and harmless masks."""
    rules = [{"op": "*", "direction": direction} for direction in ("forward", "backward")]
    return {key: advice[key] for key in ("version", "dtype", "scaled")} | {"needs_fp32_accumulation": rules}


def compare_rankings(model: Any, batch: dict[str, Any], document: dict[str, Any], modules: str) -> None:
    """Each line of sensitivity's, beside the worst that advise says of the same calls."""
    dtype = document["advice"]["dtype"]
    calls = [call for call in document["calls"] if call["direction"] == "forward"]
    for chosen in (None, modules):
        for effect in opcheck.sensitivity(model, batch, dtype, modules=chosen, output=lambda out: out.logits):
            same = (
                c
                for c in calls
                if effect.name in (c["module"], f"aten::{c['id'].split('/')[-1].split('.')[0]}")
            )
            advised = next((f"{call['advice']} ({call['cause']})" for call in same), "")
            print(f"  {effect.name:52}{effect.error:9.1e}  {advised}", flush=True)


def report(title: str, got: list[torch.Tensor], exact: list[torch.Tensor]) -> None:
    errors = [f"{(a - b).norm() / b.norm():.3%}" for a, b in zip(got, exact, strict=True)]
    same = got[0].argmax(-1) == exact[0].argmax(-1)
    print(f"  {title}: error {' and '.join(errors)}, {same.sum()} of {len(same)} tokens the same", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dtype", default="fp16")
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--rank", metavar="MODULES")
    options = parser.parse_args()
    torch.set_num_threads(1)
    is_bert = options.model == "bert"
    kind = transformers.AutoModelForMaskedLM if is_bert else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(MODELS[options.model])
    batches = {"captured": batch_of(options.model, *CAPTURED), "unseen": batch_of(options.model, *UNSEEN)}
    unscaled = 1.0 if options.backward else None
    if not (options.folder / "dump").exists():
        run(model, batches["captured"], opcheck.capture(options.folder / "dump", model), unscaled)
    exact = {name: run(model, batch, contextlib.nullcontext(), unscaled) for name, batch in batches.items()}

    for dtype in options.dtype.split(","):
        document = advise(options.folder, dtype)
        if options.backward and document["loss_scale"] and document["loss_scale"]["advised"] != 1:
            document = advise(options.folder, dtype, "--loss-scale", str(document["loss_scale"]["advised"]))
        advice = document["advice"]
        if dtype in ("fp16", "bf16"):
            converted = copy.deepcopy(model).to(TORCH_DTYPES[dtype])
            got = run(converted, batches["unseen"], contextlib.nullcontext(), unscaled)
            report("model.to(dtype), unseen batch", got, exact["unseen"])
        plans = [("everything", without_exceptions(advice), "unseen")]
        for title, plan, name in plans + [("as advised", advice, name) for name in batches]:
            lowered = opcheck.override(advice=plan, model=model)
            got = run(model, batches[name], lowered, lowered.loss_scale if options.backward else None)
            report(f"{title}, {name} batch, {lowered.counts.total()} calls lowered", got, exact[name])
        if options.rank:
            compare_rankings(model, batches["captured"], document, options.rank)


if __name__ == "__main__":
    main()
