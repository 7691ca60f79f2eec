"""The results in docs/results agree with their page, and can still be continued."""

import json
import shutil
from pathlib import Path

import pytest

import normvit
from normvit.engine.trainer import Trainer
from normvit.reporting.study import summarize, table_rows
from normvit.runs.folder import RunFolder
from normvit.runs.study import read_record

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("study", ["mvformer-table5", "vibid-attention"])
def test_the_page_shows_what_the_runs_give(study):
    file, page = DOCS / f"results/{study}.json", (DOCS / "studies.md").read_text()
    stored = json.loads(file.read_text())
    results = summarize(read_record(file, study), [row["variant"] for row in stored["rows"]], stored["seeds"])
    assert table_rows(results) == table_rows(stored)
    lines = [f"| {' | '.join(row)} |" for row in table_rows(results)] + [claim["text"] for claim in results["claims"]]
    assert [line for line in lines if line not in page] == []


def test_cifar10_continues_a_published_study(real_data, tmp_path, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "fit", stop)
    file = shutil.copy(DOCS / "results/mvformer-table5.json", tmp_path)
    with pytest.raises(KeyboardInterrupt):
        normvit.ablate("mvformer-table5", real_data("cifar10"), tmp_path, seeds=99, variants=["mvn"], results=file)
    [run] = tmp_path.glob("mvn/seed-*")
    settings = RunFolder(run).read_config().settings
    assert (settings.epochs, settings.lr, settings.optimizer, settings.precision) == (5, 0.003, "muon", "fp32")
    assert settings.model_args["dims"] == [16, 32, 64, 96] and not settings.starts_trained and not settings.teacher
