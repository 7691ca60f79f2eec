"""Real processes, stopped and killed in every way, must end with the bits of one that ran undisturbed."""

import os
import random
import shutil
import signal
import time

import pytest
from processes import Command, at_step
from samples import TINY, assert_same_run, contents, flags, last_state, picture

import normvit
from normvit.runs.folder import RunFolder

# Every source of randomness and of state is switched on. Five steps an epoch, in two micro-batches each.
BUSY = TINY | {"epochs": 4, "batch_size": 5, "micro_batch_size": 3, "drop_path": 0.2, "ema_decay": 0.9}
BUSY |= {"mixup": 0.8, "cutmix": 1.0, "random_erasing": 0.5, "rand_augment": "rand-m9-mstd0.5-inc1"}


def training(data, run, prelude="", **changes):
    return Command("train", data, "--out", run, *flags(**BUSY | changes), prelude=prelude)


@pytest.fixture(scope="module")
def unbroken(colours, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    training(colours, run).succeeds()
    return run


@pytest.mark.parametrize(
    ("number", "step", "workers"), [(signal.SIGTERM, 6, 2), (signal.SIGINT, 9, 1), (signal.SIGINT, 0, 0)]
)
def test_a_signal_saves_and_exits(colours, unbroken, tmp_path, number, step, workers):
    stopped = training(colours, tmp_path, at_step(step, f"os.killpg(0, {int(number)})"), workers=workers)
    assert stopped.wait() == 128 + number
    assert "Run the same command" in stopped.err and "Traceback" not in stopped.err
    assert last_state(tmp_path)["step"] == step + 1
    assert (
        f"resuming at step {step + 1} " in training(colours, tmp_path, workers=2 - workers, cache_mb=0).succeeds().err
    )
    assert_same_run(tmp_path, unbroken)


def test_kill_9_at_random_moments(colours, unbroken, tmp_path):
    chance, kills = random.Random(0), 0
    for reach in (0, 3, 4, 9, 12, 14):
        job = training(colours, tmp_path, workers=chance.randrange(3), checkpoint_minutes=0)
        job.until(lambda reach=reach: max(RunFolder(tmp_path).checkpoints.by_step(), default=-1) >= reach)
        time.sleep(chance.uniform(0, 0.05))
        kills += job.signal(signal.SIGKILL).wait() == -signal.SIGKILL
    assert kills >= 3
    training(colours, tmp_path).succeeds()
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("victim", ["data.jsonl.gz", "config.json", "model.safetensors", "metrics.jsonl", "10.pt"])
def test_kill_9_halfway_through_a_write(colours, unbroken, tmp_path, victim):
    prelude = f"""
import os, pathlib
real = pathlib.Path.replace
def replace(partial, target):
    if target.name.endswith({victim!r}):
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), 9)
    return real(partial, target)
pathlib.Path.replace = replace
"""
    assert training(colours, tmp_path, prelude).wait() == -signal.SIGKILL
    training(colours, tmp_path).succeeds()
    assert_same_run(tmp_path, unbroken)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_full_disk(colours, unbroken, tmp_path):
    partial = tmp_path / "checkpoints/.step-000000010.pt.partial"
    # Writes to /dev/full fail as on a full disk.
    prelude = f"""
import pathlib
real = pathlib.Path.open
def full(path, *arguments, **options):
    return open("/dev/full", "wb") if str(path) == {str(partial)!r} else real(path, *arguments, **options)
pathlib.Path.open = full
"""
    full = training(colours, tmp_path, prelude)
    assert full.wait() == 2 and "No space left" in full.err and "Traceback" not in full.err
    assert last_state(tmp_path)["step"] == 5
    training(colours, tmp_path).succeeds()
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("damage", ["truncated", "one byte changed"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(colours, unbroken, tmp_path, damage):
    training(colours, tmp_path, at_step(12, "os.kill(os.getpid(), 9)")).wait()
    newest = RunFolder(tmp_path).checkpoints.by_step()[10]
    content = bytearray(newest.read_bytes())
    if damage == "truncated":
        del content[len(content) // 2 :]
    else:
        content[content.index(last_state(tmp_path)["weights"]["head.fc.fc2.weight"].numpy().tobytes())] ^= 1
    newest.write_bytes(content)
    err = training(colours, tmp_path).succeeds().err
    assert "is damaged; falling back" in err and "resuming at step 5 " in err
    assert_same_run(tmp_path, unbroken)


def test_two_jobs_cannot_share_a_folder(colours, tmp_path):
    first = training(colours, tmp_path, at_step(1, "time.sleep(100)")).until(lambda: last_state(tmp_path))
    second = training(colours, tmp_path)
    assert second.wait() == 2 and "Another job" in second.err
    first.signal(signal.SIGKILL).wait()


def test_a_finished_run_is_left_alone(colours, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    before = contents(run)
    assert normvit.train(colours, run, **BUSY)["count"] == 9
    assert contents(run) == before


def test_changed_settings_and_changed_data_are_refused(refused, colours, unbroken, tmp_path):
    run, data = shutil.copytree(unbroken, tmp_path / "run"), shutil.copytree(colours, tmp_path / "data")
    before = contents(run)
    message = refused("train", data, "--out", run, *flags(**BUSY | {"epochs": 9, "seed": 1}))
    assert "epochs: 4 in the run, 9 now" in message and "seed: 0 in the run, 1 now" in message
    without_mixup = {name: value for name, value in BUSY.items() if name != "mixup"}
    assert "mixup: 0.8 in the run, 0.0 now" in refused("train", data, "--out", run, *flags(**without_mixup))
    picture(data / "train/red/new.png")
    picture(data / "train/red/1.png", seed=77)
    os.remove(data / "val/blue/0.png")
    message = refused("train", data, "--out", run, *flags(**BUSY))
    assert all(part in message for part in ("added: train/red/new", "changed: train/red/1", "removed: val/blue/0"))
    assert contents(run) == before


def test_out_of_memory_names_the_setting_and_the_run_resumes(colours, tmp_path):
    starved = training(colours, tmp_path, at_step(6, "__import__('torch').empty(2**60, dtype=bool)"))
    assert starved.wait() == 2 and "Lower --micro-batch-size from 3" in starved.err
    assert "resuming at step 5 " in training(colours, tmp_path, micro_batch_size=2).succeeds().err
