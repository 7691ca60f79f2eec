"""Files that the first release wrote. They never change: later code must keep opening them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from samples import last_state

import normvit

SAVED = Path(__file__).parent / "v1"
PREDICTIONS = json.loads((SAVED / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_model_predicts_what_it_did(name):
    (found,), ((key, wanted),) = (
        normvit.load(SAVED / name).predict(SAVED / "data/val/red/0.png"),
        PREDICTIONS[name].items(),
    )
    if key == "classes":
        assert found[key] == pytest.approx(wanted, abs=0.02)
        return
    for entry, expected in zip(found[key][: len(wanted)], wanted, strict=True):
        assert all(
            entry[field] == pytest.approx(x, abs=0.02 if field == "box" else 1e-4) for field, x in expected.items()
        )


def test_a_run_resumes_and_reports(tmp_path):
    run = shutil.copytree(SAVED / "run", tmp_path / "run")
    max((run / "checkpoints").iterdir()).unlink()
    assert last_state(run)["step"] == 2
    normvit.train(SAVED / "data", run, **json.loads((run / "config.json").read_text())["requested"])
    torch.testing.assert_close(last_state(run)["weights"], last_state(SAVED / "run")["weights"], atol=2e-3, rtol=1e-3)
    assert "Learning curves" in Path(normvit.report(run, data=SAVED / "data")).read_text()


def test_a_newer_format_is_named(tmp_path):
    config = shutil.copytree(SAVED / "vibid", tmp_path / "vibid") / "config.json"
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 999'))
    with pytest.raises(normvit.NormvitError, match="Upgrade"):
        normvit.load(config.parent)
