import json
import random

import pytest
import torch
from samples import TINY, TINY_VIBID, assert_same_run, class_folders, flags, last_state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import normvit
from normvit.engine.optimizer import learning_rate
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.tasks.classification.augmentation import ClassificationAugmentation


def poison(monkeypatch, calls, value):
    """Put `value` in the batches with these numbers. Number 0 is the rehearsal before training."""
    collate, made = ClassificationAugmentation.collate, iter(range(10**6))

    def poisoned(self, samples):
        images, targets = collate(self, samples)
        if next(made) in calls:
            images[0, 0, 5, 5] = value
        return images, targets

    monkeypatch.setattr(ClassificationAugmentation, "collate", poisoned)


def is_finite(state):
    return all(tensor.isfinite().all() for tensor in state.values())


@pytest.mark.parametrize("model", [{}, {"model": "vibid_nano", "model_args": TINY_VIBID}])
def test_a_batch_holding_inf_is_skipped_and_counted(colours, tmp_path, monkeypatch, model):
    poison(monkeypatch, {2}, torch.inf)
    normvit.train(colours, tmp_path, **TINY | model, ema_decay=0.5)
    state = last_state(tmp_path)
    assert is_finite(state["weights"]) and is_finite(state["ema"])
    assert RunFolder(tmp_path).read_metrics()[-1]["skipped_steps"] == 1
    assert {int(value) for key, value in state["weights"].items() if key.endswith("batches_tracked")} == {5}


def test_a_loss_that_stays_nan_stops_the_run(refused, colours, tmp_path, monkeypatch):
    poison(monkeypatch, range(5, 1000), torch.nan)
    assert "NaN" in refused("train", colours, "--out", tmp_path, *flags(**TINY | {"epochs": 8}))
    assert last_state(tmp_path)["step"] == 3
    assert is_finite(normvit.load(tmp_path, last=True).model.state_dict())


def test_ema_with_decay_0_is_the_live_model(colours, tmp_path):
    normvit.train(colours, tmp_path, **TINY, ema_decay=0)
    torch.testing.assert_close(last_state(tmp_path)["ema"], last_state(tmp_path)["objective"], rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [1, 3, 7, 23])
def test_mixup_with_any_last_batch(colours, tmp_path, batch_size):
    normvit.train(colours, tmp_path, **TINY | {"batch_size": batch_size, "epochs": 1}, mixup=0.8, cutmix=1.0)
    (row,) = RunFolder(tmp_path).read_metrics()
    assert row["step"] == -(-24 // batch_size) and row["skipped_steps"] == 0


@pytest.mark.parametrize(
    "model", [{}, {"model": "vibid_nano", "model_args": TINY_VIBID}, {"model": "test_resnet", "model_args": {}}]
)
def test_gradient_checkpointing_changes_nothing(colours, tmp_path, model):
    for name in ("plain", "checkpointed"):
        normvit.train(colours, tmp_path / name, **TINY | model, drop_path=0.1, grad_checkpointing=name != "plain")
    assert_same_run(tmp_path / "checkpointed", tmp_path / "plain")


def test_accumulation_makes_up_the_batch_and_frozen_statistics_stay(colours, tmp_path):
    for micro in (8, 3):
        settings = TINY | {"optimizer": "sgd", "batch_stats": "frozen", "micro_batch_size": micro}
        normvit.train(colours, tmp_path / str(micro), **settings)
    whole, parts = (last_state(tmp_path / name)["weights"] for name in ("8", "3"))
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=1e-4)
    assert all((value == 1).all() for key, value in whole.items() if key.endswith("running_var"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns(colours, tmp_path, precision):
    result = normvit.train(colours, tmp_path, **TINY | {"precision": precision, "epochs": 10, "lr": 0.01})
    assert result["top1"] == 1
    assert bool(last_state(tmp_path)["scaler"]) == (precision == "fp16")


def test_compile(colours, tmp_path, monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: compile(f, backend=lambda graph, _: graphs.append(graph) or graph))
    for name in ("eager", "compiled"):
        normvit.train(colours, tmp_path / name, **TINY, optimizer="sgd", compile=name == "compiled")
    assert len(graphs) == 1
    torch.testing.assert_close(
        *(last_state(tmp_path / name)["weights"] for name in ("eager", "compiled")), atol=1e-4, rtol=1e-3
    )


def test_logs(colours, tmp_path):
    normvit.train(colours, tmp_path, **TINY | {"tensorboard": True})
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [
        (row["step"], pytest.approx(row["loss"])) for row in rows
    ]
    assert [row["epoch"] for row in rows] == [1, 2]


def test_the_callers_random_state_is_left_alone(colours, tmp_path):
    before = random.getstate(), torch.get_rng_state()
    normvit.train(colours, tmp_path, **TINY)
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])


def test_the_schedule_warms_up_then_follows_a_cosine():
    settings = Settings(lr=1, warmup_lr=0, min_lr=0, epochs=12, warmup_epochs=2)
    rates = [learning_rate(settings, step, 10) for step in (0, 10, 20, 70, 120)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_corrupt_image_is_named_counted_and_never_scored(cli, refused, tmp_path, workers):
    data = tmp_path / "data"
    for split in ("train", "val"):
        bad = class_folders(data / split, 4) / "red/1.png"
        bad.write_bytes(bad.read_bytes()[:300])
    status, out, err = cli("train", data, "--out", tmp_path / "run", "--json", *flags(**TINY, workers=workers))
    result = json.loads(out)
    assert (status, result["count"], result["skipped_images"]) == (0, 11, 2)
    assert err.count("train/red/1.png") == err.count("val/red/1.png") == 1
    assert normvit.evaluate(tmp_path / "run", data)["unreadable"][0].startswith(str(bad))
    results = normvit.load(tmp_path / "run").predict(data / "val/red")
    assert [sorted(result) == ["error", "path"] for result in results] == [False, True, False, False]
    assert "red/1.png" in refused(
        "train", data, "--out", tmp_path / "strict", *flags(**TINY, workers=workers, strict=True)
    )
    assert "red/1.png" in refused("evaluate", tmp_path / "run", data, "--strict")
    assert "red/1.png" in refused("predict", tmp_path / "run", data, "--strict")
