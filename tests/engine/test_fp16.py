"""Training in fp16, on the CPU, whose autocast and loss scaler work as a GPU's do."""

import pytest
import torch
from samples import TINY, assert_same_run, flags, last_state, stopped

import normvit
from normvit.engine import starting_model as first_model
from normvit.runs.folder import RunFolder
from normvit.tasks.classification.loss import CrossEntropy

FP16 = TINY | {"precision": "fp16"}


def scale_gradients(monkeypatch, factor):
    forward = CrossEntropy.forward

    def scaled(self, batch):
        loss = forward(self, batch)
        loss.register_hook(lambda gradient: gradient * factor)
        return loss

    monkeypatch.setattr(CrossEntropy, "forward", scaled)


@pytest.mark.parametrize("batch_size", [8, 24])
def test_every_epoch_trains_though_the_first_loss_scale_is_far_too_high(colours, tmp_path, monkeypatch, batch_size):
    scale_gradients(monkeypatch, 1e4)
    settings = FP16 | {"batch_size": batch_size}
    normvit.train(colours, tmp_path / "a", **settings)
    rows = RunFolder(tmp_path / "a").read_metrics()
    assert all(row["loss"] > 0.1 for row in rows) and 2 * rows[-1]["skipped_steps"] < rows[-1]["step"]
    assert last_state(tmp_path / "a")["scaler"]["scale"] < 2**10
    stopped(rows[0]["step"], normvit.train, colours, tmp_path / "b", **settings)
    normvit.train(colours, tmp_path / "b", **settings)
    assert_same_run(tmp_path / "b", tmp_path / "a")


@pytest.mark.parametrize("batch_size", [8, 24])
def test_gradients_that_overflow_at_every_scale_leave_no_model(cli, colours, tmp_path, monkeypatch, batch_size):
    scale_gradients(monkeypatch, torch.inf)
    status, _, err = cli("train", colours, "--out", tmp_path, *flags(**FP16 | {"batch_size": batch_size}))
    assert status == 2 and "--precision fp32" in err and "loss 0.000" not in err
    assert not (tmp_path / "best").exists()


def test_a_step_is_not_redone_if_its_failure_leaves_the_loss_scale_as_it_is(cli, colours, tmp_path, monkeypatch):
    # Finite gradients can have an infinite norm, which the scaler does not see.
    scale_gradients(monkeypatch, 1e-4)
    norms = iter([torch.tensor(torch.inf)] * 2)
    monkeypatch.setattr(torch.nn.utils, "get_total_norm", lambda _: next(norms))
    status, _, err = cli("train", colours, "--out", tmp_path, *flags(**FP16 | {"batch_size": 24}))
    assert status == 2 and "for 2 steps in a row" in err


@pytest.mark.parametrize(("command", "more"), [("train", {}), ("pretrain", {"teacher_cache_gb": 0})])
def test_a_teacher_never_runs_in_fp16(colours, trained, tmp_path, monkeypatch, command, more):
    open_teacher, dtypes = first_model.open_teacher, []

    def watched(*arguments):
        teacher = open_teacher(*arguments)
        teacher.model.stem.conv.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
        return teacher

    monkeypatch.setattr(first_model, "open_teacher", watched)
    getattr(normvit, command)(colours, tmp_path, **FP16 | {"img_size": 32, "epochs": 1}, teacher=trained, **more)
    assert len(dtypes) > 3 and set(dtypes) == {torch.float32}
