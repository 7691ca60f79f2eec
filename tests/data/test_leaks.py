"""Groups and copies stay on one side of a hold-out, and `evaluate` knows what a run trained on."""

import json
import shutil

import numpy as np
import pytest
from layout_writers import encoded, photos, table, write
from PIL import Image
from samples import TINY, class_folders, picture

import normvit
from normvit import NormvitError
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit.data.splits.groups import grouped
from normvit.data.splits.holdout import hold_out
from normvit_runtime.read_options import ReadOptions


def sides(data, key, **options):
    """For a few seeds, the keys of the training images and of the held-out ones."""
    dataset = open_dataset(data, read_options=ReadOptions(**options))
    split = grouped(dataset.splits["all"], dataset.read_options)[0]
    return [[{*map(key, part.files)} for part in hold_out(split, 0.25, seed)] for seed in range(4)]


@pytest.mark.parametrize(
    ("heading", "options"),
    [("patient_id", {}), ("batch", {"group_column": "batch"}), ("x", {"group_pattern": r"(p\d)_"})],
)
def test_a_patient_is_on_one_side(tmp_path, heading, options):
    rows = [(f"p{n // 3}_{n}.png", n // 3, "ab"[n // 12]) for n in range(24)]
    table(photos(tmp_path, *(row[0] for row in rows)) / "labels.csv", ("file", heading, "label"), *rows)
    for train, val in sides(tmp_path, lambda name: name[:2], **options):
        assert (len(train), len(val)) == (6, 2) and not train & val


def test_copies_and_exposures_are_on_one_side(tmp_path):
    for n in range(8):
        scene = Image.fromarray(np.random.default_rng(n).integers(0, 200, (6, 6, 3), np.uint8)).resize((96, 96))
        copies = {"a.png": encoded(scene), "b.jpg": encoded(scene.resize((64, 64)), "JPEG", quality=90)}
        for name, content in (copies | {"c.png": copies["a.png"]}).items():
            write(tmp_path / f"copies/{n % 2}/{n}{name}", content)
        for gain in (0.5, 0.9):
            write(tmp_path / f"exposures/{n % 2}/{n}{gain}.png", encoded((np.asarray(scene) * gain).astype(np.uint8)))
    for folder, options, apart in (("copies", {}, 1), ("exposures", {}, 0), ("exposures", {"group_similar": 0.95}, 1)):
        assert all(not a & b for a, b in sides(tmp_path / folder, lambda name: name[2], **options)) == apart


def test_groups_of_one_change_nothing_and_a_useless_option_is_refused(tmp_path):
    split = open_dataset(photos(tmp_path, *(f"{n % 3}/{n}.png" for n in range(20)))).splits["all"]
    alone = type(split)(split.source, split.files, split.targets, groups=np.arange(20))
    assert list(hold_out(split, 0.3, 1)[1].files) == list(hold_out(alone, 0.3, 1)[1].files)
    with pytest.raises(NormvitError, match="joins no two images"):
        grouped(split, ReadOptions(group_pattern="patient"))
    with pytest.raises(NormvitError, match="--group-column needs a table"):
        open_dataset(tmp_path, read_options=ReadOptions(group_column="patient"))


def test_a_run_that_stored_no_reading_keeps_its_labels_and_its_hold_out(tmp_path):
    rows = [(f"{n}.png", n // 4, ("1.0", "NA")[n % 2], int(n < 6)) for n in range(8)]
    table(
        photos(tmp_path, *(row[0] for row in rows)) / "labels.csv", ("file", "patient_id", "label", "is_train"), *rows
    )
    dataset = open_dataset(tmp_path, read_options=ReadOptions(legacy=True))
    assert dataset.classes == ["1.0", "NA"] and len(dataset.splits["all"]) == 8
    assert grouped(dataset.splits["all"], dataset.read_options)[0].groups is None


def test_a_group_in_two_given_splits_is_noted(tmp_path):
    rows = [("a.png", "p1", "x", "train"), ("b.png", "p1", "x", "val")]
    table(photos(tmp_path, "a.png", "b.png") / "labels.csv", ("file", "patient", "label", "split"), *rows)
    assert any("in both train and val" in note for note in inspect_dataset(tmp_path).notes)


def test_evaluate_keeps_to_the_held_out_images_or_says_that_it_does_not(tmp_path, cli):
    data = class_folders(tmp_path / "data/train", 5).parent
    normvit.train(data, tmp_path / "run", **TINY | {"epochs": 1})
    picture(data / "train/red/new.png", seed=99)
    status, out, err = cli("evaluate", tmp_path / "run", data, "--json")
    assert (status, json.loads(out)["count"]) == (0, 3) and "only the 3 images that it held out" in err
    shutil.copytree(data / "train", tmp_path / "other/val")
    assert "trained on 12 of these 16 images" in cli("evaluate", tmp_path / "run", tmp_path / "other")[2]
