"""The data of a run that stored no reading is read as it was when the run was trained."""

import json

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, encoded, photos, table, write

from normvit.planning.opening import inspect_as_trained, inspect_for
from normvit_runtime.read_options import MaskMeaning, ReadOptions

EARLIER = ReadOptions(legacy=True)


def contents(dataset):
    split = dataset.splits["all"]
    return [(split.files[i], split.label_text(i, dataset.classes)) for i in range(len(split))]


@pytest.mark.parametrize(
    ("encoding", "files", "written", "learned"),
    [
        ("cp1252", ["a.png", "b.png"], ["10°", "20µm"], ["10°", "20µm"]),
        ("cp1250", ["żółw.png", "łoś.png"], ["żółw", "łoś"], ["żółw", "łoś"]),
        ("gbk", ["划痕.png", "苹果.png"], ["划痕", "苹果"], ["划痕", "苹果"]),
        ("cp1251", ["a.png", "b.png"], ["кот", "рак"], ["êîò", "ðàê"]),
    ],
)
def test_a_table_in_a_code_page(tmp_path, encoding, files, written, learned):
    file = table(photos(tmp_path, *files) / "labels.csv", ("path", "label"), *zip(files, written, strict=True))
    file.write_bytes(file.read_text().encode(encoding))
    resumed = inspect_for(tmp_path, "classification", EARLIER)
    scored = inspect_as_trained(tmp_path, "classification", EARLIER, learned, None, {})
    assert contents(resumed) == contents(scored) == list(zip(files, learned, strict=True))


def test_coco_in_a_code_page(tmp_path):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 9]}],
        "categories": [{"id": 1, "name": "maçã"}, {"id": 2, "name": "limão"}],
    }
    write(photos(tmp_path, "a.png") / "coco.json", json.dumps(document, ensure_ascii=False).encode("cp1252"))
    assert inspect_for(tmp_path, "detection", EARLIER).classes == ["maçã", "limão"]
    assert inspect_for(tmp_path, None, ReadOptions(encoding="cp1252")).classes == ["maçã", "limão"]
    assert "is not UTF-8" in inspect_for(tmp_path, None, ReadOptions()).notes[0]


@pytest.mark.parametrize(
    ("name", "header", "suffix"),
    [
        ("meta/labels.csv", ("path", "label"), ".png"),
        ("info.csv", ("id", "breed"), ""),
        ("info.csv", ("file", "species", "license"), ".png"),
    ],
)
def test_a_table_that_was_passed_over_still_is(tmp_path, name, header, suffix):
    photos(tmp_path, "cat/a.png", "dog/b.png")
    table(tmp_path / name, header, *((f"{n}{suffix}", f"kind {n}", "CC")[: len(header)] for n in "ba"))
    assert contents(inspect_for(tmp_path, "classification", EARLIER)) == [("cat/a.png", "cat"), ("dog/b.png", "dog")]


def test_a_table_among_annotations_names_its_images_from_there(tmp_path):
    photos(tmp_path, "annotated/a.png", "annotated/b.png")
    file = table(tmp_path / "annotated/labels.csv", ("path", "label"), ("a.png", "cat"), ("b.png", "dog"))
    assert contents(inspect_for(file, "classification", EARLIER)) == [("a.png", "cat"), ("b.png", "dog")]


def test_a_list_of_classes_that_was_passed_over_still_is(tmp_path):
    write(photos(tmp_path, "images/a.png") / "labelmap.txt", "sky\nroad\ncar\n")
    write(tmp_path / "masks/a.png", encoded((np.indices((HEIGHT, WIDTH))[0] // 11).astype(np.uint8)))
    read_options = EARLIER.updated(masks=MaskMeaning("value", (0, 1, 2), ("0", "1", "2"), (255,)))
    assert inspect_for(tmp_path, "segmentation", read_options).classes == ["0", "1", "2"]


def test_a_newer_run_does_not_force_its_code_page_on_other_data(tmp_path):
    table(photos(tmp_path, "a.png", "b.png") / "labels.csv", ("path", "label"), ("a.png", "café"), ("b.png", "thé"))
    dataset = inspect_as_trained(tmp_path, "classification", ReadOptions(encoding="cp1252"), ["café", "thé"], None, {})
    assert dataset.classes == ["café", "thé"]
