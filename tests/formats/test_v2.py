"""Files of format version 2. They never change: later code must keep opening them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from samples import last_state

import normvit
from normvit.runs.folder import RunFolder

SAVED = Path(__file__).parent / "v2"
DATA = SAVED.with_name("v1") / "data"
IMAGE = DATA / "val/red/0.png"
PREDICTIONS = json.loads((SAVED / "predictions.json").read_text())


def test_a_classifier_predicts_what_it_did():
    (found,), wanted = normvit.load(SAVED / "run").predict(IMAGE), PREDICTIONS["run"]
    assert (found["label"], found["score"]) == (wanted["label"], pytest.approx(wanted["score"], abs=1e-4))


@pytest.mark.parametrize("name", ["multilabel", "multilabel.onnx"])
def test_a_model_of_several_labels_keeps_its_scores_and_thresholds(name):
    (found,), wanted = normvit.load(SAVED / name).predict(IMAGE), PREDICTIONS[name]
    assert (found["labels"], found["scores"]) == (wanted["labels"], pytest.approx(wanted["scores"], abs=1e-4))


def test_a_pretrained_model_embeds_as_it_did():
    features = normvit.load(SAVED / "pretraining").embed(IMAGE)[0].tolist()
    assert features == pytest.approx(PREDICTIONS["pretraining"], abs=1e-4)


def test_a_run_with_an_epoch_0_resumes(tmp_path):
    run = shutil.copytree(SAVED / "run", tmp_path / "run")
    max((run / "checkpoints").iterdir()).unlink()
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"finished": False}))
    assert last_state(run)["step"] == 2
    normvit.train(DATA, run, **config["requested"])
    torch.testing.assert_close(last_state(run)["weights"], last_state(SAVED / "run")["weights"], atol=2e-3, rtol=1e-3)
    assert [row["epoch"] for row in RunFolder(run).read_metrics()] == [0, 1, 2]
