"""A run is not scored on images that it, or a run that it builds on, was trained on."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from samples import TINY, assert_same_run, class_folders, flags, picture, split_folders, stopped

import normvit
from normvit.data.splits import overlap
from normvit.runs.folder import RunFolder

SHORT = TINY | {"epochs": 1}


def files(run, split):
    return {row.file for row in RunFolder(run).read_manifest([]) if row.split == split}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    normvit.train(class_folders(folder / "data", 10), folder / "run", **SHORT)
    return folder


@pytest.mark.parametrize("flag", ["init", "weights", "teacher", "alone"])
def test_another_seed_holds_out_nothing_that_the_earlier_run_trained_on(first, tmp_path, flag):
    alone = shutil.copytree(first / "run/best", tmp_path / "alone")
    earlier = {"init": str(alone)} if flag == "alone" else {flag: str(first / "run")}
    stopped(0, normvit.train, first / "data", tmp_path / "run", **SHORT, **earlier, seed=1)
    assert files(tmp_path / "run", "val") == files(first / "run", "val")


def test_renamed_images_their_copies_and_those_of_ancestors_are_not_held_out(first, tmp_path, monkeypatch):
    monkeypatch.chdir(first)
    normvit.train(class_folders(tmp_path / "other", 3, seed=50), tmp_path / "second", **SHORT, init="run")
    monkeypatch.chdir(tmp_path)
    data = class_folders(tmp_path / "data", 1, seed=99)
    for file in (first / "data").glob("*/*"):
        shutil.copy(file, data / file.parent.name / f"old-{file.name}")
        Image.open(file).save(data / file.parent.name / f"copy-{file.stem}.bmp")
    stopped(0, normvit.train, data, "third", **SHORT, init="second")
    held = {
        name.replace("copy-", "").replace("old-", "").replace("bmp", "png")
        for name in files("third", "val")
        if "-" in name
    }
    assert held and held <= files(first / "run", "val")


def test_a_score_on_images_that_the_earlier_run_trained_on_is_flagged(trained, colours, tmp_path, cli):
    run, wanted = tmp_path / "run", "6 of the run's 6 val images were trained on by an earlier run"
    assert wanted in cli("train", colours / "train", "--out", run, *flags(**SHORT, init=trained))[2]
    assert wanted in (run / "best/README.md").read_text() and wanted in cli("evaluate", run, colours / "train")[2]
    assert "too high" not in cli("train", colours, "--dry-run", *flags(**SHORT, init=trained))[2]
    shutil.copytree(colours / "train", tmp_path / "swapped/val")
    shutil.copytree(colours / "val", tmp_path / "swapped/train")
    assert "24 of the run's 24" in cli("train", tmp_path / "swapped", "--dry-run", *flags(**SHORT, init=trained))[2]


def with_copies(root, split):
    """A data set whose second split has an identical copy of one training image, and a resized copy of another."""
    data = split_folders(root)
    (data / "val").rename(data / split)
    shutil.copy(data / "train/red/0.png", data / split / "red/same.png")
    smooth = Image.open(picture(data / "train/blue/1.png", (40, 40, 200), size=(5, 5))).resize((96, 96))
    smooth.save(data / "train/blue/1.png")
    smooth.resize((64, 64)).save(data / split / "blue/small.jpg", quality=95)
    return data


@pytest.mark.parametrize("split", ["val", "test"])
def test_training_images_with_a_copy_in_another_split_are_reported_and_left_out(tmp_path, split):
    data, copied = with_copies(tmp_path / "data", split), {"train/red/0.png", "train/blue/1.png"}
    groups = normvit.check(data)["duplicates"]
    assert sorted(sorted(Path(m["path"]).name for m in group) for group in groups) == [
        ["0.png", "same.png"],
        ["1.png", "small.jpg"],
    ]
    normvit.train(data, tmp_path / "whole", **TINY)
    used = files(tmp_path / "whole", "train")
    everything = {file.relative_to(data).as_posix() for file in data.glob("train/*/*")}
    assert used == everything - copied - files(tmp_path / "whole", "val")
    stopped(3, normvit.train, data, tmp_path / "run", **TINY)
    result = normvit.train(data, tmp_path / "run", **TINY)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert normvit.evaluate(tmp_path / "run", data)["count"] == result["count"]


def test_a_large_set_is_compared_without_decoding(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(overlap, "_MAX_DECODED_BYTES", 1000)
    monkeypatch.setattr(overlap, "thumbnails_of", None)
    err = cli("train", with_copies(tmp_path, "val"), "--dry-run", *flags(**TINY))[2]
    assert "only identical files" in err and "23 training images" in err


@pytest.mark.parametrize(("copied", "trained_on", "kept"), [("*/*", 24, 24), ("red/*", 23, 8)])
def test_copies_are_kept_with_a_warning_if_their_class_has_no_others(tmp_path, cli, copied, trained_on, kept):
    data = split_folders(tmp_path)
    for file in [*(data / "train").glob(copied), data / "train/blue/0.png"]:
        shutil.copy(file, data / "val" / file.parent.name / f"copy-{file.name}")
    err = cli("train", data, "--dry-run", *flags(**TINY))[2]
    assert f"{trained_on} training images," in err and f"{kept} of the run's training images are also in its val" in err
