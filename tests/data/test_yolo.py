"""YOLO data sets are read as the format defines them."""

import pytest
from layout_writers import photos, write, zipped

from normvit import NormvitError
from normvit.data.opening.layouts import inspect_dataset, open_dataset

BOX = "0 .5 .5 .2 .25\n"
SPLITS = "train: images/train\nval: images/val\nnames: [nut, bolt]\n"


def yolo(root, rows=BOX, stem="a", places=("images/train", "images/val")):
    for place in places:
        photos(root, f"{place}/{stem}.png")
        write(root / place.replace("images", "labels") / f"{stem}.txt", rows)
    return root


def paths(dataset):
    return {name: [(s.root / file).resolve() for file in s.files] for name, s in dataset.splits.items()}


def names(dataset, split):
    return [dataset.classes[label] for entry in dataset.splits[split].targets for label in entry.labels]


@pytest.mark.parametrize(
    ("place", "settings"),
    [
        ("far/new", "path: {new}\n" + SPLITS),
        ("far/new", "path: ../far/new\n" + SPLITS),
        ("far/new", "train: {new}/images/train\nval: {new}/images/val\nnames: [nut]"),
        ("far/new", "train: ../far/new/images/train\nval: ../far/new/images/val\nnames: [nut]"),
        ("far/new", "path: {new}\ntrain: train.txt\nval: val.txt\nnames: [nut]"),
        ("far/new", "path:\xa0{new}\n" + SPLITS),
        ("datasets/new", "path: new\n" + SPLITS),
        ("project/datasets/new", "path: {new}\n" + SPLITS),
        ("project/datasets/new", "path: /another/machine/new\n" + SPLITS),
    ],
)
def test_the_data_set_that_the_yaml_names_is_read_and_no_other(tmp_path, place, settings):
    yolo(tmp_path / "project/datasets/old", "1 .5 .5 .2 .2")
    new = yolo(tmp_path / place)
    write(new / "train.txt", "./images/train/a.png"), write(new / "val.txt", "/content/new/images/val/a.png")
    dataset = open_dataset(write(tmp_path / "project/new.yaml", settings.format(new=new)))
    assert paths(dataset) == {split: [new / f"images/{split}/a.png"] for split in ("train", "val")}
    assert names(dataset, "train") == ["nut"]
    assert dataset.splits["val"].read(0, None)[1].boxes.tolist() == [[16, 12, 24, 20]]


@pytest.mark.parametrize("settings", ["path: /nowhere/new\n" + SPLITS, SPLITS])
@pytest.mark.parametrize("given", ["", "new.yaml"])
def test_another_data_set_does_not_stand_in_for_a_missing_one(tmp_path, settings, given):
    yolo(tmp_path / "data/old"), write(tmp_path / "new.yaml", settings)
    with pytest.raises(NormvitError, match="Correct path or train"):
        open_dataset(tmp_path / given)


@pytest.mark.parametrize("pack", [lambda root: root, zipped])
def test_a_moved_data_set_is_found_beside_its_yaml(tmp_path, pack):
    root = yolo(yolo(tmp_path / "set"), stem="unlisted")
    write(root / "train.txt", "./images/train/a.png")
    write(root / "data.yaml", "path: /content/set\ntrain: train.txt\nval: ../images/val\nnames: [nut]")
    assert {name: len(split) for name, split in open_dataset(pack(root)).splits.items()} == {"train": 1, "val": 2}


def test_a_copy_whose_yaml_names_the_original_is_ambiguous(tmp_path):
    write(yolo(tmp_path / "copy") / "data.yaml", f"path: {yolo(tmp_path / 'original')}\n{SPLITS}")
    with pytest.raises(NormvitError, match="names images elsewhere"):
        open_dataset(tmp_path / "copy")


def test_a_split_of_several_folders_needs_them_all(tmp_path):
    yolo(tmp_path / "day"), yolo(tmp_path / "night")
    config = write(tmp_path / "cfg/d.yaml", "path: ..\ntrain: [day/images/train, night/images/train]\nnames: [nut]")
    assert len(open_dataset(config).splits["train"]) == 2
    write(config, config.read_text().replace("night", "dusk"))
    with pytest.raises(NormvitError, match="part of train in dusk"):
        open_dataset(config)


def test_a_listed_image_that_is_missing_is_counted_and_has_no_stand_in(tmp_path):
    yolo(tmp_path), yolo(tmp_path, stem="b", places=["images/train"])
    write(tmp_path / "val.txt", "images/val/a.png\nimages/val/b.png\n")
    dataset = inspect_dataset(write(tmp_path / "data.yaml", SPLITS.replace("images/val", "val.txt")))
    assert list(dataset.splits["val"].files) == ["images/val/a.png", "images/val/b.png"]
    assert "1 images of" in dataset.notes[0] and "do not exist" in dataset.notes[0]


def test_a_frame_of_another_clip_does_not_stand_in_and_a_label_without_an_image_is_named(tmp_path):
    yolo(tmp_path, places=["images/clip1"]), write(tmp_path / "labels/clip1/gone.txt", BOX)
    write(tmp_path / "all.txt", "images/clip1/a.png\nimages/clip2/a.png\n")
    dataset = inspect_dataset(write(tmp_path / "data.yaml", "train: all.txt\nnames: [nut]"))
    assert list(dataset.splits["train"].files) == ["images/clip1/a.png", "images/clip2/a.png"]
    assert any("labels/clip1/gone.txt" in note for note in dataset.notes)


def test_each_folders_class_list_names_its_own_numbers(tmp_path):
    yolo(tmp_path, places=["train", "val", "test"])
    for split, text in {"train": "cat\ndog", "val": "dog\ncat", "test": "owl"}.items():
        write(tmp_path / split / "classes.txt", text)
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, dataset.ids) == (["cat", "dog", "owl"], [0, 1, 2])
    assert [names(dataset, split) for split in ("train", "val", "test")] == [["cat"], ["dog"], ["owl"]]


@pytest.mark.parametrize(
    ("file", "text", "numbers", "wanted"),
    [
        ("classes.txt", "name\naddress\nphoto", [0, 1], ["name", "address"]),
        ("classes.txt", "1 way\n2 lanes", [0, 1], ["1 way", "2 lanes"]),
        ("classes.txt", "id,name\n1,dog\n0,cat\n2,", [0, 1], ["cat", "dog"]),
        ("classes.txt", "cat\n\ndog\nowl\n", [0, 2], ["cat", "dog"]),
        ("classes.txt", "cat\n\ndog\n", [0, 1], ["cat", "dog"]),
        ("data.yaml", "names: [cat, null, '', 'null', no]", [0, 3, 4], ["cat", "null", "no"]),
    ],
)
def test_a_class_number_is_the_position_of_its_name(tmp_path, file, text, numbers, wanted):
    write(yolo(tmp_path, "".join(f"{n} .5 .5 .2 .2\n" for n in numbers)) / file, text)
    dataset = open_dataset(tmp_path)
    assert names(dataset, "train") == wanted and all(dataset.classes)


def test_a_class_with_a_null_name_cannot_be_used(tmp_path):
    with pytest.raises(NormvitError, match="class 0 is not among the 1 that are named"):
        open_dataset(write(yolo(tmp_path) / "data.yaml", "names: {0: ~, 1: nut}"))


@pytest.mark.parametrize("file", ["data.yaml", "pose.yml"])
def test_keypoints_are_no_polygon_when_the_data_is_one_split(tmp_path, file):
    yolo(tmp_path, "0 .5 .5 .2 .25 .1 .1 .9 .9", places=["valid/images"])
    write(tmp_path / file, "val: valid/images\nnames: [nut]\nkpt_shape: [2, 2]")
    dataset = open_dataset(tmp_path / "valid")
    (split,) = dataset.splits.values()
    assert dataset.classes == ["nut"] and split.targets[0].boxes.tolist() == [[16, 12, 24, 20]]


def test_repeated_rows_count_once_and_boxes_mix_with_oriented_ones(tmp_path):
    dataset = open_dataset(yolo(tmp_path, BOX + "0 0.50 0.5 0.2 0.25\n" + "1 .5 0 1 .5 .5 1 0 .5\n" * 2))
    objects = dataset.splits["train"].read(0, None)[1]
    assert objects.boxes.tolist() == [[16, 12, 24, 20], [0, 0, 40, 32]] and len(objects.masks) == 2


def test_an_angle_is_not_taken_for_a_score(tmp_path):
    with pytest.raises(NormvitError, match="rotated box as its 4 corners"):
        open_dataset(yolo(tmp_path, "0 .5 .5 .2 .2 45"))


@pytest.mark.parametrize("rows", ["", "\r\n"])
@pytest.mark.parametrize("places", [["cat", "dog"], ["images/train", "images/val"]])
def test_labels_that_are_all_empty_are_refused(tmp_path, rows, places):
    with pytest.raises(NormvitError, match="only empty label files"):
        open_dataset(yolo(tmp_path, rows, places=places))


def test_one_stray_empty_file_leaves_class_folders_alone(tmp_path):
    write(photos(tmp_path, "cat/a.png", "cat/b.png", "dog/c.png") / "cat/a.txt", "")
    assert open_dataset(tmp_path).classes == ["cat", "dog"]


@pytest.mark.parametrize("blank", ["", "\ufeff\r\n"])
@pytest.mark.parametrize("real", ["classes.txt", "labels/train/classes.txt", None])
def test_an_empty_class_list_is_as_good_as_none(tmp_path, blank, real):
    write(yolo(tmp_path) / "labels/val/classes.txt", blank)
    if real:
        write(tmp_path / real, "nut\nbolt\n")
    dataset = open_dataset(tmp_path)
    assert names(dataset, "train") == names(dataset, "val") == ["nut" if real else "0"]
