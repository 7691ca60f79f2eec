"""Ordinary variations of each format give the right labels, or a message."""

import base64
import json
import pickle

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, encoded, labels_of, photo, photos, table, voc_xml, write, zipped
from PIL import Image

from normvit import NormvitError
from normvit.data.discovery import finder
from normvit.data.labels.dataset import Split
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit_runtime.read_options import ReadOptions

MASK = encoded((np.indices((HEIGHT, WIDTH))[0] > 10).astype(np.uint8) * 255)


def coco(path, files, name="nut"):
    images = [{"id": n, "file_name": file} for n, file in enumerate(files)]
    objects = [{"image_id": n, "category_id": 1, "bbox": [1, 2, 9, 9]} for n in range(len(files))]
    write(path, json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": name}]}))


def masks_of(root):
    split = open_dataset(root).splits["all"]
    return dict(zip(split.files, split.targets, strict=True))


@pytest.mark.parametrize("zip_it", [False, True])
def test_a_labelme_image_may_exist_only_as_image_data(tmp_path, zip_it):
    pictures = {name: photo(n, size=(200, 200)) for n, name in enumerate("ab")}
    for name, picture in pictures.items():
        shapes = [{"label": "nut", "points": [[1, 2], [9, 8]], "shape_type": "rectangle"}]
        document = {"shapes": shapes, "imagePath": "b.png", "imageData": base64.encodebytes(picture).decode()}
        write(tmp_path / f"set/{name}.json", json.dumps(document | {"flags": {"seen": True}}, sort_keys=True))
    write(tmp_path / "set/b.png", pictures["b"])
    write(tmp_path / "a.png", pictures["a"])
    dataset = open_dataset(zipped(tmp_path / "set") if zip_it else tmp_path / "set")
    split = pickle.loads(pickle.dumps(dataset.splits["all"]))
    image, objects = split.read(0, None)
    assert [file.rpartition("/")[2] for file in split.files] == ["a.json", "b.png"] and not dataset.unused
    assert image.tobytes() == Image.open(tmp_path / "a.png").tobytes() and objects.boxes.tolist() == [[1, 2, 9, 8]]


def test_a_coco_class_may_be_called_shapes(tmp_path):
    coco(photos(tmp_path, "a.png") / "annotations.json", ["a.png"], "shapes")
    assert open_dataset(tmp_path).classes == ["shapes"]


@pytest.mark.parametrize("other", ["train", "depth/val"])
def test_no_namesake_stands_in_for_a_missing_photo(tmp_path, other):
    photos(tmp_path, "val/1.png", "val/2.png", *(f"{other}/{n}.png" for n in (1, 2, 3)))
    coco(tmp_path / "instances_val.json", ["1.png", "2.png", "3.png"])
    dataset = inspect_dataset(tmp_path)
    assert list(dataset.splits["val"].files) == ["val/1.png", "val/2.png", "val/3.png"]
    assert any("do not exist" in note for note in dataset.notes)


def test_namesakes_are_not_compared_with_one_another(tmp_path, monkeypatch):
    files, calls, parts = [f"clip{n}/img1/1.png" for n in range(60)], [], finder._parts
    coco(photos(tmp_path, *(f"frames/{file}" for file in files)) / "coco.json", files)
    monkeypatch.setattr(finder, "_parts", lambda path: calls.append(path) or parts(path))
    assert list(open_dataset(tmp_path).splits["all"].files) == [f"frames/{file}" for file in files]
    assert len(calls) < 10 * len(files)


def test_split_lists_tell_namesakes_apart_by_their_whole_path(tmp_path):
    photos(tmp_path, *(f"{name}/{day}/cam/1.png" for name in ("cat", "dog") for day in "ab"))
    for split, day in {"train": "a", "val": "b"}.items():
        write(tmp_path / f"{split}.txt", f"cat/{day}/cam/1.png\ndog/{day}/cam/1.png\n")
    assert labels_of(tmp_path)["val"] == {"cat/b/cam/1.png": "cat", "dog/b/cam/1.png": "dog"}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("frames/clip_{}/1.png", "masks/clip_{}/1.png"),
        ("case_{}/img.png", "case_{}/label.png"),
        ("case_{}/image.jpg", "case_{}/mask.png"),
        ("images/eye_{}.jpg", "masks/eye_{}.png"),
        ("images/{}.jpg", "masks/{}.jpg.png"),
        ("images/seg_{}.jpg", "masks/seg_{}.png"),
    ],
)
def test_each_photo_finds_its_mask(tmp_path, image, mask):
    pairs = {image.format(name): mask.format(name) for name in ("L", "R", "X")}
    for name in pairs.values():
        write(tmp_path / name, MASK)
    assert masks_of(photos(tmp_path, *pairs)) == pairs


def test_cases_with_a_mask_for_each_object_are_no_classes(tmp_path):
    for case in ("a1", "b2"):
        write(photos(tmp_path, f"{case}/images/{case}.png") / f"{case}/masks/first.png", MASK)
    with pytest.raises(NormvitError, match="holds masks, and no image has the name of one"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("places", "classes"),
    [([""], ["invalid", "valid"]), (["train/"], ["not_valid", "valid"]), (["train/", "val/"], ["control", "test"])],
)
def test_a_class_may_have_the_name_of_a_split(tmp_path, places, classes):
    photos(tmp_path, *(f"{place}{name}/1.png" for place in places for name in classes))
    assert open_dataset(tmp_path).classes == classes


def test_a_label_column_is_neither_the_split_nor_the_group(tmp_path):
    photos(tmp_path, "a.png", "b.png", "c.png")
    rows = [("a.png", "valid", "ann"), ("b.png", "valid", "ann"), ("c.png", "invalid", "bo")]
    table(tmp_path / "labels.csv", ("file", "target", "person_id"), *rows)
    assert open_dataset(tmp_path).classes == ["invalid", "valid"]
    assert open_dataset(tmp_path, read_options=ReadOptions(label_column="person_id")).splits["all"].groups is None


def test_a_folder_of_backgrounds_that_data_yaml_lists_is_kept(tmp_path):
    photos(tmp_path, "images/train/a.png", "images/empty/b.png", "images/test/c.png")
    write(tmp_path / "labels/train/a.txt", "0 0.5 0.5 0.2 0.2\n")
    write(tmp_path / "data.yaml", "train: [images/train, images/empty]\ntest: images/test\nnames: [nut]\n")
    splits = open_dataset(tmp_path).splits
    assert {name: list(s.files) for name, s in splits.items()} == {
        "train": ["images/train/a.png", "images/empty/b.png"]
    }


def test_voc_is_read_in_the_code_page_that_it_declares(tmp_path):
    xml = f'<?xml version="1.0" encoding="ISO-8859-2"?>{voc_xml([("żółw", 2, 2, 9, 9)])}'
    write(photos(tmp_path, "a.png") / "a.xml", xml.encode("iso8859_2"))
    assert open_dataset(tmp_path).classes == ["żółw"]


def test_the_label_files_of_a_set_share_a_code_page(tmp_path):
    photos(tmp_path, "a.png", "b.png")
    write(tmp_path / "train.csv", b"path,label\n" + b"a.png,ni\xf1o\n" * 4)
    write(tmp_path / "val.csv", b"path,label\nb.png,ni\xf1o\n")
    assert open_dataset(tmp_path).classes == ["niño"]


def test_utf_8_with_a_mark_can_be_named(tmp_path):
    write(photos(tmp_path, "a.png") / "labels.csv", "path,label\na.png,thé\n".encode("utf-8-sig"))
    assert open_dataset(tmp_path, read_options=ReadOptions(encoding="utf-8-sig")).classes == ["thé"]


def box_table(root, header, row):
    return table(photos(root, "a.png") / "boxes.csv", ("file", "label", *header.split()), ("a.png", "nut", *row))


@pytest.mark.parametrize(
    ("header", "row", "box"),
    [
        ("xmin ymin xmax ymax", (0.5, 0.5, 1.02, 1), [20, 16, 40, 32]),
        ("x1 y1 x2 y2 x3 y3 x4 y4", (5, 2, 20, 4, 18, 20, 3, 18), [3, 2, 20, 20]),
        ("x y w h", (0, 0, 0.5, 0.5), [0, 0, 20, 16]),
        ("width height xmin ymin xmax ymax", (WIDTH, HEIGHT, 2, 3, 9, 9), [2, 3, 9, 9]),
        ("width height xmin ymin xmax ymax", (7, 6, 2, 3, 9, 9), [2, 3, 9, 9]),
    ],
)
def test_tables_of_boxes(tmp_path, header, row, box):
    assert open_dataset(box_table(tmp_path, header, row)).splits["all"].targets[0].boxes.tolist() == [box]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("x y w h", (0.7, 0.7, 0.5, 0.5), "centre or its corner"),
        ("width height xmin ymin xmax ymax", (80, 64, 2, 3, 9, 9), "labels are for 80 x 64"),
    ],
)
def test_boxes_that_would_lie_off_their_objects_are_refused(tmp_path, header, row, message):
    with pytest.raises(NormvitError, match=message):
        open_dataset(box_table(tmp_path, header, row))


@pytest.mark.parametrize("name", ["{label}_{split}", "{split}{label}", "{split} {label}"])
def test_a_folder_may_name_both_its_class_and_its_split(tmp_path, name):
    folders = {(split, label): name.format(split=split, label=label) for split in ("train", "test") for label in "AB"}
    found = labels_of(photos(tmp_path, *(f"{folder}/1.png" for folder in folders.values())))
    assert found == {s: {f"{folders[s, label]}/1.png": label for label in "AB"} for s in ("train", "test")}


def test_folds_are_not_classes_in_silence(tmp_path):
    photos(tmp_path, *(f"fold{n}/{name}/1.png" for n in (1, 2) for name in ("cat", "dog")))
    assert "each holds the folders cat, dog" in inspect_dataset(tmp_path).notes[0]


def test_a_third_folder_does_not_make_masks_a_class(tmp_path):
    write(photos(tmp_path, "raw/1.png", "extra/x.png") / "outlines/1.png", MASK)
    with pytest.raises(NormvitError, match="can be read in 2 ways"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"classes.txt": "1 euro\n2 euro\n"}, ["1 euro", "2 euro"]),
        ({"own.yaml": "names: [nut]\n", "yolov5s.yaml": "nc: 1\nbackbone: []\n"}, ["nut"]),
    ],
)
def test_what_names_the_classes_of_yolo(tmp_path, files, classes):
    for name, text in (files | {"labels/a.jpg.txt": "0 0.5 0.5 0.2 0.2\n"}).items():
        write(tmp_path / name, text)
    assert open_dataset(photos(tmp_path, "images/a.jpg")).classes == classes


@pytest.mark.parametrize(("name", "heading", "suffix"), [("labels.csv", "id", ""), ("classes.csv", "file", ".png")])
def test_every_row_of_a_table_is_read(tmp_path, name, heading, suffix):
    labels = {"a": "photo", "b": "drawing", "c": "photo"}
    table(tmp_path / name, (heading, "label"), *((stem + suffix, label) for stem, label in labels.items()))
    photos(tmp_path, *(f"{stem}.png" for stem in labels))
    assert labels_of(tmp_path) == {"all": {f"{stem}.png": label for stem, label in labels.items()}}


def test_a_log_beside_class_folders_does_not_stop_them(tmp_path):
    write(photos(tmp_path, "cat/a.png", "dog/b.png") / "log.jsonl", "[1, 2]\n")
    assert open_dataset(tmp_path).classes == ["cat", "dog"]


def test_tables_of_masks_are_no_classes_in_silence(tmp_path):
    photos(tmp_path, *(f"a/{n}.png" for n in range(12)), "b/m0.png")
    table(tmp_path / "a.csv", ("image", "label"), *((f"{n}.png", f"m{n}.png") for n in range(12)))
    with pytest.raises(NormvitError, match="names image files, and no classes"):
        open_dataset(tmp_path)
    table(tmp_path / "a.csv", ("image", "label", "EncodedPixels"), *((f"{n}.png", n + 0.5, "1 3") for n in range(12)))
    assert "'EncodedPixels' are not read" in " ".join(inspect_dataset(tmp_path, labels=Split).notes)


def test_the_split_lists_of_every_year_of_voc_count(tmp_path):
    for year in (2007, 2012):
        for split, stem in {"train": f"a{year}", "val": f"b{year}"}.items():
            photos(tmp_path, f"VOC{year}/JPEGImages/{stem}.jpg")
            write(tmp_path / f"VOC{year}/Annotations/{stem}.xml", voc_xml([("nut", 2, 2, 9, 9)]))
            write(tmp_path / f"VOC{year}/ImageSets/Main/{split}.txt", stem)
    assert {name: len(split) for name, split in open_dataset(tmp_path).splits.items()} == {"train": 2, "val": 2}
