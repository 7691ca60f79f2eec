"""Files of format version 3. They never change: later code must keep opening them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from samples import last_state

import normvit
from normvit.runs.folder import RunFolder

SAVED = Path(__file__).parent / "v3"
DATA = SAVED.with_name("v1") / "data"
PREDICTIONS = json.loads((SAVED / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_model_predicts_what_it_did_and_finds_its_held_out_images(name, tmp_path):
    (found,), wanted = normvit.load(SAVED / name).predict(DATA / "val/red/0.png"), PREDICTIONS[name]
    assert (found["label"], found["score"]) == (wanted["label"], pytest.approx(wanted["score"], abs=1e-4))
    scores = normvit.evaluate(SAVED / name, data_with_test_split(tmp_path))
    assert (scores["split"], scores["count"]) == ("val", 2)


def data_with_test_split(folder):
    data = shutil.copytree(DATA, folder / "data")
    (data / "val").rename(data / "test")
    return data


def test_a_run_with_a_test_split_resumes(tmp_path):
    run = shutil.copytree(SAVED / "run", tmp_path / "run")
    max((run / "checkpoints").iterdir()).unlink()
    config = json.loads((run / "config.json").read_text())
    RunFolder(run).update_config(finished=False, test=None)
    assert last_state(run)["step"] == 3
    result = normvit.train(data_with_test_split(tmp_path), run, **config["requested"])
    torch.testing.assert_close(last_state(run)["weights"], last_state(SAVED / "run")["weights"], atol=2e-3, rtol=1e-3)
    assert result["test"]["top1"] == config["test"]["top1"]
