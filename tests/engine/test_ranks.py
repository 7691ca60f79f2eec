"""Real processes on loopback."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from processes import Command, at_step, free_port, ranks
from samples import TINY, TINY_VIBID, assert_same_run, class_folders, flags, last_state

import normvit

# SGD, because Adam turns a rounding error in a gradient of zero into a whole step.
SYNCED = TINY | {"optimizer": "sgd", "batch_stats": "sync", "batch_size": 7}
NO_WRITES = """
import sys
def forbid(event, arguments):
    writes = event in ("os.mkdir", "os.rename", "os.remove") or (event == "open" and arguments[2] & 3)
    assert not (writes and {folder!r} in str(arguments[0])), f"rank 1 wrote {{arguments[0]}}"
sys.addaudithook(forbid)
"""
OVERFLOWS = """
from normvit.tasks.classification.loss import CrossEntropy
real = CrossEntropy.forward
def forward(self, batch):
    loss = real(self, batch)
    loss.register_hook(lambda gradient: gradient * float("inf") if gradient > 2**12 else gradient)
    return loss
CrossEntropy.forward = forward
"""


def assert_close_weights(run, wanted):
    torch.testing.assert_close(last_state(run)["weights"], last_state(wanted)["weights"], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "prelude"),
    [
        ({}, ""),
        ({}, "from normvit.ops import dispatch; dispatch._Choice.name = 'reference'"),
        ({"model": "vibid_nano", "model_args": TINY_VIBID, "grad_checkpointing": True}, ""),
    ],
    ids=["fused", "reference", "vibid"],
)
def test_two_synchronised_ranks_match_one_process_and_only_the_first_writes(colours, tmp_path, model, prelude):
    run = tmp_path / "two"
    preludes = {0: prelude, 1: prelude + NO_WRITES.format(folder=str(run))}
    first, second = ranks(2, "train", colours, "--out", run, *flags(**SYNCED | model), preludes=preludes)
    normvit.train(colours, tmp_path / "one", **SYNCED | model)
    assert "2 x cpu" in first.succeeds().err
    assert second.succeeds().out == ""
    assert_close_weights(run, tmp_path / "one")


def test_local_statistics_differ_and_three_ranks_resume_to_the_same_bits(colours, tmp_path):
    def job(name, **preludes):
        settings = SYNCED | {"batch_stats": "local", "micro_batch_size": 2, "drop_path": 0.1, "ema_decay": 0.5}
        return ranks(3, "train", colours, "--out", tmp_path / name, *flags(**settings), **preludes)

    assert [rank.wait() for rank in job("unbroken")] == [0] * 3
    stopped = job("broken", preludes={2: at_step(4, "os.kill(os.getpid(), signal.SIGTERM)")})
    assert [rank.wait() for rank in stopped] == [143] * 3
    assert [rank.wait() for rank in job("broken")] == [0] * 3
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_an_fp16_overflow_on_one_rank_is_redone_by_all(colours, tmp_path):
    settings = TINY | {"precision": "fp16", "batch_size": 24, "epochs": 1}
    for rank in ranks(2, "train", colours, "--out", tmp_path, *flags(**settings), preludes={1: OVERFLOWS}):
        rank.succeeds()
    state = last_state(tmp_path)
    assert state["scaler"]["scale"] <= 2**12 and state["record"]["skipped_steps"] == 0


@pytest.mark.parametrize("batch_size", [2, 64])
def test_five_images_on_two_ranks_count_as_five(trained, tmp_path, batch_size):
    first, second = ranks(
        2, "evaluate", trained, class_folders(tmp_path, 5, ["red"]), "--json", "--batch-size", batch_size
    )
    assert json.loads(first.succeeds().out)["count"] == 5
    assert second.succeeds().out == ""


@pytest.mark.parametrize("victim", [0, 1])
def test_one_dead_rank_ends_the_job(colours, tmp_path, victim):
    trap = {victim: at_step(3, "os.kill(os.getpid(), 9)")}
    job = ranks(2, "train", colours, "--out", tmp_path, *flags(**SYNCED), preludes=trap)
    assert job[victim].wait() == -signal.SIGKILL
    assert job[1 - victim].wait() == 2
    assert "Another rank died" in job[1 - victim].err and "Traceback" not in job[1 - victim].err


def test_two_nodes_under_torchrun_and_the_devices_shortcut(colours, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    command = ["-m", "normvit", "train", str(colours), *flags(**SYNCED)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    # Each node has its own --out, as without a shared file system.
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={node}", *command, f"--out={tmp_path}/node{node}"], env=env)
        for node in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert not (tmp_path / "node1").exists()
    Command("train", colours, "--out", tmp_path / "shortcut", *flags(**SYNCED, devices=2)).succeeds()
    assert_same_run(tmp_path / "shortcut", tmp_path / "node0")


FOUR_GPUS = """
import os, sys, torch
from normvit.engine.world import joined
os.environ["LOCAL_RANK"] = os.environ["RANK"]
current, torch.distributed.is_nccl_available = [], lambda: False
torch.cuda.device_count, torch.cuda.set_device = lambda: 4, current.append
with joined({name!r}) as world:
    assert current == [world.device]
    print(world.gather(world.device.index))
sys.exit()
"""


@pytest.mark.parametrize(
    ("names", "wanted"), [(["cuda"] * 2, [0, 1]), (["cuda:1"] * 2, [1, 2]), (["cuda:3", "cuda:1"], [3, 1])]
)
def test_each_rank_gets_a_gpu_of_its_own(names, wanted):
    """The GPUs are mocks."""
    for rank in ranks(2, preludes={rank: FOUR_GPUS.format(name=name) for rank, name in enumerate(names)}):
        assert json.loads(rank.succeeds().out) == wanted


def test_pretraining_on_two_ranks_prints_no_warning(colours, trained, tmp_path):
    settings = flags(**TINY | {"img_size": 32, "epochs": 1}, teacher=trained)
    for rank in ranks(2, "pretrain", colours, "--out", tmp_path, *settings):
        assert "find_unused_parameters" not in rank.succeeds().err
