import json

import numpy as np
import pytest
from PIL import Image

import normvit
from normvit_runtime.card import Card
from normvit_runtime.predictor import Predictor
from normvit_runtime.tasks.pipelines import pipeline_for


@pytest.fixture
def detector():
    """It finds a nut and then a bolt in any image."""
    card = Card(task="detection", architecture="a", classes=["nut", "bolt"], ids=[0, 1], preprocessing={"size": 32})
    found = {"boxes": [[[1, 1, 9, 9], [12, 12, 20, 20]]], "scores": [[0.9, 0.8]], "labels": [[0, 1]]}
    return Predictor(pipeline_for(card), lambda _: {name: np.array(value) for name, value in found.items()})


def written_ids(detector, folder, names, used=()):
    Image.new("RGB", (32, 32)).save(folder / "a.png")
    truth = {"images": [{"id": 7, "file_name": "a.png"}], "annotations": [{"category_id": key} for key in used]}
    truth["categories"] = [{"id": key, "name": name} for key, name in enumerate(names, 1)]
    (folder / "truth.json").write_text(json.dumps(truth))
    detector.predict(folder / "a.png", coco=folder / "found.json", image_ids=folder / "truth.json")
    return [(row["image_id"], row["category_id"]) for row in json.loads((folder / "found.json").read_text())]


def test_category_ids_are_the_annotation_files_matched_by_name(detector, tmp_path):
    assert written_ids(detector, tmp_path, ["Bolt", "washer", "nut"]) == [(7, 3), (7, 1)]
    assert written_ids(detector, tmp_path, ["bolt", "bolt"], used=[1]) == [(7, 1)]
    assert written_ids(detector, tmp_path, []) == [(7, 0), (7, 1)]
    with pytest.raises(normvit.NormvitError, match="matched by name"):
        written_ids(detector, tmp_path, ["cat"])


def test_a_users_json_list_is_kept(detector, tmp_path):
    (tmp_path / "found.json").write_text("[1]")
    with pytest.raises(normvit.NormvitError, match="left alone"):
        written_ids(detector, tmp_path, ["nut"])
    assert (tmp_path / "found.json").read_text() == "[1]"


@pytest.mark.parametrize("writer", ["yolo", "labelme"])
def test_labels_of_images_that_share_a_stem_read_back(detector, tmp_path, writer):
    for name in ("a.jpg", "a.png", "a.png.jpg", "A.bmp", "classes.png"):
        Image.effect_noise((32, 32), 50).save(tmp_path / name)
    detector.predict(tmp_path, **{writer: tmp_path / "labels"})
    found = normvit.check(tmp_path / "labels")
    assert not found["faults"] and [split["counts"] for split in found["splits"].values()] == [{"nut": 5, "bolt": 5}]
