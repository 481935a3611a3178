"""python -m opcheck capture, on scripts that know nothing of it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_capture import calls, flat, notes, records

from opcheck.__main__ import main

COMMAND = [sys.executable, "-m", "opcheck", "capture"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2] / "python"), "OMP_NUM_THREADS": "1"}

TRAIN = """
import sys, torch
from sibling import Squares
assert __name__ == "__main__" and sys.argv[1:] == ["--seed", "9", "-o", "x"]
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.GELU())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in torch.utils.data.DataLoader(Squares(), batch_size=2, num_workers=1):
    model(batch).sum().backward()
    optimizer.step()
sys.exit(5)
"""

SIBLING = """
import torch
class Squares:
    def __len__(self): return 4
    def __getitem__(self, i): return torch.ones(2).pow(i)
"""

RANKS = """
import gc, sys, torch, torch.distributed as dist
import torch.distributed._functional_collectives as functional
dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=int(sys.argv[2]), world_size=2)
rank = dist.get_rank()
x = torch.full((2,), rank + 1.0)
dist.all_reduce(x, async_op=True).wait()
dist.all_gather([torch.empty(2), torch.empty(2)], x * rank)
received = torch.empty(2)
for work in [dist.irecv(received, 1 - rank), dist.isend(x + rank, 1 - rank)]:
    work.wait()
received.neg()
functional.all_reduce(x, "sum", dist.group.WORLD).cos()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(2, 1)))
model(x[None]).sum().backward()
del model  # Otherwise it outlives the process group's handle, and the process can hang as it exits
gc.collect()
dist.destroy_process_group()
"""


def test_a_script_with_workers_arguments_and_an_exit_status(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "sibling.py").write_text(SIBLING)
    dump = tmp_path / "dump"
    command = [*COMMAND, "-o", dump, "--seed", "3", tmp_path / "train.py", "--seed", "9", "-o", "x"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 5, done.stderr
    assert [(c["step"], c["module"], c["source"]["line"]) for c in calls(dump, "gelu")] == [
        (0, "1", 8),
        (1, "1", 8),
    ]
    assert not calls(dump, "pow") and not notes(dump)
    assert records(dump, None)[0]["environment"]["seeds"]["torch"] == 3
    assert str(tmp_path) not in (dump / "opcheck.jsonl").read_text()


def test_collectives_have_their_true_outputs(tmp_path, opcheck):
    (tmp_path / "ranks.py").write_text(RANKS)
    command = [*COMMAND, "-o", tmp_path / "dump", tmp_path / "ranks.py", tmp_path / "store"]
    variables = {**ENVIRONMENT, "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env={**variables, "RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    dump = tmp_path / "dump" / "rank0"

    def outputs(name):
        return [flat(dump, output).tolist() for output in calls(dump, name)[0]["outputs"]]

    assert not notes(dump)
    assert flat(dump, calls(dump, "allreduce_")[0]["inputs"]["tensors.0"]).tolist() == [1, 1]
    assert calls(dump, "allreduce_")[0]["attributes"]["reduce_op"] == (
        "sum" if torch.__version__ >= "2.2" else "ReduceOp"
    )
    assert outputs("allreduce_") == [[3, 3]]
    assert outputs("allgather_") == [[0, 0], [3, 3]]
    assert outputs("recv_") == [[4, 4]]
    assert outputs("all_reduce") == [[6, 6]]
    assert calls(dump, "neg")[0]["inputs"]["self"]["producer"]["id"] == "step0/rank0/recv_.0.forward"
    assert calls(dump, "addmm")[0]["module"] == "0"
    assert calls(dump, "allreduce_")[-1]["direction"] == "backward"
    ids = {result["id"] for result in opcheck("--input", tmp_path / "dump")["results"]}
    assert {"step0/rank0/neg.0.forward", "step0/rank1/neg.0.forward"} <= ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no script"),
        (["--step", "2-1", __file__], "0,2-4"),
        (["--max-disk", "x", __file__], "2GiB"),
    ],
)
def test_bad_usage(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["capture", "-o", str(tmp_path), *arguments])
    assert message in capsys.readouterr().err
