"""macOS, Windows and MPS, as far as Linux can stand in for them."""

import errno
import io
import pickle
import sys
import types
from pathlib import Path

import pytest
import scenes
import torch
from samples import TINY, assert_same_run, picture

import normvit
from normvit.cli import main
from normvit.data.batches import loader
from normvit.engine import scoring, trainer
from normvit.runs import checkpoints, lock
from normvit_runtime import command
from normvit_runtime.files import atomic


def as_windows(monkeypatch, module):
    monkeypatch.setattr(module, "sys", types.SimpleNamespace(**vars(sys) | {"platform": "win32"}))


def test_clipping_on_a_device_without_foreach(colours, tmp_path, monkeypatch):
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    assert normvit.train(colours, tmp_path, **TINY | {"epochs": 1})["count"] == 9


@pytest.mark.parametrize("task", ["classification", "light", "semantic-fpn", "pretraining"])
def test_all_that_a_spawned_worker_is_sent_can_be_pickled(colours, dense_data, trained, tmp_path, monkeypatch, task):
    sent = []

    def pickled(batches, requests, *_):
        sent.append(batches)
        return loader.loading(pickle.loads(pickle.dumps(batches)), requests, 0)

    for module in (trainer, scoring):
        monkeypatch.setattr(module, "loading", pickled)
    once = {"epochs": 1, "batch_size": 100}
    if task == "pretraining":
        normvit.pretrain(colours, tmp_path, **TINY | once, teacher=trained, views=1)
    elif task == "classification":
        normvit.train(colours, tmp_path, **TINY | once, rand_augment="rand-m9", mixup=0.5)
    else:
        normvit.train(dense_data[task], tmp_path, **{k: v for k, v in scenes.DENSE.items() if k != "epochs"}, steps=1)
    assert len(sent) == 2


def test_a_spawned_worker_makes_the_same_batches(colours, tmp_path, monkeypatch):
    settings = TINY | {"epochs": 1, "rand_augment": "rand-m9"}
    normvit.train(colours, tmp_path / "plain", **settings, workers=0)
    monkeypatch.setattr(loader, "_START_METHOD", "spawn")
    monkeypatch.setattr(scoring, "loading", lambda batches, requests, _: loader.loading(batches, requests, 0))
    normvit.train(colours, tmp_path / "spawned", **settings, workers=1)
    assert_same_run(tmp_path / "spawned", tmp_path / "plain")


def test_a_lock_that_windows_refuses_means_another_job(tmp_path, monkeypatch):
    def locking(*_):
        raise OSError(errno.EACCES, "Permission denied")

    as_windows(monkeypatch, lock)
    monkeypatch.setitem(sys.modules, "msvcrt", types.SimpleNamespace(locking=locking, LK_NBLCK=2))
    with pytest.raises(normvit.NormvitError, match="Another job"), lock.locked(tmp_path):
        pass


def test_files_that_a_reader_has_open(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError()] * 2

    def in_use(*_):
        raise PermissionError

    def soon_free(partial, path):
        if refusals:
            raise refusals.pop()
        return replace(partial, path)

    as_windows(monkeypatch, atomic)
    monkeypatch.setattr(Path, "replace", soon_free)
    saved = checkpoints.Checkpoints(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", in_use)
        for step in range(3):
            saved.save(step, {})
    saved.save(3, {})
    assert list(saved.by_step()) == [2, 3]


def test_names_survive_a_pipe_with_a_windows_code_page(trained, tmp_path, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    as_windows(monkeypatch, command)
    assert main(["predict", str(trained), str(picture(tmp_path / "猫.png")), "--csv"]) == 0
    assert "猫.png" in pipe.buffer.getvalue().decode()
