"""Collectives, captured from three ranks over gloo on loopback, and checked across their dumps."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch
from built import IMPORT_PATH
from safetensors.torch import load_file, save_file

if not hasattr(torch.distributed.ProcessGroup, "unbox"):
    pytest.skip("this PyTorch does not show a collective's group", allow_module_level=True)

RANKS = """
import os, sys, torch, torch.distributed as dist, torch.distributed._functional_collectives as functional
import opcheck

def run(rank):
    dist.init_process_group("gloo", init_method="file://" + sys.argv[1] + "/store", rank=rank, world_size=3)
    world, pair = dist.group.WORLD, dist.new_group([1, 2])
    torch.manual_seed(rank)
    draw, empty, Op = torch.randn, torch.empty, dist.ReduceOp
    with opcheck.capture(sys.argv[1] + "/dump"):
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            dist.all_reduce(draw(3000).to(dtype))
        for op in (Op.MAX, Op.MIN, Op.PRODUCT):
            dist.all_reduce(draw(4, 5), op)
        dist.all_reduce(torch.randint(99, (6,)), async_op=True).wait()
        if rank > 0:
            dist.all_reduce(draw(7), group=pair)
            dist.broadcast(draw(7), 2, group=pair)
        if rank == 0:
            dist.send(draw(3), 1), dist.send(draw(3), 1)
        if rank == 1:
            dist.recv(empty(3), 0), dist.recv(empty(3), 0)
        dist.barrier()
        dist.reduce(draw(6), 1)
        dist.all_gather([empty(2, 3) for _ in range(3)], draw(2, 3))
        dist.all_gather_into_tensor(empty(6, 3), draw(2, 3))
        dist.reduce_scatter_tensor(empty(2, 3), draw(6, 3))
        dist.gather(draw(4), [empty(4) for _ in range(3)] if rank == 2 else None, 2)
        dist.scatter(empty(4), [draw(4) for _ in range(3)] if rank == 1 else None, 1)
        sizes = [[1, 0, 3], [2, 2, 1], [4, 1, 2]]
        taken = [row[rank] for row in sizes]
        dist.all_to_all_single(empty(sum(taken), 2), draw(sum(sizes[rank]), 2), taken, sizes[rank])
        functional.all_reduce(draw(5), "avg", world).wait()
        functional.all_gather_tensor(draw(2, 2), 0, world).wait()
        functional.reduce_scatter_tensor(draw(6, 2), "sum", 0, world).wait()
        for each in functional.all_reduce_coalesced([draw(2), draw(3)], "sum", world):
            each.wait()
    if rank == 0:
        dist.all_reduce(draw(5))
    with opcheck.capture(sys.argv[1] + "/late"):
        for _ in range(1 if rank == 0 else 2):
            dist.all_reduce(draw(5))
    dist.destroy_process_group()

torch.multiprocessing.start_processes(run, nprocs=3, start_method="fork")
"""

EXPECTED = {
    "all_reduce": 3 * 10 + 2,
    "broadcast": 2,
    "recv": 2,
    "reduce": 1,
    "all_gather": 3 * 5,
    "reduce_scatter": 3 * 2,
    "gather_to_rank": 3,
    "scatter_from_rank": 3,
    "all_to_all": 3,
}


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "ranks.py").write_text(
        RANKS.replace("\ntorch.multi", "\nif __name__ == '__main__':\n    torch.multi")
    )
    variables = {"PYTHONPATH": str(IMPORT_PATH), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, folder / "ranks.py", folder], env=os.environ | variables, check=True, timeout=200
    )
    return folder


def collectives(opcheck, folder):
    results = opcheck("--input", folder)["results"]
    return [r for r in results if r["op"] in EXPECTED or "c10d" in r["op"]]


def edited(captured, tmp_path, edit):
    """A copy of the dump, after `edit` has changed the collectives' records of each rank."""
    dump = shutil.copytree(captured / "dump", tmp_path / "dump")
    for index in dump.glob("*/opcheck.jsonl"):
        records = [json.loads(line) for line in index.read_text().splitlines()]
        for record in records:
            if "group" in record:
                edit(record, index.parent)
        index.write_text("".join(json.dumps(record) + "\n" for record in records))
    return dump


def test_every_result_passes(captured, opcheck):
    results = collectives(opcheck, captured / "dump")
    assert Counter(r["op"] for r in results if r["verdict"] == "pass") == EXPECTED
    assert Counter(r["message"] for r in results if r["verdict"] != "pass") == {
        "a message is checked where it is received": 2,
        "it gives this rank no result": 4,
    }


def test_one_wrong_element_fails(captured, opcheck, tmp_path):
    def spoil(record, folder):
        for number, output in enumerate(record["outputs"]):
            y = load_file(folder / output["file"])[output["key"]]
            y.view(-1)[-1] += 1
            output.update(file=f"{record['id'].rpartition('/')[2]}.{number}.safetensors", key="y")
            save_file({"y": y}, folder / output["file"])

    results = collectives(opcheck, edited(captured, tmp_path, spoil))
    assert Counter(r["op"] for r in results if r["verdict"] == "fail") == EXPECTED


def test_ranks_that_cannot_be_paired_raise_no_alarm(captured, opcheck, tmp_path):
    shutil.copytree(captured / "dump/rank1", tmp_path / "rank1")
    for folder, reason in [
        (captured / "dump/rank1", "other ranks are not all here"),
        (tmp_path, "other ranks are not all here"),
        (captured / "late", "began their captures at different calls"),
    ]:
        # The root of a scatter needs no other rank.
        results = [r for r in collectives(opcheck, folder) if r["op"] != "scatter_from_rank"]
        assert {r["verdict"] for r in results} == {"skip"} and reason in results[0]["message"]


def test_a_rank_with_another_reduction_or_a_broken_group(captured, opcheck, tmp_path):
    def edit(record, folder):
        if record["id"] == "step0/rank2/allreduce_.0.forward":
            record["attributes"]["reduce_op"] = "max"
        if record["id"] == "step0/rank0/allreduce_.1.forward":
            record["group"]["position"] = 3

    found = {r["id"]: r for r in collectives(opcheck, edited(captured, tmp_path, edit))}
    assert "rank 2 has another call or reduction" in found["step0/rank0/allreduce_.0.forward"]["message"]
    assert found["step0/rank0/allreduce_.1.forward"]["verdict"] == "error"
    assert "has no record" in found["step0/rank1/allreduce_.1.forward"]["message"]
