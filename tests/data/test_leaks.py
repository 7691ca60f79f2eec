"""Groups and copies stay on one side of a hold-out, and `evaluate` knows what a run trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from layout_writers import encoded, photos, table, write
from PIL import Image, ImageOps
from samples import TINY, class_folders, flags, picture

import normvit
from normvit import NormvitError
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit.data.splits import copies
from normvit.data.splits.groups import grouped
from normvit.data.splits.holdout import fingerprint, hold_out
from normvit.planning.evaluation import for_evaluation
from normvit.runs.folder import RunFolder
from normvit_runtime.card import parse_card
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
        files = {"a.png": encoded(scene), "b.jpg": encoded(scene.resize((64, 64)), "JPEG", quality=90)}
        for name, content in (files | {"c.png": files["a.png"]}).items():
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


def photo(seed, side=128):
    pixels = np.random.default_rng(seed).integers(0, 255, (5, 5, 3), np.uint8)
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(("shrink", "exhaustive"), [(1, True), (0, True), (1, False)])
def test_many_copies_of_a_photo_are_on_one_side(tmp_path, monkeypatch, shrink, exhaustive):
    if not exhaustive:
        monkeypatch.setattr(copies, "MAX_EXHAUSTIVE", 0)
        monkeypatch.setattr(copies, "_BLOCK", 8)
    for n, j in np.ndindex(8, 20):
        copy = photo(n).resize((128 - shrink * j,) * 2)
        write(tmp_path / f"{n % 2}/{n}-{j}.jpg", encoded(copy, "JPEG", quality=95 - j))
    for train, val in sides(tmp_path, lambda name: name[2]):
        assert (len(train), len(val)) == (6, 2)


COPIES = {
    "commented": lambda image, j: ("jpg", encoded(image, "JPEG", comment=str(j))),
    "saved again": lambda image, j: ("jpg", encoded(image, "JPEG", quality=70 + j // 2, comment=str(j))),
    "other types": lambda image, j: (
        kind := ("png", "bmp", "webp", "jpeg")[j % 4],
        encoded(image, kind, quality=70 + j),
    ),
    "greyscale": lambda image, j: ("jpg", encoded(ImageOps.mirror(image).convert("L") if j else image, "JPEG")),
    "turned": lambda image, j: ("jpg", encoded(image.transpose(j % 7) if j else image, "JPEG", quality=70 + j)),
}


@pytest.mark.parametrize(
    ("kind", "count"), [*((kind, 20) for kind in COPIES), ("greyscale", 2), ("turned", 2), ("turned", 8)]
)
def test_copies_of_one_size_are_on_one_side(tmp_path, kind, count):
    for n, j in np.ndindex(8, count):
        suffix, content = COPIES[kind](photo(n), j)
        write(tmp_path / f"{n % 2}/{n}-{j}.{suffix}", content)
    for train, val in sides(tmp_path, lambda name: name[2]):
        assert (len(train), len(val)) == (6, 2)


@pytest.mark.parametrize("forms", [[], ["96.jpg", "64.jpg"], ["128.png"], ["128.turned.jpg"]])
def test_a_fixed_cameras_frames_are_split_and_their_copies_are_not(tmp_path, forms):
    for n in range(40):
        pixels, (x, y) = np.array(photo(0)), divmod(n, 7)
        pixels[8 + 16 * y :][:6, 8 + 16 * x :][:, :6] ^= 128
        for form in ("128.jpg", *forms):
            image = Image.fromarray(np.rot90(pixels, "turned" in form)).resize((int(form.partition(".")[0]),) * 2)
            write(tmp_path / f"{n % 2}/{n}-{form}", encoded(image, "PNG" if form.endswith("png") else "JPEG"))
    for train, val in sides(tmp_path, lambda name: name.partition("-")[0]):
        assert (len(train), len(val)) == (30, 10)


def test_each_of_several_cameras_that_sees_both_classes_is_trained_on(tmp_path):
    for camera, n in np.ndindex(4, 20):
        pixels = np.array(photo(camera, 32))
        pixels[n, n] ^= 64
        write(tmp_path / f"{n % 2}/{camera}-{n}.png", encoded(pixels))
    assert all(len(train) == 4 for train, _ in sides(tmp_path, lambda name: name[2]))


def test_train_says_when_it_takes_copies_for_frames(tmp_path, cli):
    for n, j in np.ndindex(4, 20):
        write(tmp_path / f"{n % 2}/{n}-{j}.jpg", encoded(photo(n), "JPEG", comment=str(j)))
    words = "train", tmp_path, "--dry-run", *flags(**TINY)
    assert "80 near-identical images, such as 0/0-0.jpg, are taken for a fixed camera's" in cli(*words)[2]
    status, _, err = cli(*words, "--group-similar", 0.99)
    assert status == 0 and "fixed camera" not in err and "50% held out" in err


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


def test_evaluate_leaves_out_a_held_out_file_that_became_a_training_image(tmp_path):
    data = class_folders(tmp_path / "data", 5)
    normvit.train(data, tmp_path / "run", **TINY | {"epochs": 1})
    files = {row.split: row.file for row in RunFolder(tmp_path / "run").read_manifest([])}
    shutil.copy(data / files["train"], data / files["val"])
    for model in (tmp_path / "run", shutil.copytree(tmp_path / "run/best", tmp_path / "alone")):
        assert normvit.evaluate(model, data)["count"] == 2


def test_a_lone_model_of_format_2_is_scored_on_what_its_own_rule_held_out(tmp_path):
    for n, j in np.ndindex(4, 20):
        write(tmp_path / f"{n % 2}/{n}-{j}.jpg", encoded(photo(n).resize((128 - j,) * 2), "JPEG"))
    split = open_dataset(tmp_path).splits["all"]
    document = json.loads((Path(__file__).parents[1] / "formats/v2/run/config.json").read_text())
    document["card"] |= {
        "classes": ["0", "1"],
        "holdout": {"fraction": 0.2, "seed": 0, "fingerprint": fingerprint(split)},
    }
    images, name = for_evaluation(open_dataset(tmp_path), parse_card(document, tmp_path), None)
    # Format 2 took twenty copies for a camera's frames, and did not group them.
    assert (name, list(images.files)) == ("val", list(hold_out(split, 0.2, 0)[1].files)) and len(images) == 16
