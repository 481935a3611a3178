"""Healthy runs get no record of unseen work."""

import contextlib
import copy
import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from test_capture import Net, records, train
from test_capture_unseen import Kernel, from_numpy, unseen
from torch import nn
from torch.utils.data import DataLoader

from opcheck import capture, override

F = nn.functional


def batches():
    return [np.full((4, 8), number + 1, np.float32) for number in range(3)]


def numpy_inputs(model):
    return [model(torch.from_numpy(batch)).detach().numpy() for batch in batches()]


def a_reused_array(model):
    array = np.zeros((4, 8), np.float32)
    x = torch.from_numpy(array)
    for batch in batches():
        array[:] = batch
        model(x.div_(2)).detach().numpy()


def a_hook_that_logs_inputs(model):
    model.first.register_forward_hook(lambda _, inputs, __: print(inputs[0].numpy()))
    a_reused_array(model)


def reused_tensors(model):
    x, target = torch.empty(4, 8), torch.zeros(4, 2)
    for batch in batches():
        x.numpy()[:] = batch
        target.numpy()[:] = batch[:, :2]
        F.mse_loss(model(x / 255), target).detach().numpy()


def fresh_buffers(model):
    for batch in batches():
        x = torch.empty(4, 8)
        io.BytesIO(batch.tobytes()).readinto(x.numpy())
        model(x).detach().numpy()


def a_prefetching_thread(model):
    x = torch.empty(4, 8)
    for batch in batches():
        thread = threading.Thread(target=x.copy_, args=(torch.from_numpy(batch),))
        thread.start()
        thread.join()
        model(x)


def a_loader(model):
    class Augmented(list):
        def __getitem__(self, index):
            x = torch.from_numpy(super().__getitem__(index)) * 2
            x.numpy()[0] = 0
            return from_numpy(x)

    for workers in (0, 1):
        for x in DataLoader(Augmented(batches()), batch_size=2, num_workers=workers):
            model(x)


def blank_memory(model):
    x, result = torch.ones(4, 8), torch.empty(4, 2)
    for row in range(4):
        result[row] = model(x[row])
    result.sum()
    torch.empty(4).scatter_(0, torch.arange(4), x[:, 0]).sum()
    torch.addmm(torch.empty(4, 4), x, x.t(), beta=0)
    torch.zeros_like(torch.empty(3)) + x.new_empty(3).new_ones(3) + torch.empty(3).double().fill_(1)
    torch.mul(x, x, out=torch.empty(1).resize_(0)).sum()


def saving_and_loading(model):
    x, file = torch.ones(4, 8), io.BytesIO()
    model(x)
    torch.save(Kernel(F.relu).state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file))
    model.last.weight.data.mul_(2)
    copy.deepcopy(model).share_memory()(x)
    model.double()(x.double())


def two_storages_of_one_memory(model):
    y = model(torch.ones(4, 8)).detach()
    twin = torch.from_numpy(y.numpy())
    twin.add_(1)
    y.mul_(2)
    twin.sum()


def packed_sequences(model):
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 8), [3, 2])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 8)(packed)[0])
    loss = (padded.sum((0, 2)) / lengths).sum() + nn.LSTM(8, 8)(padded)[0].sum()
    loss.backward(retain_graph=True)
    loss.backward()


def functions_that_pass_tensors_on(model):
    model.first.register_full_backward_hook(lambda *_: None)
    x = torch.from_numpy(batches()[0]).requires_grad_()
    model(x).backward(torch.from_numpy(np.ones((4, 2), np.float32)))


def optimizers(model):
    for options in ({}, {"foreach": True}, {"fused": True}):
        for kind in (torch.optim.AdamW, torch.optim.SGD):
            optimizer = kind(model.parameters(), 0.1, **options)
            for _ in range(2):
                model(torch.ones(4, 8)).sum().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()


def an_extension_with_an_unmarked_write(model):
    with torch.library._scoped_library("vendor", "FRAGMENT") as library:
        library.define("fill(Tensor target) -> Tensor")
        library.impl("fill", lambda target: target.fill_(2) + 1, "CPU")
        x = torch.empty(4, 8)
        model(torch.ops.vendor.fill(x) + x)


def quasirandom_inputs(model):
    model(torch.quasirandom.SobolEngine(8).draw(4))


def an_override(model):
    with override("addmm", dtype=torch.float64):
        model(torch.ones(4, 8)).sum().backward()


@pytest.mark.parametrize(
    "run",
    [
        *(numpy_inputs, a_reused_array, reused_tensors, fresh_buffers, a_prefetching_thread, a_loader),
        *(blank_memory, saving_and_loading, two_storages_of_one_memory, packed_sequences),
        *(functions_that_pass_tensors_on, optimizers, an_override, a_hook_that_logs_inputs),
        *(an_extension_with_an_unmarked_write, quasirandom_inputs),
    ],
)
def test_a_healthy_run_has_no_record(tmp_path, run):
    with capture(tmp_path):
        run(Kernel(F.gelu))
    assert records(tmp_path) and unseen(tmp_path) == []


@pytest.mark.parametrize(
    ("recompute", "options"),
    [
        (True, {}),
        (False, {"statistics": True}),
        (None, {"ops": "linear,unrecorded::write"}),
        (None, {"modules": "block.norm1,stem.1"}),
        (None, {"steps": "0,2"}),
    ],
)
def test_healthy_training_has_no_record(tmp_path, recompute, options):
    with capture(tmp_path, **options), torch.autocast("cpu", torch.bfloat16):
        train(Net(recompute), steps=3)
    assert records(tmp_path) and unseen(tmp_path) == []


SHARDED = """
import sys, torch, opcheck
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import fully_shard

folder, rank = sys.argv[1:]
distributed.init_process_group("gloo", f"file://{folder}/store", rank=int(rank), world_size=2)
for kind in ("ddp", "hook", "fsdp"):
    for name, options in {"all": {}, "some": {"ops": "addmm,write"}}.items():
        with opcheck.capture(f"{folder}/{kind}-{name}", **options):
            model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
            model = fully_shard(model) if kind == "fsdp" else nn.parallel.DistributedDataParallel(model)
            if kind == "hook":
                model.register_comm_hook(None, fp16_compress_hook)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(3):
                model(torch.randn(4, 8)).sum().backward()
                optimizer.step()
distributed.destroy_process_group()
"""


def test_healthy_training_on_two_ranks_has_no_record(tmp_path):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", SHARDED, tmp_path, n], env=variables) for n in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    folders = list(tmp_path.glob("*/rank?"))
    assert len(folders) == 12
    assert all(records(folder) and unseen(folder) == [] for folder in folders)


def test_what_runs_between_two_blocks_is_left_out(tmp_path):
    model, recording = Net(), capture(tmp_path)
    for context in (recording, contextlib.nullcontext(), recording):
        with context:
            train(model, steps=1)
    assert records(tmp_path) and unseen(tmp_path) == []
    assert "numpy" not in vars(torch.Tensor)
