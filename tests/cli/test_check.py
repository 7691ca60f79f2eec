import csv
import json
import shutil

import numpy as np
from PIL import Image
from samples import COLOURS, TINY, class_folders, picture, split_folders
from scenes import mask_folders

import normvit


def test_check_finds_each_kind_of_trouble(cli, refused, tmp_path):
    data = split_folders(tmp_path / "data", 3, 2)
    shutil.rmtree(data / "val/blue")
    Image.open(data / "train/red/0.png").save(data / "val/green/copy.bmp")
    (data / "train/red/bad.jpg").write_text("not an image")
    found = json.loads(cli("check", data, "--json", "--out", tmp_path)[1])
    assert found["splits"]["val"] == {"images": 5, "counts": {"blue": 0, "green": 3, "red": 2}}
    assert found["missing_classes"] == {"val": ["blue"]} and found["sizes"]["width"]["median"] == 30
    assert [[member["label"] for member in group] for group in found["duplicates"]] == [["red", "green"]]
    assert len(found["unreadable"]) == 1 and "bad.jpg" in found["unreadable"][0]
    sheet = np.asarray(Image.open(found["sheet"]), int)
    assert all((np.abs(sheet - colour).max(2) < 40).mean() > 0.05 for colour in COLOURS.values())
    assert all(words in cli("check", data)[1] for words in ("copy.bmp", "bad.jpg", "val: blue"))
    assert cli("check", data, "--strict")[0] == 2


def test_a_mask_value_out_of_range_is_listed_and_stops_training_at_once(refused, tmp_path):
    data = mask_folders(tmp_path / "data")
    (data / "classes.txt").write_text("a\nb\nc\nd\n")
    assert "value 17, out of range" in normvit.check(data)["faults"][0]
    assert "--ignore-index 17" in refused("train", data, "--out", tmp_path / "run")


def test_csv_cells_cannot_run_as_formulas(cli, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    normvit.train(class_folders("data", 3, ["=1+1", "@SUM(A1)"]), "run", **TINY)
    picture("+x;=2.png")
    cli("predict", "run", "+x;=2.png", "--csv", "found.csv")
    text = (tmp_path / "found.csv").read_text("utf-8-sig")
    (row,) = csv.DictReader(text.splitlines())
    assert row["path"] == "'+x;=2.png" and row["label"] in ("'=1+1", "'@SUM(A1)") and float(row["score"]) >= 0.5
    assert cli("predict", "run", "+x;=2.png", "--csv")[1] == text
    assert "left alone" in refused("predict", "run", "data", "--csv", "+x;=2.png")


def test_check_keeps_a_users_picture_and_never_reads_its_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(class_folders(tmp_path, 3, ["red", "blue"]))
    for words in ((), ("--out", "."), ("--out", ".")):
        found = json.loads(cli("check", ".", "--json", *words)[1])
        assert (found["classes"], found["unused"]) == (["blue", "red"], {})
    assert found["sheet"] == "samples.png"
    mine = picture(tmp_path / "red/samples.png").read_bytes()
    assert normvit.check(".", out="red")["sheet"].endswith("samples-2.png")
    assert (tmp_path / "red/samples.png").read_bytes() == mine
    assert normvit.check(".")["splits"]["all"]["counts"] == {"blue": 3, "red": 4}
