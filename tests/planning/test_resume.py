"""What the same command does in a folder that holds a run, when something has changed since."""

import gzip
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenes
from layout_writers import photos, voc_xml, write
from PIL import Image
from samples import TINY, assert_same_run, contents, flags, stopped

import normvit
from normvit.data.formats.voc import parse
from normvit.runs.folder import RunFolder

V1 = Path(__file__).parents[1] / "formats/v1"


def test_a_finished_run_without_checkpoints_says_so(cli, trained, colours, tmp_path):
    shutil.copytree(trained, tmp_path / "first")
    command = ("train", colours, "--out", tmp_path / "run", "--json", *flags(**TINY, init=tmp_path / "first"))
    result = cli(*command)[1]
    shutil.rmtree(tmp_path / "first")
    shutil.rmtree(tmp_path / "run/checkpoints")
    before = contents(tmp_path / "run")
    status, again, err = cli(*command)
    assert (status, again) == (0, result) and "already finished" in err
    assert contents(tmp_path / "run") == before


def test_so_does_one_of_the_first_release(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    before = contents(run / "best")
    assert normvit.train(V1 / "data", run, **json.loads((run / "config.json").read_text())["requested"])["count"] == 2
    assert contents(run / "best") == before and not (run / "checkpoints").exists()


def test_a_model_that_was_not_resumed_is_never_replaced(refused, trained, colours, tmp_path):
    command = ("train", colours, "--out", tmp_path, *flags(**TINY | {"img_size": 32}))
    stopped(3, normvit.train, colours, tmp_path, **TINY | {"img_size": 32})
    shutil.copytree(trained / "best", tmp_path / "best", dirs_exist_ok=True)
    assert "another run's model" in refused(*command)
    shutil.rmtree(tmp_path / "checkpoints")
    assert "no checkpoint to resume from" in refused(*command)
    assert (tmp_path / "best/model.safetensors").read_bytes() == (trained / "best/model.safetensors").read_bytes()


def test_swapped_class_names_are_refused(refused, dense_data, tmp_path):
    data = shutil.copytree(dense_data["semantic-fpn"], tmp_path / "data")
    scenes.name_mask_values(data, "ground", "red", "green")
    stopped(0, normvit.train, data, tmp_path / "run", **scenes.DENSE)
    scenes.name_mask_values(data, "ground", "green", "red")
    message = refused("train", data, "--out", tmp_path / "run", *flags(**scenes.DENSE))
    assert "in another order: red, green" in message


def test_renumbered_categories_are_refused(refused, dense_data, tmp_path):
    data = shutil.copytree(dense_data["retinanet"], tmp_path / "data")
    stopped(0, normvit.train, data, tmp_path / "run", **scenes.DENSE)
    for file in data.rglob("*.json"):
        file.write_text(file.read_text().replace('id": 17', 'id": 1017'))
    assert "numbered otherwise: green" in refused("train", data, "--out", tmp_path / "run", *flags(**scenes.DENSE))


def test_boxes_that_are_read_otherwise_are_refused_and_the_run_still_predicts(cli, tmp_path, monkeypatch):
    data, run = photos(tmp_path / "data", *(f"{n}.png" for n in range(5))), tmp_path / "run"
    for n in range(5):
        xml = voc_xml([("nut", 2, 2, 20, 20), ("nut", 22, 2, 38, 20)])
        write(data / f"{n}.xml", xml.replace("</name>", f"</name><difficult>{int(n == 3)}</difficult>", 1))
    with monkeypatch.context() as patch:
        # Release 0.1.0 learned difficult objects like any other.
        patch.setattr(parse, "is_ignored", lambda fields: False)
        stopped(1, normvit.train, data, run, **scenes.DENSE)
    status, _, err = cli("train", data, "--out", run, *flags(**scenes.DENSE))
    assert status == 2 and "1 relabelled: 3.png" in err and "difficult" in err
    assert len(normvit.load(run).predict(data / "3.png")) == 1
    assert cli(*shlex.split(err.splitlines()[-1])[1:], "--dry-run")[0] == 0


@pytest.mark.parametrize("folder", ["masks", "images"])
def test_an_edit_in_the_middle_of_a_file_is_refused(refused, tmp_path, folder):
    mask, data = (np.arange(256 * 256).reshape(256, 256) % 256 > 99).astype(np.uint8), tmp_path / "data"
    for index in range(3):
        scenes.save(mask, data / f"masks/{index}.bmp")
        scenes.save(mask * (100 + index), data / f"images/{index}.bmp")
    stopped(0, normvit.train, data, tmp_path / "run", **scenes.DENSE)
    pixels = np.array(Image.open(data / folder / "1.bmp"))
    pixels[120:130] = 0
    scenes.save(pixels, data / folder / "1.bmp")
    message = refused("train", data, "--out", tmp_path / "run", *flags(**scenes.DENSE))
    assert "1 changed" in message and "1.bmp" in message


@pytest.mark.parametrize("command", ["train", "pretrain"])
@pytest.mark.parametrize("name", ["{}", "local-dir:{}/best"])
def test_a_replaced_teacher_is_refused(cli, refused, trained, colours, tmp_path, command, name):
    teacher = shutil.copytree(trained, tmp_path / "teacher")
    settings = TINY | {"teacher": name.format(teacher), "epochs": 1, "teacher_size": 24}
    stopped(0, getattr(normvit, command), colours, tmp_path / "run", **settings)
    shutil.rmtree(teacher)
    normvit.train(colours, teacher, **TINY | {"epochs": 1})
    words = (command, colours, "--out", tmp_path / "run", *flags(**settings))
    assert "another model than the teacher" in refused(*words)
    shutil.copytree(trained, teacher, dirs_exist_ok=True)
    assert cli(*words)[0] == 0


def test_replaced_first_weights_are_mentioned(cli, trained, colours, tmp_path):
    first = shutil.copytree(trained, tmp_path / "first")
    stopped(0, normvit.train, colours, tmp_path / "run", **TINY, init=first)
    shutil.rmtree(first)
    normvit.train(colours, first, **TINY | {"epochs": 1})
    status, _, err = cli("train", colours, "--out", tmp_path / "run", *flags(**TINY, init=first))
    assert status == 0 and "has changed since this run started" in err


def test_a_finished_run_that_began_anew_is_not_finished(colours, tmp_path):
    normvit.train(colours, tmp_path, **TINY)
    for name in ("best", "checkpoints"):
        shutil.rmtree(tmp_path / name)
    stopped(4, normvit.train, colours, tmp_path, **TINY)
    normvit.train(colours, tmp_path, **TINY)
    assert [row["epoch"] for row in RunFolder(tmp_path).read_metrics()] == [1, 2]


def test_a_run_from_scratch_is_not_taken_for_one_from_the_bundled_weights(refused, colours, tmp_path):
    stopped(0, normvit.train, colours, tmp_path, model="vibid_nano", img_size=16)
    assert "pretrained: False in the run, True now" in refused("train", colours, "--out", tmp_path, "--img-size", 16)


def test_patience_can_be_raised_after_an_early_stop(refused, colours, tmp_path):
    settings = TINY | {"epochs": 6, "lr": 0, "min_lr": 0, "warmup_lr": 0, "batch_stats": "frozen"}
    for patience, epochs in ((1, 2), (3, 4), (3, 4)):
        normvit.train(colours, tmp_path / "run", **settings, patience=patience)
        assert len(RunFolder(tmp_path / "run").read_metrics()) == epochs
    normvit.train(colours, tmp_path / "unbroken", **settings, patience=3)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    lowered = flags(**settings, patience=2)
    assert "patience: 3 in the run, 2 now" in refused("train", colours, "--out", tmp_path / "run", *lowered)


def test_edits_in_best_are_never_replaced(refused, colours, tmp_path):
    settings = TINY | {"epochs": 4, "lr": 0.01}
    stopped(3, normvit.train, colours, tmp_path, **settings)
    config, readme = tmp_path / "best/config.json", tmp_path / "best/README.md"
    original = config.read_text()
    config.write_text(json.dumps(json.loads(original) | {"label_names": ["x", "y", "z"]}))
    assert "was edited" in refused("train", colours, "--out", tmp_path, *flags(**settings))
    config.write_text(original)
    readme.write_text(edited := readme.read_text() + "Mine.")
    epoch = normvit.train(colours, tmp_path, **settings)["epoch"]
    assert readme.read_text() == edited and f"at epoch {epoch}," in (tmp_path / "best/README-2.md").read_text()


def test_a_users_file_with_the_manifests_name_is_kept(refused, colours, tmp_path):
    (tmp_path / "data.jsonl.gz").write_text("mine")
    assert "not empty" in refused("train", colours, "--out", tmp_path, *flags(**TINY))


@pytest.mark.parametrize("damage", [lambda rows: rows[:0], lambda rows: rows.replace(b'"train"', b'"val"', 1)])
def test_a_changed_manifest_is_refused(refused, trained, colours, tmp_path, damage):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    run.manifest.write_bytes(gzip.compress(damage(gzip.decompress(run.manifest.read_bytes()))))
    assert "data.jsonl.gz is damaged" in refused("train", colours, "--out", run.path, *flags(**TINY))
    assert "data.jsonl.gz is damaged" in refused("evaluate", run.path, colours)
