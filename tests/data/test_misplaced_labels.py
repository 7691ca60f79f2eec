"""Labels that are missing, lie elsewhere or mean something else are named as such."""

import pytest
from layout_writers import photos, table, voc_xml, write

from normvit import NormvitError
from normvit.data.opening.layouts import inspect_dataset

BOX = "0 .5 .5 .2 .2\n"


def yolo(root, **lines):
    for split in ("train", "val", "test"):
        photos(root, f"images/{split}/{split}.png")
        if (text := lines.get(split, BOX)) is not None:
            write(root / f"labels/{split}/{split}.txt", text)
    return write(root / "data.yaml", "train: images/train\nval: images/val\ntest: images/test\nnames: [nut]\n")


@pytest.mark.parametrize("given", ["yaml", "folder", "folder without yaml"])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_an_unlabelled_split_is_a_fault_for_train_and_else_a_note(tmp_path, split, given):
    config = yolo(tmp_path, **{split: None})
    if given == "folder without yaml":
        config.unlink()
    dataset = inspect_dataset(config if given == "yaml" else tmp_path)
    said = dataset.faults if split == "train" else dataset.notes
    assert any(f"{split} split" in line and "no label files" in line for line in said)
    assert len(dataset.faults) == (split == "train") and dataset.unused == {"images": 1}


def test_a_train_split_of_empty_label_files_is_a_fault(tmp_path):
    assert "only empty label files" in inspect_dataset(yolo(tmp_path, train="")).faults[0]


def test_a_table_as_data_counts_the_unused_files_beside_its_images(tmp_path):
    photos(tmp_path, "images/a.png", "images/b.png", "images/c.png", "holiday/d.png")
    file = table(tmp_path / "t.csv", ("path", "label"), ("images/a.png", "cat"), ("images/b.png", "dog"))
    assert inspect_dataset(file).unused == {"images": 1}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("0 .7 .7 .9 .9\n0 .05 .1 .6 .5\n0 .3 .3 .4 .4\n" * 8, "look like corners"),
        ("0 .02 .8 .5 .1\n" * 12, "start at a corner"),
        ("0 .5 .5 1.06 1.06\n0 .1 .5 .3 .2\n" * 12, None),
        ("0 .02 .8 .5 .1\n" * 12 + BOX * 24, None),
    ],
    ids=["corners", "top left", "all slightly out", "some far out"],
)
def test_many_boxes_far_out_of_range_are_a_fault(tmp_path, lines, cause):
    config = yolo(tmp_path, train=lines)
    assert [cause in fault for fault in inspect_dataset(config).faults] == [True] * bool(cause)


def test_boxes_far_out_of_range_are_a_fault_in_other_formats_too(tmp_path):
    write(photos(tmp_path, "a.png") / "a.xml", voc_xml([("nut", 5, 5, 90, 70)] * 10, (40, 32)))
    assert "10 of 10 boxes reach far outside" in inspect_dataset(tmp_path).faults[0]


@pytest.mark.parametrize(
    ("given", "labels", "ending"),
    [
        ("images/val", "labels/val", ", with --split val"),
        ("valid/images", "valid/labels", ", with --split val"),
        ("test2017", "annotations", ", with --split test"),
        ("images", "masks", "."),
    ],
)
def test_a_folder_of_images_points_to_the_set_that_labels_it(tmp_path, given, labels, ending):
    photos(tmp_path, f"{given}/a.png")
    with pytest.raises(NormvitError, match="have no labels"):
        inspect_dataset(tmp_path / given)
    (tmp_path / labels).mkdir(parents=True)
    with pytest.raises(NormvitError) as raised:
        inspect_dataset(tmp_path / given)
    assert f"{tmp_path / labels}. Give {tmp_path} as DATA{ending}" in str(raised.value)


def test_two_labels_for_an_image_name_the_task(tmp_path):
    table(photos(tmp_path, "a.png") / "t.csv", ("path", "label"), ("a.png", "cat"), ("a.png", "dog"))
    assert "--task multilabel" in inspect_dataset(tmp_path / "t.csv").faults[0]
