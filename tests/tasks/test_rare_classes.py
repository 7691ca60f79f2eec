import json

import numpy as np
import pytest
import torch
from samples import TINY, class_folders, flags, last_state
from scenes import DENSE
from sklearn import metrics as reference

import normvit
from normvit.data.batches.sampler import Sampler
from normvit.engine.patience import is_exhausted
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.tasks import task_for
from normvit.tasks.segmentation import loss
from normvit_runtime.card import Card
from normvit_runtime.preprocessing import Preprocessing


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """16 red, 4 green and 1 blue to train on. No validation image is blue."""
    root = tmp_path_factory.mktemp("skewed")
    for name, count in {"red": 16, "green": 4, "blue": 1}.items():
        class_folders(root / "train", count, [name])
    class_folders(root / "val", 2, ["red", "green"], seed=100)
    return root


def classifier(classes, **more):
    card = Card(task="classification", architecture="test_resnet", classes=classes, preprocessing=Preprocessing(size=4))
    return task_for(card.model_copy(update=more))


def test_scores_are_scikit_learns():
    task, logits = classifier(list("abcde")), torch.randn(60, 5) - torch.tensor([0, 0, 0, 0, 99])
    labels = np.repeat([0, 1, 2], [45, 10, 5])
    found = task.pipeline.predict(lambda _: {"logits": logits.numpy()}, np.zeros((60, 4, 4, 3), np.uint8))
    scores, answers = task.summarize(list(map(task.compare, found, labels.tolist()))), logits.argmax(1)
    wanted = {
        "macro_f1": reference.f1_score(labels, answers, average="macro"),
        "balanced_accuracy": reference.recall_score(labels, answers, labels=[0, 1, 2], average="macro"),
        "auroc": np.mean([reference.roc_auc_score(labels == c, logits.softmax(1)[:, c]) for c in range(3)]),
        "majority_top1": 0.75,
        "majority_macro_f1": reference.f1_score(labels, 0 * labels, average="macro"),
    }
    assert {name: scores.figures[name] for name in wanted} == pytest.approx(wanted)
    assert scores.per_class["e"] == {"count": 0, "top1": None, "precision": None, "f1": None, "auroc": None}


def test_each_image_is_drawn_as_often_as_it_is_due_from_any_step_on_any_ranks():
    repeats = np.array([0.5] * 8 + [2.5, 3.5, 2])

    def drawn(first, last, rank=0, ranks=1):
        batches = Sampler(12, 4, 4, 0, rank, ranks, repeats).micro_batches(first, last)
        return [index for batch in batches for index in batch.indices]

    epochs = np.array([np.bincount(drawn(3 * epoch, 3 * epoch + 3), minlength=11) for epoch in range(200)])
    assert np.abs(epochs - repeats).max() < 1 and epochs.mean(0) == pytest.approx(repeats, abs=0.12)
    assert drawn(4, 5, 0, 2) + drawn(4, 5, 1, 2) == drawn(0, 5)[-4:]


def test_weights_scale_each_images_loss_and_leave_its_smoothing_alone():
    task, pixels = classifier(["common", "rare"], class_counts=[90, 10]), np.zeros((4, 4, 3), np.uint8)
    plain, weighed = (
        task.augmentation(Settings(balance=balance)).collate([(pixels, 0), (pixels, 1)])[1]
        for balance in (None, "weights")
    )
    torch.testing.assert_close(weighed, plain * torch.tensor([[1 / 1.2], [3 / 1.2]]))


def test_balancing_is_chosen_by_the_data_and_said(cli, skewed, colours, tmp_path):
    _, out, err = cli("train", skewed, "--out", tmp_path, "--json", *flags(**TINY))
    assert "red has 16 images and blue 1" in err and "best macro_f1" in err and "NaN" not in out
    assert json.loads(out)["per_class"]["blue"]["auroc"] is None
    for data, given in ((colours, {}), (skewed, {"balance": "none"})):
        chosen = normvit.train(data, dry_run=True, **TINY, **given)
        assert (chosen["balance"], chosen["metric"]) == (None, None)


def test_a_metric_that_is_not_there_is_named(refused, colours, tmp_path):
    assert "macro_f1" in refused("train", colours, "--dry-run", "--metric", "miou", *flags(**TINY))
    class_folders(tmp_path / "data/train", 2)
    class_folders(tmp_path / "data/val", 1, ["red"], seed=9)
    message = refused("train", tmp_path / "data", "--out", tmp_path / "run", "--metric", "auroc", *flags(**TINY))
    assert "give no auroc" in message


def test_patience_counts_from_the_first_of_equal_scores():
    history = [{"epoch": epoch, "top1": score} for epoch, score in enumerate([0.2, 0.5, 0.4, 0.5], 1)]
    assert [is_exhausted(2, history[:count], "top1") for count in range(5)] == [False] * 4 + [True]
    assert not is_exhausted(2, [*history[:3], history[3] | {"ema_top1": 0.6}], "top1")


def test_a_run_that_stopped_early_stays_stopped(cli, colours, tmp_path):
    settings = flags(**TINY | {"epochs": 30, "lr": 0, "batch_stats": "frozen", "patience": 2, "metric": "auroc"})
    assert "stopped early" in cli("train", colours, "--out", tmp_path, *settings, "--min-lr", 0, "--warmup-lr", 0)[2]
    assert "already finished" in cli("train", colours, "--out", tmp_path, *settings, "--min-lr", 0, "--warmup-lr", 0)[2]
    assert len(RunFolder(tmp_path).read_metrics()) == 3 and last_state(tmp_path)["step"] == 9


def test_the_balanced_pixel_loss_minds_a_small_class_and_ignores_what_is_ignored(monkeypatch):
    monkeypatch.setattr(loss, "pixel_logits", lambda _, logits: logits)
    masks = torch.zeros(2, 50, 50, dtype=torch.long)
    masks[0, 0, :2], masks[1] = 1, -1
    blind = torch.tensor([5.0, -5.0]).view(1, 2, 1, 1).repeat(2, 1, 50, 50)
    right = torch.where(masks[:, None] == 1, -blind, blind)
    plain, balanced = loss.PixelCrossEntropy(None), loss.BalancedPixelLoss(None, np.array([2498, 2]))
    assert balanced((right, masks)) < 0.02 and balanced((blind, masks)) > 30 * plain((blind, masks))
    assert balanced((blind[1:], masks[1:])) == 0
    torch.testing.assert_close(balanced((blind, masks)), balanced((blind[:1], masks[:1])) / 2)


def test_a_segmenter_balances_and_a_detector_says_that_it_does_not(cli, refused, dense_data, tmp_path):
    settings = flags(**DENSE | {"balance": "both", "epochs": 1})
    status, _, err = cli("train", dense_data["semantic-fpn"], "--out", tmp_path, *settings)
    assert status == 0 and "weigh more in the loss and are drawn more often" in err
    assert "Leave it out" in refused("train", dense_data["retinanet"], "--dry-run", *settings)
