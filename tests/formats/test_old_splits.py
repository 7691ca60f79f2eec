"""A run of an earlier format keeps the splits that it had, and is checked by the record that it stored."""

import gzip
import json
import shlex
import shutil
from pathlib import Path

import pytest
from layout_writers import table
from samples import assert_same_run, flags, stopped
from scenes import DENSE, coco_folder

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.data.splits.holdout import fingerprint, held_out
from normvit.runs.folder import RunFolder

SAVED = Path(__file__).parent


def half_finished(tmp_path, version, change_row=lambda row: row, holdout=None):
    """Return copies of a saved run, less its last checkpoint, and of its data, and the run's settings."""
    run = shutil.copytree(SAVED / version / "run", tmp_path / "run")
    max((run / "checkpoints").iterdir()).unlink()
    rows = map(json.loads, gzip.decompress((run / "data.jsonl.gz").read_bytes()).splitlines())
    (run / "data.jsonl.gz").write_bytes(gzip.compress("".join(f"{json.dumps(change_row(r))}\n" for r in rows).encode()))
    for file in (run / "config.json", run / "best/config.json"):
        file.write_text(file.read_text().replace('"holdout": null', f'"holdout": {json.dumps(holdout)}'))
    return run, shutil.copytree(SAVED / "v1/data", tmp_path / "data"), RunFolder(run).read_config().requested


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_run_that_validated_on_test_still_does(tmp_path, version):
    run, data, settings = half_finished(tmp_path, version, lambda r: [r[0], r[1].replace("val/", "test/"), *r[2:]])
    (data / "val").rename(data / "test")
    # The second time, the config is of today's format and the manifest is not.
    for _ in range(2):
        result = normvit.train(data, run, **settings)
        assert result["count"] == 2 and "test" not in result
    assert not (run / "best/README-2.md").exists()


def test_a_run_that_held_out_its_own_images_keeps_them_though_the_table_now_gives_splits(tmp_path):
    files = sorted(file.relative_to(SAVED / "v1/data").as_posix() for file in (SAVED / "v1/data").rglob("*.png"))
    labels = [(file, file.split("/")[1]) for file in files]
    whole = shutil.copytree(SAVED / "v1/data", tmp_path / "whole/images")
    (whole / "train").rename(whole / "a")
    (whole / "val").rename(whole / "b")
    renamed = {file: file.replace("train/", "a/").replace("val/", "b/") for file in files}
    file = table(whole / "labels.csv", ("file", "label"), *((renamed[name], label) for name, label in labels))
    split = open_dataset(file).splits["all"]
    held = {name for name, is_held in zip(split.files, held_out(split, 0.2, 0), strict=True) if is_held}
    run, _, settings = half_finished(
        tmp_path,
        "v1",
        lambda row: ["val" if renamed[row[1]] in held else "train", renamed[row[1]], *row[2:]],
        {"fraction": 0.2, "seed": 0, "fingerprint": fingerprint(split)},
    )
    rows = [(renamed[name], label, "train" if n < 3 else "val") for n, (name, label) in enumerate(labels)]
    table(file, ("file", "label", "split"), *rows)
    assert normvit.train(file, run, **settings)["count"] == 2
    for model in (run, shutil.copytree(run / "best", tmp_path / "alone")):
        assert normvit.evaluate(model, file)["count"] == 2


def test_other_labels_are_refused_with_a_command_that_works(tmp_path, cli, refused):
    run, data, settings = half_finished(tmp_path, "v1", lambda row: [*row[:2], row[2].replace("red", "r?d"), row[3]])
    message = refused("train", data, "--out", run, *flags(**settings))
    assert "3 relabelled: train/red/0.png (r?d -> red)" in message and "though no file has changed" in message
    assert normvit.load(run).classes == ["blue", "red"]
    program, *words = shlex.split(message.splitlines()[-1])
    assert program == "normvit" and "--init" in words and cli(*words)[0] == 0


def test_an_old_run_goes_on_learning_difficult_objects(tmp_path, refused):
    data, run = coco_folder(tmp_path / "data", masks=False), RunFolder(tmp_path / "run")
    settings = DENSE | {"head": "retinanet", "epochs": 2}
    normvit.train(data, tmp_path / "whole", **settings)
    stopped(1, normvit.train, data, run.path, **settings)
    # Release 0.1.0 read these labels as they were without the flag.
    document = json.loads((file := data / "annotations/instances_train.json").read_text())
    document["annotations"][0]["difficult"] = 1
    file.write_text(json.dumps(document))
    assert "1 relabelled" in refused("train", data, "--out", run.path, *flags(**settings))
    run.update_config(normvit_version="0.1.0")
    normvit.train(data, run.path, **settings)
    assert_same_run(run.path, tmp_path / "whole")


def test_a_val_fraction_that_was_ignored_is_no_obstacle(tmp_path, cli, refused):
    run, data, settings = half_finished(tmp_path, "v2")
    config, given = json.loads((run / "config.json").read_text()), {"val_fraction": 0.3}
    (run / "config.json").write_text(
        json.dumps(config | {key: config[key] | given for key in ("requested", "settings")})
    )
    assert normvit.train(data, run, **settings | given)["count"] == 2
    (data / "train/red/0.png").unlink()
    message = refused("train", data, "--out", run, *flags(**settings | given))
    assert cli(*shlex.split(message.splitlines()[-1])[1:], "--dry-run")[0] == 0


def test_the_whole_file_checksums_of_format_2_are_verified(tmp_path, refused):
    run, data, settings = half_finished(tmp_path, "v2")
    (run / "data.crc32").write_bytes(b"crc!" + (run / "data.crc32").read_bytes()[4:])
    assert "1 changed: train/blue/0.png" in refused("train", data, "--out", run, *flags(**settings))
