"""Every field or file that changes the labels of COCO, VOC, LabelMe or masks is read."""

import json
import math

import numpy as np
import pytest
from layout_writers import drawn, encoded, photos, write

from normvit import NormvitError
from normvit.data.labels.objects import ObjectSplit
from normvit.data.opening.layouts import inspect_dataset, open_dataset

# A box of 16 x 4 pixels about (20, 16), and the upright box round it once it is rotated by 30 degrees.
HALF_WIDTH, HALF_HEIGHT = 8 * math.sqrt(0.75) + 1, 4 + 2 * math.sqrt(0.75)
ROTATED = [20 - HALF_WIDTH, 16 - HALF_HEIGHT, 20 + HALF_WIDTH, 16 + HALF_HEIGHT]
BNDBOX = "<bndbox><xmin>12</xmin><ymin>14</ymin><xmax>28</xmax><ymax>18</ymax></bndbox>"


def coco(root, fields, names=("nut",), files=("a.png",)):
    objects = [{"image_id": 0, "category_id": 1, "bbox": box} for box in ([0, 0, 5, 5], [12, 14, 16, 4])]
    document = {
        "images": [{"id": n, "file_name": file} for n, file in enumerate(files)],
        "annotations": [objects[0], objects[1] | fields],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
    }
    write(photos(root, "a.png") / "coco.json", json.dumps(document))


def voc(root, body):
    objects = "".join(f"<object><name>nut</name>{one}</object>" for one in (BNDBOX.replace("12", "0"), body))
    write(photos(root, "a.png") / "a.xml", f"<annotation>{objects}</annotation>")


def labelme(root, fields):
    shapes = [{"label": "nut", "shape_type": "rectangle", "points": [[x, 2], [20, 9]]} for x in (1, 2)]
    write(photos(root, "a.png") / "a.json", json.dumps({"shapes": [shapes[0], shapes[1] | fields]}))


def entry(root):
    return open_dataset(root).splits["all"].targets[0]


@pytest.mark.parametrize(
    ("writer", "fields"),
    [
        (coco, {"attributes": {"rotation": 30.0}}),
        (coco, {"attributes": {"rotation": 330}}),
        (coco, {"bbox": [20, 16, 16, 4, 30], "bbox_mode": 4}),
        (voc, f"<robndbox><cx>20</cx><cy>16</cy><w>16</w><h>4</h><angle>{math.pi / 6}</angle></robndbox>"),
        (voc, BNDBOX + "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"),
    ],
)
def test_a_rotated_box_becomes_the_upright_box_round_it(tmp_path, writer, fields):
    writer(tmp_path, fields)
    assert entry(tmp_path).boxes[1].tolist() == pytest.approx(ROTATED)


@pytest.mark.parametrize(
    ("writer", "fields"),
    [
        (coco, {"ignore": 1}),
        (coco, {"attributes": {"difficult": True}}),
        (voc, BNDBOX + "<difficult>1</difficult>"),
        (labelme, {"difficult": True}),
        (labelme, {"flags": {"ignore": True}}),
    ],
)
def test_a_flagged_object_is_neither_learned_nor_scored(tmp_path, writer, fields):
    writer(tmp_path, fields)
    assert entry(tmp_path).crowd.tolist() == [False, True]


@pytest.mark.parametrize("name", [None, "", " ", math.nan])
def test_a_null_or_empty_name_is_no_class(tmp_path, name):
    coco(tmp_path / "unused", {}, ["nut", name])
    assert open_dataset(tmp_path / "unused").classes == ["nut"]
    coco(tmp_path / "coco", {"category_id": 2}, ["nut", name]), labelme(tmp_path / "labelme", {"label": name})
    for folder in ("coco", "labelme"):
        with pytest.raises(NormvitError, match=r"has no (name|label)"):
            open_dataset(tmp_path / folder)


def test_what_coco_leaves_ambiguous_is_refused(tmp_path):
    coco(tmp_path, {"bbox": [20, 16, 16, 4, 0.5]})
    with pytest.raises(NormvitError, match="bbox_mode"):
        open_dataset(tmp_path)


def test_an_image_that_coco_lists_twice_counts_twice_as_in_pycocotools(tmp_path):
    coco(tmp_path, {"image_id": 1}, files=["a.png", "a.png"])
    dataset = open_dataset(tmp_path)
    assert list(dataset.splits["all"].files) == ["a.png", "a.png"] and "listed again" in dataset.notes[0]
    assert [(entry.image_id, entry.boxes[0, 0]) for entry in dataset.splits["all"].targets] == [(0, 0), (1, 12)]


def test_a_frame_of_another_clip_does_not_stand_in_for_a_missing_one(tmp_path):
    coco(photos(tmp_path, "clip1/1.png"), {}, files=["clip1/1.png", "clip2/1.png"])
    dataset = open_dataset(tmp_path)
    assert list(dataset.splits["all"].files) == ["clip1/1.png", "clip2/1.png"] and "do not exist" in dataset.notes[0]


def square(left):
    return drawn([("", left, 4, left + 6, 10)], lambda *_: 255)


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("{}.png", ["{}_mask.png", "{}_mask_1.png", "{}_mask_12.png"]),
        ("images/{}.png", ["masks/{}_mask1.png", "masks/{}_mask2.png", "masks/{}_mask3.png"]),
    ],
)
def test_all_the_masks_of_an_image_are_merged(tmp_path, image, masks):
    photos(tmp_path, image.format("a"), image.format("b"))
    for name, left in (*zip([mask.format("a") for mask in masks], (2, 12, 22), strict=True), (masks[0].format("b"), 2)):
        write(tmp_path / name, encoded(square(left)))
    dataset = open_dataset(tmp_path)
    split = dataset.splits["all"]
    assert (split.read(0, None)[1] == np.sign(square(2) | square(12) | square(22))).all()
    assert split.counts(2)[1] == 4 * 36 and not dataset.unused
    assert open_dataset(
        tmp_path, labels=ObjectSplit, read_options=dataset.read_options.updated(format="instances")
    ).splits["all"].targets[0].boxes[:, 0].tolist() == [2, 12, 22]


def test_competing_masks_and_masks_without_an_image_are_named(tmp_path):
    for name in ("masks_cat/a.png", "masks_cat/gone.png", "masks_dog/a.png"):
        write(photos(tmp_path, "images/a.png") / name, encoded(square(2)))
    dataset = inspect_dataset(tmp_path)
    assert "has two masks" in dataset.faults[0] and "masks_cat/gone.png" in dataset.notes[0]


def test_the_class_lists_of_masks_must_agree(tmp_path):
    for split in ("train", "val"):
        write(photos(tmp_path, f"images/{split}/a.png") / f"masks/{split}/a.png", encoded(square(2) // 255))
        write(tmp_path / f"masks/{split}/classes.txt", "sky\nroad")
    assert open_dataset(tmp_path).classes == ["sky", "road"]
    write(tmp_path / "masks/val/classes.txt", "road\nsky")
    with pytest.raises(NormvitError, match="number the classes differently"):
        open_dataset(tmp_path)
