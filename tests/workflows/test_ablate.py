import json
import statistics

from samples import TINY, class_folders, contents, flags

import normvit
from normvit.engine import patience
from normvit.recipes.studies import STUDIES, Variant
from normvit.runs.folder import RunFolder


def test_a_study_runs_every_variant_and_resumes(cli, colours, tmp_path):
    command = ("ablate", "mvformer-table5", colours, "--out", tmp_path, "--seeds", 2, *flags(**TINY | {"epochs": 1}))
    status, out, _ = cli(*command)
    assert status == 0 and "80.63" in out
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    for row in rows:
        runs = [RunFolder(tmp_path / row["variant"] / f"seed-{seed}") for seed in (0, 1)]
        assert row["mean"] == statistics.mean(run.read_metrics()[-1]["top1"] for run in runs)
        assert any("alpha_bn" in key for key in runs[0].open_model().weights) == ("mvn" in row["variant"])
    before = contents(tmp_path)
    assert cli(*command)[2].count("already finished") == 8
    assert contents(tmp_path) == before


def test_mistakes(refused, colours, tmp_path):
    assert "mvformer-table5" in refused("ablate", "table5", colours, "--out", tmp_path)
    assert "needs a vibid model" in refused(
        "ablate", "vibid-attention", colours, "--out", tmp_path, "--model", "resnet18"
    )


def test_rare_classes_change_no_study_and_its_runs_may_stop_early(tmp_path, monkeypatch):
    data = class_folders(class_folders(tmp_path / "data", 10, ["red"]), 2, ["blue"])
    monkeypatch.setitem(STUDIES, "one", STUDIES["mvformer-table5"]._replace(variants=[Variant("only", {}, 0)]))
    monkeypatch.setattr(patience, "is_exhausted", lambda *_: False)
    normvit.ablate("one", data, tmp_path / "out", seeds=1, **TINY, patience=1)
    monkeypatch.setattr(patience, "is_exhausted", lambda _, history, __: bool(history))
    assert normvit.ablate("one", data, tmp_path / "out", seeds=2, **TINY, patience=1)["metric"] == "top1"
    assert [len(RunFolder(tmp_path / f"out/only/seed-{seed}").read_metrics()) for seed in (0, 1)] == [2, 1]
