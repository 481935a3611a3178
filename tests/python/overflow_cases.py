"""Small programs that give NaN, infinity or underflow, and their capture on two ranks.

Run as a script, it captures each case as one step: `overflow_cases.py TOOL FOLDER`.
"""

import contextlib
import json
import math
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F

INF = math.inf
LOWEST = torch.finfo(torch.float16).min
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def given(*values, dtype=torch.float16):
    """No tool records a constant."""
    return torch.tensor(values, dtype=dtype)


def scores():
    return given([1.0, -30.0, 2.0], [0.5, 3.0, -40.0], [2.0, 1.0, 0.0])


def upper():
    return given([0, 1, 1], [0, 0, 1], [0, 0, 0], dtype=torch.bool)


@case
def masks(_):
    F.softmax(scores().masked_fill(upper(), -INF) / 2, -1)
    F.softmax(scores() + torch.full((3, 3), -INF, dtype=torch.float16).triu(1), -1)
    F.log_softmax(torch.where(upper(), -INF, scores()), -1).exp()


@case
def lowest_masks(_):
    mask = upper().half() * LOWEST
    F.softmax(scores() + mask, -1)
    F.softmax(scores() + (mask + mask), -1)
    F.softmax((upper().float() * torch.finfo(torch.float32).min).half() + scores(), -1)


@case
def masked_logarithm(_):
    p = given(0.0, 0.25, 0.75)
    torch.where(p > 0, p * torch.log(p), 0.0).sum()


@case
def logits_processor(_):
    logits = scores().float()
    logits[:, 0] = -INF
    logits = logits / 0.7
    logits = logits.masked_fill(logits < torch.topk(logits, 2)[0][..., -1, None], -INF)
    torch.argmax(F.log_softmax(logits, -1) + 1.5, -1)


@case
def buffers(_):
    torch.add(scores(), 1, out=given(*[[math.nan] * 3] * 3))
    given(math.nan, INF).copy_(given(1.0, 2.0)).exp()
    torch.linalg.vector_norm(scores(), INF).isinf()


@case
def zeros_on_purpose(_):
    x = scores().requires_grad_()
    y = F.dropout(F.relu(x - 2.5), 0.9) * given(0.0, 0.0, 1.0)
    (F.linear(y, torch.zeros(2, 3).half()).sum() + F.softmax(x * 10, -1).sum()).backward()


@case
def masked_row(_):
    masked = scores().masked_fill(given([0, 0, 0], [1, 1, 1], [0, 0, 1], dtype=torch.bool), -INF)
    F.softmax(masked * 0.5, -1).sum()


@case
def negative_overflow(_):
    product = torch.mm(given([300.0], [1.0], [1.0]), given([1.0, -300.0, 1.0]))
    F.softmax(product.masked_fill(upper(), -INF), -1)


@case
def overflow_beside_a_mask(_):
    F.softmax(scores().masked_fill(upper(), -INF) * 30000, -1)


@case
def bare_logarithm(_):
    torch.log(given(0.0, 0.5)).sum()


@case
def negative_root(_):
    torch.sqrt(given(4.0, -1.0, 9.0)).mean()


@case
def large_exponent(_):
    torch.exp(given(1.0, 12.0, -50.0)).sum()


@case
def bad_batch(_):
    torch.tanh(given(1.0, math.nan)).sum()


@case
def steep_gradient(_):
    torch.sqrt(given(0.0, 4.0).requires_grad_()).sum().backward()


@case
def vanishing_gradient(_):
    x = given(1.0, 2.0, 3.0, 4.0).requires_grad_()
    ((x * 1e-4).float() * 1e-4).sum().backward()


@case
def victim(rank):
    # The victim reaches the collective in fewer calls than the other rank needs to overflow.
    x = given(1.0, 2.0)
    if rank == 1:
        x = torch.exp(x + 1 + 1 + 10)
    dist.all_reduce(x)
    x.sum()


@case
def pipeline(rank):
    # Rank 0's own overflow is its third call, yet comes after rank 1's fourth.
    x = given(1.0, 2.0)
    if rank == 1:
        dist.send(torch.exp(x + 1 + 1 + 10), 0)
    else:
        dist.recv(x, 1)
        x.sum()
        given(300.0) * 300


@case
def large_sum(_):
    dist.all_reduce(given(40000.0, 1.0))


@case
def grown_weight(rank):
    weight = torch.tensor([[1.0, 1.0], [1.0, 200.0 if rank else 1.0]]).half()
    hidden = F.linear(given([1.0, 2.0]), weight)
    hidden * hidden


def run_rank(tool, folder, rank):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    with contextlib.ExitStack() as stack:
        if tool == "msprobe":
            from msprobe.pytorch import PrecisionDebugger

            config = folder / f"config{rank}.json"
            config.write_text(json.dumps({"task": "tensor", "level": "L1", "risk_level": "ALL"}))
            debugger = PrecisionDebugger(config_path=str(config), dump_path=str(folder / "dump"))
            start, stop, step = debugger.start, debugger.stop, debugger.step
        else:
            import opcheck

            stack.enter_context(opcheck.capture(folder / "dump"))
            start, stop, step = int, int, opcheck.step
        for function in CASES.values():
            torch.manual_seed(0)
            start()
            function(rank)
            stop()
            step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    child = os.fork()
    run_rank(sys.argv[1], Path(sys.argv[2]), int(child == 0))
    sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
