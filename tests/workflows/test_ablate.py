import json
import statistics

from samples import TINY, contents, flags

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
