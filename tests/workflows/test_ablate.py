import json
import shutil
import statistics

import pytest
from samples import TINY, class_folders, contents, flags, picture
from timm.models import metaformer

import normvit
from normvit.engine import patience
from normvit.engine.learner import Learner
from normvit.errors import Diverged
from normvit.recipes.studies import STUDIES
from normvit.runs.folder import RunFolder

SHORT = TINY | {"epochs": 1}


@pytest.fixture(scope="module")
def begun(tmp_path_factory, colours):
    """The folder of a study with one seed of two variants."""
    out = tmp_path_factory.mktemp("begun")
    # A tuple, which the results file turns into a list.
    settings = SHORT | {"hflip": 0.3, "model_args": TINY["model_args"] | {"depths": (1, 1, 1, 1)}}
    normvit.ablate("mvformer-table5", colours, out, seeds=1, variants=["baseline", "mvn"], **settings)
    return out


def test_a_study_runs_every_variant_and_resumes(cli, colours, tmp_path):
    command = ("ablate", "mvformer-table5", colours, "--out", tmp_path, "--seeds", 2, *flags(**SHORT))
    status, out, _ = cli(*command)
    assert status == 0 and "80.63" in out and "+0.53" in out and "mvn beats baseline" in out
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert len(rows) == 4
    for row in rows:
        runs = [RunFolder(tmp_path / row["variant"] / f"seed-{seed}") for seed in (0, 1)]
        assert row["mean"] == statistics.mean(run.read_metrics()[-1]["top1"] for run in runs)
        assert any("alpha_bn" in key for key in runs[0].open_model().weights) == ("mvn" in row["variant"])
    before = contents(tmp_path)
    assert cli(*command)[1] == out and contents(tmp_path) == before
    # A results file without runs is filled from the run folders.
    (tmp_path / "results.json").write_text(json.dumps({"study": "mvformer-table5", "rows": rows}))
    _, again, err = cli(*command)
    assert again == out and err.count("already finished") == 8
    assert {run["cpu_seconds"] for run in json.loads((tmp_path / "results.json").read_text())["runs"]} == {None}


def test_a_study_goes_on_from_its_results_file_alone(cli, begun, colours, tmp_path):
    file, data = shutil.copy(begun / "results.json", tmp_path), shutil.copytree(colours, tmp_path / "moved")
    text = (begun / "results.json").read_text()
    assert begun.name not in text and colours.name not in text
    options = ("--out", tmp_path / "out", "--results", file, "--seeds", 2, "--variants", "mvn", "--no-tensorboard")
    _, out, err = cli("ablate", "mvformer-table5", data, *options, "--json")
    results = json.loads(out)
    assert "continuing the 2 run(s)" in err and "tip " not in err
    assert f"counts the last epoch: top1 {results['runs'][2]['score']:.4f}" in err
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert results["runs"][:2] == json.loads(text)["runs"] and results["runs"][2]["cpu_seconds"] > 0
    assert list(tmp_path.glob("out/*/seed-*")) == [tmp_path / "out/mvn/seed-1"]
    old, new = (RunFolder(run).read_config().settings for run in (begun / "mvn/seed-0", tmp_path / "out/mvn/seed-1"))
    assert new == old.model_copy(update={"seed": 1}) and new.hflip == 0.3 and not new.starts_trained


def test_notes_and_another_commands_runs_stay_in_the_results_file(begun, colours, tmp_path, monkeypatch):
    file, step = tmp_path / "results.json", Learner.step
    theirs = json.loads((begun / "results.json").read_text()) | {"notes": "mine"}
    theirs["runs"][0]["notes"] = "the fan failed"
    file.write_text(json.dumps(theirs | {"runs": []}))
    monkeypatch.setattr(Learner, "step", lambda *given: (file.write_text(json.dumps(theirs)), step(*given))[1])
    results = normvit.ablate("mvformer-table5", colours, tmp_path, seeds=1, variants=["mvtm"], tensorboard=False)
    assert results == json.loads(file.read_text()) and results["notes"] == "mine"
    assert results["runs"][:2] == theirs["runs"] and [len(row["scores"]) for row in results["rows"]] == [1, 1, 1]


def test_other_settings_data_and_studies_are_refused(refused, begun, colours, tmp_path):
    before, options = contents(begun), ("--out", tmp_path / "out", "--results", begun / "results.json")
    assert "epochs: 1 in the study, 2 now" in refused("ablate", "mvformer-table5", colours, *options, "--epochs", 2)
    assert "holds the study mvformer-table5" in refused("ablate", "mvformer-table6", colours, *options)
    data = shutil.copytree(colours, tmp_path / "edited")
    picture(next(data.glob("val/red/*")), seed=99)
    assert "other images" in refused("ablate", "mvformer-table5", data, *options)
    assert contents(begun) == before and not (tmp_path / "out").exists()


def test_mistakes(refused, colours, tmp_path):
    place = (colours, "--out", tmp_path)
    assert "mvformer-table5" in refused("ablate", "table5", *place)
    assert "needs a vibid model" in refused("ablate", "vibid-attention", *place, "--model", "resnet18")
    assert "sets model for each" in refused("ablate", "mvformer-table7", *place, "--model", "resnet18")
    assert "no variant 'mvm'" in refused("ablate", "mvformer-table5", *place, "--variants", "mvn,mvm")
    assert "Leave out --unlabelled" in refused("ablate", "mvformer-table5", *place, "--unlabelled", colours)
    (tmp_path / "results.json").write_text('{"mine": 1}')
    assert "not a study's results" in refused("ablate", "mvformer-table5", *place)


def test_variants_get_the_same_batches_for_each_seed(colours, tmp_path, monkeypatch):
    seen, backward = {}, Learner.backward

    def noting(learner, batch, seed):
        key = learner.settings.seed, "norm_views" in learner.settings.model_args
        seen.setdefault(key, []).append([part.numpy().tobytes() for part in batch.content])
        return backward(learner, batch, seed)

    monkeypatch.setattr(Learner, "backward", noting)
    settings = SHORT | {"mixup": 0.5, "drop_path": 0.1}
    normvit.ablate("mvformer-table5", colours, tmp_path, seeds=2, variants=["baseline", "mvtm+mvn"], **settings)
    assert seen[0, True] == seen[0, False] != seen[1, False] == seen[1, True]


def test_a_shortened_recipe_resumes_in_its_first_run_and_a_diverged_run_is_kept(colours, tmp_path, monkeypatch):
    settings = {name: value for name, value in TINY.items() if name != "epochs"}
    settings |= {"recipe": "mvformer_xt", "steps": 2, "seeds": 1, "variants": ["mvn"]}

    def failing(error):
        def step(*_):
            raise error

        monkeypatch.setattr(Learner, "step", step)

    failing(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        normvit.ablate("mvformer-table5", colours, tmp_path, **settings)
    failing(Diverged("The loss was NaN."))
    results = normvit.ablate("mvformer-table5", colours, tmp_path, **settings)
    assert [(row["scores"], row["diverged"]) for row in results["rows"]] == [([], 1)]
    assert results["settings"]["warmup_epochs"] < 1 and results["settings"]["mixup"] == 0.8


def test_rare_classes_change_no_study_and_its_runs_may_stop_early(tmp_path, monkeypatch):
    data = class_folders(class_folders(tmp_path / "data", 10, ["red"]), 2, ["blue"])
    arguments, settings = ("mvformer-table5", data, tmp_path / "out"), TINY | {"patience": 1, "variants": ["mvn"]}
    monkeypatch.setattr(patience, "is_exhausted", lambda *_: False)
    normvit.ablate(*arguments, seeds=1, **settings)
    monkeypatch.setattr(patience, "is_exhausted", lambda _, history, __: bool(history))
    results = normvit.ablate(*arguments, seeds=2, **settings)
    assert results["metric"] == "top1" and [len(run["curve"]) for run in results["runs"]] == [2, 1]
    assert RunFolder(tmp_path / "out/mvn/seed-1").read_config().settings.balance is None


NARROW = {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 16]}
# Each family at a tiny size, and the norms that the paper replaces in it.
FAMILIES = {
    "swin": ({"depths": [1, 1, 1, 1], "embed_dim": 8, "num_heads": [1, 1, 1, 1]}, 8),
    "convformer": ({}, 8),
    "convnext": (NARROW, 4),
    "poolformer": ({}, 8),
    "resnet": ({"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8]}, 17),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_table_7_trains_mvn_where_the_paper_puts_it(family, colours, tmp_path, monkeypatch):
    study, (model_args, count) = STUDIES["mvformer-table7"], FAMILIES[family]
    tiny = [variant._replace(model_args=model_args) for variant in study.variants]
    monkeypatch.setitem(STUDIES, "mvformer-table7", study._replace(variants=tiny))
    # timm's MetaFormers take no other size as an argument.
    create = metaformer._create_metaformer
    monkeypatch.setattr(metaformer, "_create_metaformer", lambda name, **given: create(name, **given | NARROW))
    settings = {"img_size": 64, "epochs": 1, "batch_size": 8, "precision": "fp32", "tensorboard": False}
    names = [family, f"{family}+mvn"]
    results = normvit.ablate("mvformer-table7", colours, tmp_path, seeds=1, variants=names, **settings)
    assert results["rows"][1]["difference"]["paper_top1"] == 0.2 and results["rows"][1]["difference"]["pairs"] == 1
    before, after = (RunFolder(tmp_path / name / "seed-0").open_model() for name in names)
    assert not before.card.mvn and len(after.card.mvn) == count
    alphas = [after.weights[f"{name}.alpha_in"] for name in after.card.mvn]
    assert all((alpha - 1).abs().max() < 0.1 for alpha in alphas) and any((alpha != 1).any() for alpha in alphas)
