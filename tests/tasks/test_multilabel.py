import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from processes import at_step, ranks
from samples import TINY, assert_same_run, flags
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

import normvit
from normvit.recipes.settings import Settings
from normvit.saliency.alignment import aligned
from normvit.saliency.grad_cam import grad_cam
from normvit.tasks import linear_fit, task_for
from normvit.tasks.multilabel.metrics import Outcome, best_threshold, summarize
from normvit.tasks.multilabel.training import MultilabelAugmentation
from normvit_runtime.card import Card
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tasks.multilabel.pipeline import MultilabelPipeline

NAMES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def lights(tmp_path_factory):
    """Each channel is on or off. Black has no label, and no validation image has blue."""
    root = tmp_path_factory.mktemp("lights")
    for split, codes in (("train", [*range(8)] * 3), ("val", [*range(4)] * 2)):
        lines = ["image,labels"]
        for index, code in enumerate(codes):
            on = np.array([code >> bit & 1 for bit in range(3)])
            noise = np.random.default_rng([index, len(codes)]).integers(0, 60, (24, 30, 3))
            Image.fromarray((noise + 180 * on).astype(np.uint8)).save(root / f"{split}{index}.png")
            lines.append(f'{split}{index}.png,"{[NAMES[bit] for bit in np.flatnonzero(on)]}"')
        (root / f"{split}.csv").write_text("\n".join(lines))
    return root


@pytest.fixture(scope="module")
def run(lights, tmp_path_factory):
    return Path(normvit.train(lights, tmp_path_factory.mktemp("run"), **TINY | {"epochs": 24, "lr": 0.01})["run"])


@pytest.mark.xdist_group("multilabel")
def test_check_evaluate_predict_and_report(cli, lights, run):
    assert normvit.check(lights)["task"] == "multilabel"
    scores = json.loads(cli("evaluate", run, lights, "--json")[1], parse_constant=pytest.fail)
    assert scores["map"] == scores["balanced_accuracy"] == 1 and scores["constant_map"] == 0.5
    assert (scores["per_class"]["blue"]["ap"], scores["per_class"]["blue"]["threshold"]) == (None, 0.5)
    black, yellow = normvit.load(run).predict([lights / "val0.png", lights / "val3.png"], out=run / "drawn")
    assert black["labels"] == [] and set(yellow["labels"]) == {"red", "green"} and set(yellow["scores"]) == set(NAMES)
    assert cli("predict", run, lights / "val0.png", lights / "val3.png", "--csv")[1].count("\n") == 4
    assert "Precision against recall" in Path(normvit.report(run)).read_text()


@pytest.mark.parametrize("start", ["init", "weights"])
def test_a_label_that_no_training_image_had_is_fitted_once_some_do(lights, tmp_path, start):
    data = shutil.copytree(lights, tmp_path / "data")
    plain, with_blue = ((data / f"{split}.csv").read_text() for split in ("val", "train"))
    (data / "train.csv").write_text(plain)
    (data / "val.csv").write_text(with_blue)
    normvit.train(data, tmp_path / "a", **TINY | {"epochs": 1, "fit_head": True})
    (data / "train.csv").write_text(with_blue)
    (data / "val.csv").write_text(plain)
    normvit.train(data, tmp_path / "b", **TINY | {"epochs": 1, "lr": 0, start: tmp_path / "a"})
    assert normvit.evaluate(tmp_path / "b", data, split="train")["per_class"]["blue"]["ap"] == 1


@pytest.mark.xdist_group("multilabel")
def test_thresholds_stay_with_the_model_and_its_export(lights, run, tmp_path):
    model = normvit.load(run)
    stored, red = model.task.pipeline.thresholds.tolist(), model.classes.index("red")
    assert stored[red] != 0.5 and normvit.load(run, last=True).task.pipeline.thresholds[red] != 0.5
    assert normvit.evaluate(run, lights, split="train")["per_class"]["red"]["threshold"] == stored[red]
    exported = normvit.load(normvit.export(run, tmp_path / "m.onnx")["path"])
    assert json.loads(exported.backend.session.get_modelmeta().custom_metadata_map["thresholds"]) == stored
    found, wanted = (each.predict(lights / "val1.png")[0] for each in (exported, model))
    assert found["labels"] == wanted["labels"] and found["scores"] == pytest.approx(wanted["scores"], abs=1e-4)


@pytest.mark.xdist_group("multilabel")
def test_min_score_stands_in_for_the_thresholds_only_when_given(cli, lights, run, monkeypatch):
    monkeypatch.setattr(MultilabelPipeline, "thresholds", np.full(3, 2.0))

    def labels(*more):
        _, out, err = cli("predict", run, lights / "val3.png", "--json", *more)
        assert "--min-score" not in err
        return set(json.loads(out)["labels"])

    assert (labels(), labels("--min-score", 0.25), labels("--min-score", 0)) == (set(), {"red", "green"}, set(NAMES))


@pytest.mark.xdist_group("multilabel")
def test_each_label_is_explained_by_its_own_logit(lights, run, tmp_path):
    image, model = lights / "val3.png", normvit.load(run)
    (found,), scores = normvit.explain(run, image, tmp_path, label="green"), model.predict(image)[0]["scores"]
    assert found["score"] == pytest.approx(scores["green"], abs=1e-4)
    inputs, green = (
        torch.from_numpy(model.pipeline.as_batch(model.pipeline.prepare(Image.open(image)))),
        model.classes.index("green"),
    )
    wanted = aligned(grad_cam(model.model, inputs, lambda logits: logits[0, green]), model.model)
    assert wanted.max() == 1 and found["heat"] == pytest.approx(wanted, abs=1e-4)


def test_a_classifier_says_that_min_score_has_no_effect(cli, colours, trained):
    plain, asked = (cli("predict", trained, colours / "val/red/0.png", *more) for more in ((), ("--min-score", 1)))
    assert plain[:2] == asked[:2] and "--min-score has no effect" in asked[2] and "--min-score" not in plain[2]


def test_two_ranks_resume_to_the_same_bits(lights, tmp_path):
    settings = flags(**TINY, balance="both", mixup=0.5, quarter_turns=True, fit_head=True, patience=5)

    def job(name, **preludes):
        return [rank.wait() for rank in ranks(2, "train", lights, "--out", tmp_path / name, *settings, **preludes)]

    assert job("broken", preludes={1: at_step(3, "os.kill(os.getpid(), signal.SIGTERM)")}) == [128 + signal.SIGTERM] * 2
    assert job("broken") == job("unbroken") == [0, 0]
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=12))
def test_no_threshold_gives_a_better_f1(rows):
    truth, scores = (np.array(column) for column in zip((True, 2), (False, 3), *rows, strict=True))
    scores = (scores / 5).astype(np.float32)

    def f1(threshold):
        return 2 * (truth & (scores >= threshold)).sum() / (truth.sum() + (scores >= threshold).sum())

    assert f1(np.float64(best_threshold(truth, scores))) == max(map(f1, scores))


def test_scores_are_scikit_learns():
    chance = np.random.default_rng(0)
    truth, scores, thresholds = chance.random((50, 3)) < 0.3, chance.random((50, 3)), np.array([0.3, 0.5, 0.7])
    figures = summarize(list(map(Outcome, truth, scores)), NAMES, thresholds).figures
    wanted = {
        f"{kind}_f1": reference.f1_score(truth, scores >= thresholds, average=kind) for kind in ("macro", "micro")
    }
    wanted |= {"map": reference.average_precision_score(truth, scores), "auroc": reference.roc_auc_score(truth, scores)}
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted)
    assert summarize([Outcome(np.zeros(3, bool), np.zeros(3))], NAMES, thresholds).figures == {"exact_match": 1}


def test_the_fitted_head_is_scikit_learns_weighted_regression(monkeypatch):
    monkeypatch.setattr(linear_fit, "_STRENGTHS", (0.1,))
    chance = np.random.default_rng(0)
    features = chance.normal(size=(300, 4))
    features = (features - features.mean(0)) / features.std(0)
    truth = np.column_stack([features[:, 0] + chance.normal(size=300) > 1.5, np.zeros(300, bool)])
    logits = linear_fit.fit_labels(3 * features + 1, truth, np.array([4.0, 1.0])).logits(3 * features + 1)
    wanted = LogisticRegression(C=0.1, class_weight={False: 1, True: 4}).fit(features, truth[:, 0])
    assert logits[:, 0] == pytest.approx(wanted.decision_function(features), abs=0.03)
    assert logits[:, 1].min() > -20 and logits[:, 1].max() < -5


def test_mixed_labels_follow_the_mixed_pixels():
    steps, settings = Preprocessing(size=8, mean=(0, 0, 0), std=(1, 1, 1)), Settings(mixup=1, label_smoothing=0)
    samples = [(np.full((8, 8, 3), 255 * truth, np.uint8), truth) for truth in np.tri(3, dtype=np.uint8)]
    images, targets = MultilabelAugmentation(steps, settings).collate(samples)
    assert images.mean((2, 3)).numpy() == pytest.approx(targets.numpy(), abs=1e-5)


def test_a_label_that_was_never_trained_on_scores_nothing_however_lucky():
    fields = {"task": "multilabel", "architecture": "mvformer_nano", "preprocessing": {"size": 24}}
    task = task_for(Card(**fields, classes=["seen", "lucky", "everywhere"], unseen_classes=["lucky", "everywhere"]))
    outcomes = [Outcome(np.array([i < 2, i == 0, True]), np.array([0.9 * (i < 2), 0.9 - i / 5, 0.6])) for i in range(4)]
    assert task.tuned(outcomes).card.details["thresholds"][1:] == [1, 1]
    for scores in (task.summarize(outcomes), task.tuned(outcomes).summarize(outcomes)):
        assert scores.figures["macro_f1"] == scores.figures["map"] == pytest.approx(1 / 3)
        assert scores.per_class["lucky"]["auroc"] == 0.5
