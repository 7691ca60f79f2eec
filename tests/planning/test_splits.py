import gzip
import json
import shutil

from PIL import Image
from samples import TINY, class_folders, flags, stopped

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.planning import evaluation
from normvit.runs.folder import RunFolder
from normvit.workflows import execution


def test_evaluation_takes_the_very_images_that_were_held_out(tmp_path):
    data, run = class_folders(tmp_path / "data", 10), RunFolder(tmp_path / "run")
    stopped(0, normvit.train, data, run.path, **TINY, seed=3)
    lines = map(json.loads, gzip.decompress(run.manifest.read_bytes()).splitlines())
    held_out = [file for split, file, *_ in lines if split == "val"]
    images, _ = evaluation.for_evaluation(open_dataset(data), run.read_config().card, None)
    assert list(images.files) == held_out and len(held_out) == 6


def test_a_test_split_picks_no_epoch_and_is_scored_once(cli, colours, tmp_path, monkeypatch):
    data, run = shutil.copytree(colours, tmp_path / "data"), tmp_path / "run"
    (data / "val").rename(data / "test")
    stopped(1, normvit.train, data, run, **TINY)
    result = normvit.train(data, run, **TINY)
    assert all(row.file.startswith("train/") for row in RunFolder(run).read_manifest([]))
    assert (result["count"], result["test"]["count"]) == (6, 9)
    assert normvit.evaluate(run, data, split="test")["per_class"] == result["test"]["per_class"]
    assert normvit.evaluate(shutil.copytree(run / "best", tmp_path / "alone"), data)["per_class"] == result["per_class"]
    assert "On 9 test images" in (run / "best/README.md").read_text()
    monkeypatch.setattr(execution, "score_predictor", None)
    status, out, err = cli("train", data, "--out", run, *flags(**TINY))
    assert status == 0 and out.endswith("on 9 test images\n") and "25% held out" in err


def test_val_fraction_is_refused_beside_a_val_split(refused, colours):
    assert "its own val split" in refused("train", colours, "--dry-run", *flags(**TINY, val_fraction=0.3))
    settings = normvit.train(colours, dry_run=True, **TINY)
    assert normvit.train(colours, dry_run=True, **settings) == settings


def test_the_summary_gives_the_true_share_and_one_epoch(cli, tmp_path):
    err = cli("train", class_folders(tmp_path, 7), "--dry-run", *flags(**TINY | {"epochs": 1}))[2]
    assert "14.3% held out" in err and " 1 epoch," in err


def test_a_class_that_the_hold_out_lacks_is_named(cli, tmp_path):
    data = class_folders(tmp_path / "data", 10)
    assert "has no example" not in cli("train", data, "--dry-run", *flags(**TINY))[2]
    (data / "rare").mkdir()
    Image.new("RGB", (32, 32), "white").save(data / "rare/only.png")
    assert "the hold-out has no example of rare," in cli("train", data, "--dry-run", *flags(**TINY))[2]


def test_a_class_that_the_hold_out_takes_whole_is_named(cli, tmp_path):
    for index, colour in enumerate(("red", "blue")):
        for folder in ("images", "labels"):
            (tmp_path / folder).mkdir(exist_ok=True)
        Image.effect_noise((32, 32), 60).convert("RGB").save(tmp_path / f"images/{colour}.png")
        (tmp_path / f"labels/{colour}.txt").write_text(f"{index} 0.5 0.5 0.4 0.4")
    assert "the hold-out has every example of" in cli("train", tmp_path, "--dry-run")[2]
