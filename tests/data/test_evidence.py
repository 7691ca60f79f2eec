"""Folders and tables are read on evidence, or refused with the flag that settles it."""

import json

import numpy as np
import pytest
from layout_writers import encoded, labels_of, photos, table, voc_xml, write

import normvit
from normvit import NormvitError
from normvit.data.labels.dataset import Split
from normvit.data.labels.tags import TagSplit
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit_runtime.read_options import ReadOptions

PETS = [f"{name}/{n}.png" for name in ("cat", "dog") for n in range(2)]


def shape(data, **options):
    return {split: sorted(files.values()) for split, files in labels_of(data, **options).items()}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("pets_train/{}", "pets_test/{}"),
        ("train/train/{}", "test/images/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("{}/train", "{}/Test"),
    ],
)
def test_a_split_is_never_a_class(tmp_path, train, test):
    photos(tmp_path, *(f"{place.format(name)}/a.png" for place in (train, test) for name in ("cat", "dog")))
    assert shape(tmp_path) == {"train": ["cat", "dog"], "test": ["cat", "dog"]}


@pytest.mark.parametrize("folder", ["test/unknown", "test/test", "test", "unlabelled", "to_predict"])
@pytest.mark.parametrize("prefix", ["", "train/"])
def test_unlabelled_images_are_never_a_class(tmp_path, prefix, folder):
    photos(tmp_path, *(prefix + name for name in PETS), f"{folder}/x.png")
    if not prefix and "/" in folder:
        with pytest.raises(NormvitError, match="could be a split or a class"):
            open_dataset(tmp_path)
    else:
        dataset = inspect_dataset(tmp_path)
        assert dataset.classes == ["cat", "dog"] and dataset.unused == {"images": 1}


def test_folders_that_name_no_class_are_refused_and_a_train_may_be_a_vehicle(tmp_path):
    for names in (["images/a.png", "extra/b.png"], ["train_images/a.png", "test_images/b.png"]):
        with pytest.raises(NormvitError, match="No format explains"):
            open_dataset(photos(tmp_path / names[0][0], *names))
    assert open_dataset(tmp_path / "i", read_options=ReadOptions(format="folders")).classes == ["extra", "images"]
    named = photos(tmp_path / "v", "train/1.png", "mask/1.png", "no_mask/1.png", "test tube/1.png")
    assert open_dataset(named).classes == ["mask", "no_mask", "test tube", "train"]


def test_two_readings_need_a_flag_and_check_gives_the_evidence(tmp_path, cli, refused):
    photos(tmp_path, *(name.replace("png", "jpg") for name in PETS))
    for name in PETS:
        write(tmp_path / name, encoded(np.pad(np.full((12, 20), 255, np.uint8), 10)))
    message = refused("check", tmp_path)
    assert "--task segmentation: 4 masks" in message and "--task classification: 2 folders" in message
    assert normvit.check(tmp_path, task="classification")["unused"] == {"masks": 4}
    assert normvit.check(tmp_path, task="segmentation")["classes"] == ["background", "foreground"]
    data = photos(tmp_path / "boxes", "a.png")
    write(data / "a.xml", voc_xml([("nut", 1, 2, 9, 9)])), write(data / "a.txt", "0 .5 .5 .2 .2")
    assert "--format yolo" in refused("check", data) and "--format voc" in refused("check", data)
    out = cli("check", data, "--format", "voc")[1]
    assert "from 1 VOC XML files" in out and "unused: 1 .txt" in out
    assert "Did you mean yolo" in refused("check", data, "--format", "yolov")


@pytest.mark.parametrize("heading", ["license", "weather"])
def test_a_table_about_something_else_leaves_the_folders_their_labels(tmp_path, heading):
    table(photos(tmp_path, *PETS) / "about.csv", ("filename", heading), *zip(PETS, "abab", strict=True))
    assert shape(tmp_path) == {"all": ["cat", "cat", "dog", "dog"]}
    assert "--label-column" in inspect_dataset(tmp_path).notes[0]
    assert shape(tmp_path, read_options=ReadOptions(label_column=heading)) == {"all": ["a", "a", "b", "b"]}


def test_images_that_a_table_omits_are_counted(tmp_path):
    table(photos(tmp_path, *PETS) / "labels.csv", ("path", "label"), (PETS[0], "cat"))
    assert inspect_dataset(tmp_path).notes[0].startswith("3 images are not used")


def test_kaggles_ids_and_unlabelled_test_images(tmp_path):
    photos(tmp_path, "train_images/007.png", "train_images/a1.jpg", "test_images/a1.jpg", "test_images/b.png")
    table(tmp_path / "train.csv", ("id_code", "site", "diagnosis"), (7, "arm", 0), ("a1", "leg", "1.0"))
    table(tmp_path / "test.csv", ("id_code", "site"), ("b", "arm"))
    assert labels_of(tmp_path) == {"train": {"train_images/007.png": "0", "train_images/a1.jpg": "1"}}
    with pytest.raises(NormvitError, match="7 could be"):
        open_dataset(photos(tmp_path, "train_images/07.png"))


def test_columns_that_tie_name_their_flags(tmp_path):
    table(photos(tmp_path, "1.png", "2.png") / "t.csv", ("left", "right", "a", "b"), (1, 2, "p", "q"), (2, 1, "r", "s"))
    with pytest.raises(NormvitError, match="--path-column"):
        open_dataset(tmp_path)
    with pytest.raises(NormvitError, match="--label-column"):
        open_dataset(tmp_path, read_options=ReadOptions(path_column="right"))
    chosen = ReadOptions(path_column="right", label_column="b")
    assert labels_of(tmp_path, read_options=chosen) == {"all": {"2.png": "q", "1.png": "s"}}


def with_labels(root, *cells, heading="label"):
    photos(root, *(f"{n}.png" for n in range(len(cells))))
    return table(root / "t.csv", ("path", heading), *((f"{n}.png", f'"{cell}"') for n, cell in enumerate(cells))).parent


@pytest.mark.parametrize("missing", ["NA", "nan", "N/A", "null", "#N/A", "None", "?", "<NA>"])
def test_a_missing_value_in_any_spelling(tmp_path, missing):
    dataset = inspect_dataset(with_labels(tmp_path, "1", "1.0", "none", missing))
    assert dataset.classes == ["1", "none"] and "line 5 has no label" in dataset.faults[0]
    assert "--task multilabel" in dataset.faults[0]


@pytest.mark.parametrize("spelling", ["{} {}", "{}|{}", "{};{}", "{}, {}", "['{}', '{}']", "['{}' '{}']", "[{},{}]"])
def test_several_labels_in_a_cell(tmp_path, spelling):
    dataset = inspect_dataset(with_labels(tmp_path, "wilt", "spot", spelling.format("wilt", "spot"), ""))
    assert dataset.labels is TagSplit and dataset.classes == ["spot", "wilt"]
    assert dataset.splits["all"].targets.tolist() == [[0, 1], [1, 0], [1, 1], [0, 0]]
    assert "1 images have no label, and count as negatives" in dataset.notes[0]


def test_a_name_of_several_words_is_one_class(tmp_path):
    names = ["red rose", "red tulip", "tench, Tinca tinca", "white rose", "white tulip"]
    dataset = open_dataset(with_labels(tmp_path, *names))
    assert (dataset.labels, dataset.classes) == (Split, names)


@pytest.mark.parametrize(("encoding", "names"), [("shift_jis", ["犬", "猫"]), ("gbk", ["划痕", "苹果"])])
def test_an_encoding_can_be_named(tmp_path, encoding, names):
    file = with_labels(tmp_path, *names) / "t.csv"
    file.write_bytes(file.read_text().encode(encoding))
    assert open_dataset(tmp_path, read_options=ReadOptions(encoding=encoding)).classes == names


def coco(root, objects, name="a.png"):
    images = [{"id": 1, "file_name": name, "width": 40, "height": 32}]
    objects = [{"image_id": 1, "category_id": 1} | entry for entry in objects]
    document = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "nut"}]}
    return write(root / "annotations.json", json.dumps(document)).parent


@pytest.mark.parametrize("sign", [{"bbox_mode": 0}, {"area": 96}, {"segmentation": [[10, 12, 22, 12, 22, 20, 10, 20]]}])
def test_coco_boxes_that_are_corners(tmp_path, sign):
    dataset = open_dataset(coco(photos(tmp_path, "a.png"), [{"bbox": [10, 12, 22, 20]} | sign]))
    assert dataset.splits["all"].targets[0].boxes.tolist() == [[10, 12, 22, 20]] and "x1, y1" in dataset.notes[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"bbox": [20, 20, 30, 30]}, "all would fit as x1, y1, x2, y2"),
        ({"bbox": [16, 16, 12, 8], "segmentation": [[10, 12, 22, 12, 22, 20, 10, 20]]}, "do not lie on their polygons"),
        ({"bbox": [2, 2, 5, 5], "area": 400}, "far smaller than their areas"),
        ({"bbox": [2, 2, 5, 5], "iscrowd": 1}, "is a crowd"),
    ],
)
def test_coco_boxes_that_cannot_be_right(tmp_path, entry, message):
    with pytest.raises(NormvitError, match=message):
        open_dataset(coco(photos(tmp_path, "a.png"), [entry] * 3))


def test_a_coco_name_matches_by_its_longest_ending(tmp_path):
    def found(folders, name):
        root = photos(tmp_path / folders[0], *(f"{folder}/a.png" for folder in folders))
        return open_dataset(coco(root, [{"bbox": [1, 1, 5, 5]}], name)).splits["all"].files[0]

    assert found(["depth", "images"], "a.png") == "images/a.png"
    assert found(["x/day", "x/night"], "C:\\survey\\night\\a.png") == "x/night/a.png"
    with pytest.raises(NormvitError, match=r"left/a\.png or right/a\.png"):
        found(["left", "right"], "a.png")


def test_yolo_without_a_yaml_and_with_wrong_lines(tmp_path):
    write(photos(tmp_path, "a.png", "b.png") / "a.txt", "1 0.5 0.5 0.5 0.25\r\n\r\n")
    dataset = inspect_dataset(tmp_path)
    assert dataset.classes == ["1"] and [e.boxes.tolist() for e in dataset.splits["all"].targets] == [
        [[10, 12, 30, 20]],
        [],
    ]
    write(tmp_path / "classes.txt", "bolt\nnut\n")
    for line, message in (("2 .5 .5 .1 .1", "class 2 is not among the 2"), ("0 20 16 8 8", "not from 0 to 1")):
        write(tmp_path / "b.txt", line)
        assert message in inspect_dataset(tmp_path).faults[0]


def test_a_frame_that_exif_leaves_ambiguous_is_noted(tmp_path):
    from PIL import Image

    for turn, size, ambiguous in ((3, (40, 32), True), (6, (32, 32), True), (6, (40, 32), False)):
        exif = Image.Exif()
        exif[274] = turn
        for name, label, content in (
            ("boxes", "a.xml", voc_xml([("nut", 1, 1, 9, 9)], size)),
            ("masks", "masks/a.png", encoded(np.eye(*size[::-1], dtype=np.uint8))),
        ):
            write(tmp_path / name / "images/a.jpg", encoded(Image.new("RGB", size), "JPEG", exif=exif))
            write(tmp_path / name / label, content)
            assert any("ambiguous" in note for note in inspect_dataset(tmp_path / name).notes) == ambiguous


@pytest.mark.parametrize(
    "name",
    [
        "De\u00eb M\u00e4v\u00e2-Re\u00e7n\u00f4r\u00e2",
        "\u00c3\u00d7\u00f7",
        "\u00e9 \U0001f469\u200d\U0001f527 \u2705",
    ],
)
def test_sound_utf8_is_never_taken_for_a_code_page(tmp_path, name):
    assert set(open_dataset(with_labels(tmp_path, name, "pug")).classes) == {name, "pug"}


@pytest.mark.parametrize("heading", ["N/A", "None"])
def test_a_one_hot_column_named_like_a_missing_value_is_not_dropped_in_silence(tmp_path, heading):
    rows = [("a.png", 1, 0, 0), ("b.png", 0, 1, 0), ("c.png", 0, 0, 1)]
    table(photos(tmp_path, "a.png", "b.png", "c.png") / "labels.csv", ("file", "dent", "rust", heading), *rows)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ["dent", "rust"] and any(f"and not {heading!r}" in note for note in dataset.notes)
    every = ReadOptions(label_column=f"dent,rust,{heading}")
    assert set(open_dataset(tmp_path, read_options=every).classes) == {"dent", "rust", heading}
