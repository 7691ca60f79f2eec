"""What normvit wrote is never read as data, in any storage, unless it is what the user gives as DATA."""

import os
import re
import shutil

import pytest
from layout_writers import labels_of, zipped
from samples import class_folders, picture

import normvit
from normvit.data.opening.layouts import inspect_dataset
from normvit.data.opening.unlabelled import open_unlabelled
from normvit_runtime.card import Card
from normvit_runtime.inputs.feed import Input
from normvit_runtime.tasks.detection.prediction import Found, FoundObjects
from normvit_runtime.writers.label_files import WRITERS

SKIPPED = "skipped as normvit's own output, with any images that you added"


def storages(folder):
    return folder, zipped(folder), shutil.make_archive(str(folder), "tar", folder)


def test_output_inside_class_folders(tmp_path, monkeypatch, trained, cli):
    monkeypatch.chdir(data := class_folders(tmp_path / "data", 2))
    wanted = labels_of(data)
    shutil.copytree(trained, "runs/first")
    for command in (
        ["check", "."],
        ["check", ".", "--out", "red"],
        ["predict", trained, "green", "--out", "seen", "--csv", "labels.csv"],
        ["report", trained, "--out", "report.html"],
    ):
        assert cli(*command)[0] == 0
    for stored in storages(data):
        dataset = inspect_dataset(stored)
        assert labels_of(stored) == wanted and dataset.unused == {}
        assert re.fullmatch(rf"{SKIPPED}: \S+/runs, \S+/seen", "".join(dataset.notes))
        assert len(open_unlabelled([stored])) == 6


@pytest.mark.parametrize("inner", ["", "photos"])
def test_skipped_folders_are_named(tmp_path, inner):
    data = tmp_path / "data"
    class_folders(data / inner, 1)
    class_folders(data, 1, [".22 cal", ".ipynb_checkpoints", "demo/mine"])
    (data / "demo/.normvit-demo").touch()
    for stored in storages(data):
        ours, hidden = inspect_dataset(stored).notes
        assert re.fullmatch(rf"{SKIPPED}: \S+/demo", ours) and re.search(r"a dot: \S+/\.22 cal$", hidden)


def test_predicted_labels_that_data_yaml_lists_are_read(tmp_path):
    data, card = tmp_path / "data", Card(task="detection", architecture="a", classes=["nut"], preprocessing={"size": 8})
    outlines = FoundObjects(["nut"], [1], [Found(0, [3, 4, 10, 12], 0.9)]).outlines()
    for folder in ("old", "new"):
        WRITERS["yolo"](data / folder, card).write(Input(str(picture(tmp_path / "a.png")), "a"), outlines)
    (data / "old/.normvit-output").unlink()
    (data / "data.yaml").write_text("train: [old/images, new/images]\nnames: [nut]\n")
    for stored in (data, data / "data.yaml"):
        dataset = inspect_dataset(stored)
        assert dataset.splits["train"].counts(1).tolist() == [2] and not any(SKIPPED in n for n in dataset.notes)


def test_a_device_is_refused_as_an_output_file(trained, colours, refused):
    assert "is a device or a pipe" in refused("predict", trained, colours / "val/red", "--csv", os.devnull)


def test_an_archive_of_output_is_no_class(tmp_path):
    normvit.check(class_folders(tmp_path / "loose", 1), out=tmp_path / "sheet")
    (data := tmp_path / "data").mkdir()
    for folder in [*(tmp_path / "loose").iterdir(), tmp_path / "sheet"]:
        zipped(folder).rename(data / f"{folder.name}.zip")
    assert inspect_dataset(data).classes == ["blue", "green", "red"] and len(open_unlabelled([data])) == 3


@pytest.mark.parametrize("writer", ["yolo", "labelme"])
def test_predicted_labels_are_data_only_when_given(tmp_path, writer):
    data = class_folders(tmp_path / "data", 1)
    card = Card(task="detection", architecture="a", classes=["nut"], preprocessing={"size": 8})
    outlines = FoundObjects(["nut"], [1], [Found(0, [3, 4, 10, 12], 0.9)]).outlines()
    WRITERS[writer](data / "predicted", card).write(Input(str(data / "red/0.png"), "a"), outlines)
    assert all(inspect_dataset(stored).classes == ["blue", "green", "red"] for stored in storages(data))
    for stored in storages(data / "predicted"):
        dataset = inspect_dataset(stored)
        assert dataset.format == writer and dataset.classes == ["nut"]
    label = next((data / "predicted").rglob("a.txt" if writer == "yolo" else "a.json"))
    label.write_text(label.read_text() + "\n")
    assert [len(open_unlabelled([stored])) for stored in storages(data)] == [4, 4, 4]
