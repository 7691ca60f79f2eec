"""The detector that ships in the package."""

import hashlib
import itertools
import json
import shutil
import socket

import drawn
import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from samples import last_state, stopped

import normvit
from normvit.data.splits import coco_photos
from normvit.models import bundled
from normvit.runs import saved_model

ONE_STEP = {"steps": 1, "lr": 0, "img_size": 64, "tensorboard": False}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")


@pytest.fixture
def people_and_green(dense_data, tmp_path):
    data = shutil.copytree(dense_data["light"], tmp_path / "data")
    for file in data.glob("annotations/*.json"):
        file.write_text(file.read_text().replace('"red"', '"Person"'))
    return data


def test_the_file_is_small_and_is_the_one_that_the_model_card_describes():
    content, text = (bundled.DETECTOR / saved_model.WEIGHTS).read_bytes(), (bundled.DETECTOR / "README.md").read_text()
    assert len(content) < 6e6 and hashlib.sha256(content).hexdigest()[:16] in text
    figures = saved_model.read_scores(bundled.DETECTOR).scores.figures
    assert f"| {figures['box_ap']:.3f} | {figures['box_ap50']:.3f} |" in text


def test_it_finds_the_person_in_a_photo(cli):
    photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
    best = json.loads(cli("predict", "coco", photo, "--json")[1])["objects"][0]
    assert (best["label"], best["category_id"]) == ("person", 1) and best["segmentation"]
    assert best["box"] == pytest.approx([0, 20, 512, 600], abs=80)


@pytest.mark.parametrize("name", ["few.nvt", "few.onnx"])
def test_an_export_keeps_the_limit_that_it_was_given(cli, tmp_path, name):
    assert cli("export", "coco", "--out", tmp_path / name, "--max-objects", 1)[0] == 0
    photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
    _, out, err = cli("predict", tmp_path / name, photo, "--json", "--min-score", 0.05)
    assert len(json.loads(out)["objects"]) == 1 and "(for an ONNX file, at export) above 1 " in err
    Image.new("RGB", (240, 180), "grey").save(tmp_path / "blank.png")
    assert "no objects" in cli("predict", tmp_path / name, tmp_path / "blank.png")[1]


@pytest.mark.parametrize(("classes", "warns"), [("tie", True), ("tie\nperson", False)])
def test_evaluate_names_what_it_finds_and_the_data_has_no_class_for(cli, tmp_path, classes, warns):
    (tmp_path / "val").mkdir()
    shutil.copy(get_sample_data("grace_hopper.jpg", asfileobj=False), tmp_path / "val" / "a.jpg")
    (tmp_path / "val" / "a.txt").write_text("0 0.5 0.7 0.1 0.2")
    (tmp_path / "classes.txt").write_text(classes)
    code, _, err = cli("evaluate", "coco", tmp_path)
    assert code == 0 and ("the data has no class person" in err) == warns


def test_training_starts_from_it_and_keeps_the_classes_of_the_same_name(people_and_green, tmp_path):
    normvit.train(people_and_green, tmp_path / "run", **ONE_STEP)
    detector, first = saved_model.load(bundled.DETECTOR), last_state(tmp_path / "run")["weights"]
    rows = detector.weights.pop("classes.weight").float()
    for name, value in detector.weights.items():
        assert value.dim() < 2 or torch.equal(first[name], value.float()), name
    person, green = first["classes.weight"]
    assert torch.equal(person, rows[0]) and not (green == rows).all(1).any()


def test_train_says_which_classes_it_already_knows(cli, people_and_green, dense_data):
    assert (
        "classes  known to the starting model: Person; new to it: green\n"
        in cli("train", people_and_green, "--dry-run")[2]
    )
    assert "classes  new to the starting model: red, green\n" in cli("train", dense_data["light"], "--dry-run")[2]
    assert (
        "starting model" not in cli("train", people_and_green, "--dry-run", "--init", "coco", "--head", "retinanet")[2]
    )


def test_a_tagged_backbone_starts_without_it(cli, dense_data):
    words = "train", dense_data["light"], "--dry-run"
    assert "bundled detector" in cli(*words)[2]
    assert "bundled weights" in cli(*words, "--model", "mvformer_nano.dinov2_v1")[2]
    assert "light from coco" in cli(*words, "--init", "coco")[2]


def test_a_trained_head_is_tuned_at_a_lower_rate_than_a_new_one(dense_data):
    def rate(steps=1000, **start):
        return normvit.train(dense_data["light"], dry_run=True, batch_size=4, steps=steps, **start)["lr"]

    assert (rate(), rate(init="coco"), rate(model="mvformer_nano.dinov2_v1")) == (0.001, 0.001, 0.004)
    assert rate(weights="coco", model="mvformer_nano") == 0.001
    assert (rate(200), rate(10)) == (0.002, 0.004)


def test_a_short_run_learns_new_classes(tmp_path):
    def draw(random):
        image, corners = drawn.ground(random, (96, 96), 40, 120), itertools.product((8, 40, 72), repeat=2)
        objects = [(random.randint(2), [x + random.randint(8), y + random.randint(8), 14, 14]) for x, y in corners]
        for label, (x, y, _, _) in objects:
            image.paste(["red", "cyan"][label], (x, y, x + 14, y + 14))
        return image, objects

    data = drawn.boxes(tmp_path / "data", draw, 40)
    # From rows that start near 0, so few steps find nothing.
    assert normvit.train(data, tmp_path / "run", steps=20, img_size=96, tensorboard=False)["box_ap50"] > 0.3


def test_a_run_resumes_without_the_weights_that_it_started_from(dense_data, tmp_path):
    start = shutil.copytree(bundled.DETECTOR, tmp_path / "start")
    given = {"weights": str(start), "model": "mvformer_nano", "epochs": 2, "img_size": 64, "tensorboard": False}
    stopped(1, normvit.train, dense_data["light"], tmp_path / "run", seed=0, batch_size=8, **given)
    shutil.rmtree(start)
    normvit.train(dense_data["light"], tmp_path / "run", batch_size=8, **given)
    assert len(last_state(tmp_path / "run")["record"]["history"]) == 2


def test_a_run_named_coco_comes_first_but_data_named_coco_does_not(refused, dense_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coco").mkdir()
    assert len(normvit.load("coco").card.classes) == 80
    assert "not a run" in refused("predict", "./coco", ".") and "no history" in refused("report", "coco")
    assert "Give --data" in refused("export", "coco", "--out", "model.onnx", "--int8")
    shutil.copytree(dense_run("light"), "coco", dirs_exist_ok=True)
    assert normvit.load("coco").card.classes == ["red", "green"]


def test_the_photos_that_it_learned_are_not_passed_off_as_new(cli, tmp_path):
    learned = np.load(bundled.DETECTOR / coco_photos.FILE)[:3]
    # Two of its photos, one in grey under Roboflow's name, and another picture that only has a third's id.
    names = [f"{learned[0, 0]:012}", f"COCO_val2014_{learned[1, 0]:012}_jpg.rf.5f", f"{learned[2, 0]:012}", "a", "b"]
    colours = [learned[0, 1:], [int(learned[1, 1:] @ (0.21, 0.72, 0.07))] * 3, (255, 0, 255), (0, 255, 0), (0, 0, 255)]
    for name, colour, split in zip(names, colours, ["val"] * 3 + ["train"] * 2, strict=True):
        (tmp_path / "data" / split).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 48), tuple(colour)).save(tmp_path / "data" / split / f"{name}.jpg")
        (tmp_path / "data" / split / f"{name}.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "data" / "classes.txt").write_text("person")
    train, leak = ("train", tmp_path / "data", "--dry-run"), "2 of the run's 3 val images were trained on"
    normvit.train(tmp_path / "data", tmp_path / "run", **ONE_STEP)
    kept = shutil.copytree(bundled.DETECTOR, tmp_path / "kept")
    for words in (
        (),
        ("--weights", "coco", "--model", "mvformer_nano"),
        ("--model", "timm/mvformer_nano", "--pretrained"),
        ("--init", tmp_path / "run"),
        ("--init", kept),
    ):
        assert leak in cli(*train, *words)[2], words
    for words in (
        ("--no-pretrained",),
        ("--head", "retinanet"),
        ("--model", "mvformer_nano.dinov2_v1"),
        ("--model-args", '{"depths": [1, 1, 1, 1]}'),
    ):
        assert "were trained on" not in cli(*train, *words)[2], words
    assert "trained on 2 of these 3" in cli("evaluate", kept, tmp_path / "data")[2]
    shutil.copytree(tmp_path / "data/val", tmp_path / "data/train", dirs_exist_ok=True)
    assert "trained on 2 of these 5" in cli("evaluate", "coco", tmp_path / "data", "--split", "train")[2]
