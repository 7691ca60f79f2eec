"""What normvit wrote is never read as data, in any storage, unless it is what the user gives as DATA."""

import shutil

import pytest
from layout_writers import labels_of, zipped
from samples import class_folders

import normvit
from normvit.data.opening.layouts import inspect_dataset
from normvit.data.opening.unlabelled import open_unlabelled
from normvit_runtime.card import Card
from normvit_runtime.inputs.feed import Input
from normvit_runtime.tasks.detection.prediction import Found, FoundObjects
from normvit_runtime.writers.label_files import WRITERS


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
        assert labels_of(stored) == wanted and (dataset.notes, dataset.unused) == ([], {})
        assert len(open_unlabelled([stored])) == 6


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
