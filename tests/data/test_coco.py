import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle
from scenes import coco_document, scene, write_json

from normvit import NormvitError
from normvit.data.labels.objects import encode
from normvit.data.opening.layouts import open_dataset


def first(document, folder):
    dataset = open_dataset(write_json(document, folder / "labels.json"))
    return dataset, *dataset.splits["all"].read(0, None)


def test_polygons_and_both_run_length_forms_agree(tmp_path):
    document = coco_document(tmp_path, [0])
    wanted = rle.decode(first(document, tmp_path)[2].masks[0])
    edges = np.flatnonzero(np.diff(wanted.ravel("F"), prepend=0, append=2))
    for shape in (encode(wanted), {"size": [72, 96], "counts": np.diff(edges, prepend=0).tolist()}):
        document["annotations"][0] |= {"segmentation": shape, "iscrowd": 1}
        dataset, _, objects = first(document, tmp_path)
        assert (rle.decode(objects.masks[0]) == wanted).all() and objects.crowd.tolist() == [True, False]
    assert dataset.ids == [3, 17] and wanted.sum() == document["annotations"][0]["area"]


def test_an_empty_image_is_kept_and_a_box_of_no_width_is_counted(tmp_path):
    document = coco_document(tmp_path, [0, 1], masks=False)
    del document["annotations"][:2]
    document["annotations"][0]["bbox"][2] = 0
    dataset, _, objects = first(document, tmp_path)
    assert len(dataset.splits["all"]) == 2 and objects.boxes.shape == (0, 4)
    assert "1 boxes have no width" in dataset.notes[0]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_boxes_land_on_their_objects_in_either_frame(tmp_path, orientation, frame):
    document, exif = coco_document(tmp_path, [0]), Image.Exif()
    exif[0x0112], image = orientation, Image.fromarray(scene(0)[0])
    undo = {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}[orientation]
    (image if frame == "stored" else image.transpose(Image.Transpose[undo])).save(tmp_path / "scene0.png", exif=exif)
    _, image, objects = first(document, tmp_path)
    for (x1, y1, x2, y2), label, mask in zip(objects.boxes.astype(int), objects.labels, objects.masks, strict=True):
        bright = np.asarray(image)[..., label] > 100
        assert bright[y1:y2, x1:x2].all() and (rle.decode(mask) == bright).all()


def test_roboflows_layout_with_other_ids_in_each_split(tmp_path):
    for split, shift in (("train", 0), ("valid", 1)):
        document = coco_document(tmp_path / split, [0])
        for entry, key in [(e, "id") for e in document["categories"]] + [
            (e, "category_id") for e in document["annotations"]
        ]:
            entry[key] = entry[key] if not shift else 20 - entry[key]
        document["categories"].append({"id": 0, "name": "everything"})
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(document), "utf-8-sig")
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ["red", "green"]
    assert len({tuple(split.read(0, None)[1].labels) for split in dataset.splits.values()}) == 1


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"width": 200}, "its labels are for 200 x 72"),
        ("annotations", {"category_id": 9}, r"annotations\[0\]: no category has the id 9"),
        ("annotations", {"bbox": [1, 2, 3]}, "four numbers"),
        ("annotations", {"segmentation": {"size": [72, 96], "counts": [5, 5]}}, "do not add up"),
    ],
)
def test_a_wrong_label_is_named(tmp_path, part, change, message):
    document = coco_document(tmp_path, [0])
    document[part][0] |= change
    with pytest.raises(NormvitError, match=message):
        first(document, tmp_path)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    LEAVES, lambda v: st.lists(v, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts"]), v), max_leaves=8
)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    return folder, coco_document(folder, [0])


@settings(max_examples=300)
@given(st.data())
def test_any_json_gives_a_data_set_or_our_error(sound, data):
    document = copy.deepcopy(sound[1])
    for entry in data.draw(st.lists(st.sampled_from([document, *(part[0] for part in document.values())]), max_size=2)):
        entry[data.draw(st.sampled_from(sorted(entry)))] = data.draw(VALUES)
    with contextlib.suppress(NormvitError):
        objects = first(document, sound[0])[2]
        assert (objects.boxes[:, 2:] >= objects.boxes[:, :2]).all()
