"""What a table's labels mean: declared names, withheld labels, measurements, and columns that change a box."""

import json

import pytest
from layout_writers import labels_of, parquet, photo, photos, table, write

from normvit import NormvitError
from normvit.data.labels.dataset import Split
from normvit.data.labels.tags import TagSplit
from normvit.data.opening.layouts import inspect_dataset, open_dataset
from normvit_runtime.read_options import ReadOptions


def hub(path, values, names=None, column="labels", **others):
    rows = [{"image": {"bytes": photo(n), "path": None}, column: value} | others for n, value in enumerate(values)]
    return parquet(path, rows, names and {column: {"names": names, "_type": "ClassLabel"}})


@pytest.mark.parametrize("column", ["labels", "scene"])
@pytest.mark.parametrize(
    "names", [["fresh apple", "fresh pear", "old apple", "old pear"], ["1.0", "None", "[x]", "a", "a|b", "b", "nan"]]
)
def test_a_class_label_is_taken_as_written(tmp_path, names, column):
    dataset = open_dataset(hub(tmp_path / "a.parquet", range(len(names)), names, column, weather="dry"))
    assert (dataset.labels, dataset.classes) == (Split, names)


def test_a_list_of_class_labels_is_taken_as_written(tmp_path):
    dataset = open_dataset(hub(tmp_path / "a.parquet", [[0, 1], [1, -1]], ["None", "a b"]))
    assert dataset.classes == ["None", "a b"] and dataset.splits["all"].targets.tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("names", [None, ["0", "1"]])
@pytest.mark.parametrize("split", ["validation", "test", "unlabeled"])
def test_a_split_of_minus_one_is_left_out(tmp_path, split, names):
    hub(tmp_path / "data/train-00000-of-00001.parquet", [0, 1], names)
    hub(tmp_path / f"data/{split}-00000-of-00001.parquet", [-1, -1], names)
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, list(dataset.splits)) == (["0", "1"], ["train"]) and "left out" in dataset.notes[0]


def test_minus_one_is_a_class_where_training_has_it(tmp_path):
    hub(tmp_path / "train.parquet", [1, -1]), hub(tmp_path / "val.parquet", [-1])
    assert list(labels_of(tmp_path)["val"].values()) == ["-1"]


@pytest.mark.parametrize("place", ["{}/train-00000-of-00001", "{}/train/0000", "data/{}-train", "{}/0000"])
def test_two_configs_are_not_merged(tmp_path, place):
    for config in ("full", "small"):
        hub(tmp_path / f"{place.format(config)}.parquet", [0, 1], ["cat", "dog"])
    with pytest.raises(NormvitError, match=r"2 configs.*full.*small"):
        open_dataset(tmp_path)


def test_the_data_card_says_which_files_are_one_config(tmp_path):
    for name in ("day", "night", "more/dusk"):
        hub(tmp_path / f"{name}.parquet", [0, 1], ["cat", "dog"])
    card = "---\nconfigs:\n- config_name: a\n  data_files: {}\n- config_name: b\n  data_files: {}\n---\n# Pets\n"
    write(tmp_path / "README.md", card.format("day.parquet", "[{split: train, path: night*}]"))
    with pytest.raises(NormvitError, match=r"2 configs.*: a, b"):
        open_dataset(tmp_path)
    write(tmp_path / "README.md", card.format("'*.parquet'", "absent/*"))
    assert len(labels_of(tmp_path)["all"]) == 6


def test_the_hubs_crowds(tmp_path):
    objects = {"bbox": [[1, 2, 9, 9], [3, 4, 8, 8]], "category": [0, 1], "iscrowd": [False, True]}
    features = {"objects": {"feature": {"category": {"names": ["None", "nut"]}}}}
    rows = [{"image": {"bytes": photo(0), "path": None}, "objects": objects}]
    dataset = open_dataset(parquet(tmp_path / "a.parquet", rows, features))
    assert dataset.classes == ["None", "nut"] and dataset.splits["all"].targets[0].crowd.tolist() == [False, True]


@pytest.mark.parametrize("heading", ["rotation", "bbox_angle", "Angle (deg)", "theta"])
def test_a_rotation_is_not_passed_over(tmp_path, heading):
    header, row = ("file", "label", "cx", "cy", "w", "h", heading), ("a.png", "nut", 20, 16, 10, 4)
    table(photos(tmp_path, "a.png") / "boxes.csv", header, (*row, "0.0"))
    assert open_dataset(tmp_path).splits["all"].targets[0].boxes.tolist() == [[15, 14, 25, 18]]
    table(tmp_path / "boxes.csv", header, (*row, 0), (*row, 90))
    with pytest.raises(NormvitError, match="line 3: the box is rotated"):
        open_dataset(tmp_path)


def column(root, heading, values):
    photos(root, *(f"{n}.png" for n in range(len(values))))
    return table(root / "t.csv", ("file", heading), *((f"{n}.png", f'"{value}"') for n, value in enumerate(values)))


@pytest.mark.parametrize(
    ("heading", "form"),
    [("label", "{}.5"), ("weight", "{},5"), ("kg", "{}"), ("label", "{} kg"), ("y", "${}"), ("label", "{}17")],
)
def test_measurements_need_the_task(tmp_path, heading, form):
    path = column(tmp_path, heading, [form.format(n) for n in range(50, 75)])
    with pytest.raises(NormvitError, match=r"look like measurements.*--task classification"):
        open_dataset(path)
    assert len(open_dataset(path, labels=Split).classes) == 25


@pytest.mark.parametrize(
    ("heading", "values"),
    [("flower", range(25)), ("label", [*range(100, 2300, 100)] * 2), ("grade", [0.5, 1.5, 2.5] * 2)],
)
def test_numbered_classes_are_no_measurements(tmp_path, heading, values):
    assert len(open_dataset(column(tmp_path, heading, values)).classes) == len(set(values))


def test_lists_of_class_ids_are_no_measurements(tmp_path):
    cells = [f"{a},{b}" for a in range(4) for b in range(4, 8)] + ["0,1,2", *map(str, range(8))]
    dataset = open_dataset(column(tmp_path, "label", cells))
    assert dataset.labels is TagSplit and len(dataset.classes) == 8


def test_a_missing_image_stays_in_the_split_of_the_others(tmp_path):
    table(photos(tmp_path, "train/a.png", "train/b.png") / "t.csv", ("id", "label"), ("z", "x"), ("a", "x"), ("b", "y"))
    dataset = open_dataset(tmp_path)
    assert list(dataset.splits) == ["train"] and "1 listed images do not exist" in dataset.notes[0]


@pytest.mark.parametrize("empty", [None, "", " ", [None], [""], float("nan")])
def test_an_empty_name_is_no_class(tmp_path, empty):
    rows = [{"file_name": f"{n}.png", "label": label} for n, label in enumerate(["cat", empty])]
    write(photos(tmp_path, "0.png", "1.png") / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    dataset = inspect_dataset(tmp_path)
    assert dataset.classes == inspect_dataset(tmp_path, labels=TagSplit).classes == ["cat"]
    assert "line 2 has no label" in dataset.faults[0]


def test_empty_names_outside_a_label_column(tmp_path):
    for stem, label in {"a": "cat", "b": "null"}.items():
        write(photos(tmp_path / "cls", f"{stem}.png") / f"{stem}.cls", label)
    assert inspect_dataset(tmp_path / "cls").classes == ["cat"]
    assert "empty name" in inspect_dataset(photos(tmp_path / "folders", " /a.png", "cat/b.png")).faults[0]
    table(photos(tmp_path / "hot", "a.png", "b.png") / "t.csv", ("a.png", 1, 0), ("b.png", 0, 1))
    dataset = open_dataset(tmp_path / "hot", read_options=ReadOptions(label_column="2,3"))
    assert dataset.classes == ["column 2", "column 3"]


def test_listed_images_that_are_missing(tmp_path):
    write(photos(tmp_path, "cat/a.png", "dog/b.png", "dog/c.png") / "train.txt", "cat/a.png\ndog/b.png\ndog/gone.png")
    write(tmp_path / "val.txt", "dog/c.png")
    assert "1 of the images that" in (note := inspect_dataset(tmp_path).notes[0]) and "dog/gone.png" in note
    write(tmp_path / "val.txt", "dog/lost.png")
    with pytest.raises(NormvitError, match=r"val\.txt lists do not exist: dog/lost\.png"):
        open_dataset(tmp_path)
    rows = [("cat/a.png", "x", "train"), ("dog/b.png", "y", "train"), ("lost.png", "y", "val")]
    with pytest.raises(NormvitError, match=r"lost\.png"):
        open_dataset(table(tmp_path / "t.csv", ("file", "label", "split"), *rows))


def test_messages_name_the_table_that_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(column(tmp_path, "label", ["cat", "dog"]).parent)
    assert (open_dataset("t.csv").name, open_dataset(".").name) == ("t.csv", str(tmp_path))
    with pytest.raises(NormvitError, match=r"^t\.csv has images of dog"):
        open_dataset("t.csv").with_classes(["cat"], "all")


def test_none_is_a_class_if_the_task_is_classification(tmp_path):
    rows = [("a.png", "None"), ("b.png", "Mild"), ("c.png", "Severe"), ("d.png", "")]
    table(photos(tmp_path, *dict(rows)) / "labels.csv", ("file", "label"), *rows)
    assert "give --task classification" in inspect_dataset(tmp_path).faults[0]
    dataset = inspect_dataset(tmp_path, labels=Split)
    assert dataset.classes == ["Mild", "None", "Severe"] and len(dataset.faults) == 1 and "line 5" in dataset.faults[0]
