import json

import numpy as np
import pytest

import normvit
from normvit.runs.folder import RunFolder
from normvit.tasks.detection.metrics import Scene
from normvit.tasks.detection.thresholds import best_thresholds, scores_at
from normvit_runtime.card import Card
from normvit_runtime.tasks.detection.pipeline import DetectionPipeline, Resized


def scene_of(label, hits=(), false_alarms=(), misses=0):
    """An image with objects of one class in a row, found with these scores."""
    boxes = [{"category_id": label, "bbox": [20 * i, 0, 10, 10]} for i in range(len(hits) + misses + len(false_alarms))]
    found = [box | {"score": score} for box, score in zip(boxes, hits, strict=False)]
    found += [box | {"score": score} for box, score in zip(boxes[len(hits) + misses :], false_alarms, strict=True)]
    truth = [box | {"iscrowd": 0} for box in boxes[: len(hits) + misses]]
    return Scene(0, truth, sorted(found, key=lambda entry: -entry["score"]))


def test_each_class_gets_the_threshold_that_parts_its_hits_from_its_false_alarms():
    scenes = [scene_of(0, [0.9] * 200, [0.7] * 90), scene_of(1, [0.3] * 100, [0.1] * 300)]
    thresholds = best_thresholds(scenes, 2, 0.05)
    assert thresholds == pytest.approx([0.8, 0.2], abs=0.02)
    assert scores_at(scenes, "ab", thresholds).figures == {"precision": 1, "recall": 1, "f1": 1}


def test_a_class_with_little_evidence_stays_near_the_shared_threshold():
    common, one_lucky_hit, never_found = scene_of(0, [0.8] * 50, [0.4] * 50), scene_of(1, [0.07]), scene_of(2, misses=9)
    thresholds = best_thresholds([common, one_lucky_hit, never_found, scene_of(3, false_alarms=[0.3])], 5, 0.05)
    assert 0.5 < thresholds.pop(1) < 0.6 and thresholds == pytest.approx([0.6] * 4)


@pytest.mark.parametrize("scene", [scene_of(0), scene_of(0, misses=2), scene_of(0, false_alarms=[0.1])])
def test_without_a_hit_the_threshold_is_the_usual_one_and_scores_are_0(scene):
    assert best_thresholds([scene], 2, 0.05) == pytest.approx([0.25, 0.25])
    scores = scores_at([scene], "ab", [0.25, 0.25])
    assert scores.figures == {"precision": 0, "recall": 0, "f1": 0}
    assert scores.per_class["b"] == {"precision": None, "recall": None, "f1": None, "threshold": 0.25}


def test_overall_scores_count_the_objects_of_all_classes():
    scenes = [scene_of(0, [0.9, 0.8, 0.2], [0.6], misses=1), scene_of(1, [0.2])]
    scores = scores_at(scenes, "ab", [0.5, 0.1])
    assert scores.figures == pytest.approx({"precision": 3 / 4, "recall": 3 / 5, "f1": 2 / 3})
    assert scores.per_class["a"] == pytest.approx({"precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7, "threshold": 0.5})


@pytest.mark.parametrize(
    ("details", "min_score", "shown"),
    [({}, None, [0, 1]), ({"thresholds": [0.7, 0.1]}, None, [1, 1]), ({"thresholds": [0.7, 0.1]}, 0.5, [0])],
)
def test_predictions_keep_what_passes_the_stored_thresholds_or_min_score(details, min_score, shown):
    fields = {"classes": ["a", "b"], "preprocessing": {"size": 8}, "details": details}
    pipeline = DetectionPipeline(Card(task="detection", architecture="any", **fields))
    rows = {"boxes": [[0.0, 0, 4, 4]] * 3, "scores": [0.6, 0.3, 0.2], "labels": [0, 1, 1]}
    image = Resized(np.zeros((8, 8, 3), np.uint8), (8, 8))
    (prediction,) = pipeline.predict(lambda _: {name: np.array([value]) for name, value in rows.items()}, [image])
    assert [found.label for found in prediction.above(min_score).objects] == shown


@pytest.mark.parametrize("head", ["light", "retinanet", "mask-rcnn"])
def test_a_run_stores_its_thresholds_and_takes_another_nms_iou(cli, refused, dense_run, dense_data, head):
    run, data = dense_run(head), dense_data[head]
    model, scores = normvit.load(run), normvit.evaluate(run, data)
    stored = model.card.details["thresholds"]
    assert stored != [0.25] * 2 and [row["threshold"] for row in scores["per_class"].values()] == stored
    assert scores["f1"] > 0.5 and scores["f1"] in [row["f1"] for row in RunFolder(run).read_metrics()]

    def count(iou):
        out = cli("predict", run, data / "val/scene20.png", "--json", "--min-score", 0.05, "--nms-iou", iou)[1]
        return len(json.loads(out)["objects"])

    assert count(0) < count(0.95)
    assert "--nms-iou must be from 0 to 1" in refused("evaluate", run, data, "--nms-iou", 50)


@pytest.mark.parametrize("suffix", ["", ".nvt", ".onnx"])
def test_a_low_min_score_shows_objects_under_the_usual_floor(dense_run, dense_data, tmp_path, capsys, suffix):
    run, image = dense_run("light"), dense_data["light"] / "val/scene20.png"
    if suffix:
        normvit.export(run, run := tmp_path / f"model{suffix}")
    model = normvit.load(run)
    usual, lowered, again = (model.predict(image, min_score=least)[0]["objects"] for least in (0.05, 0.001, 0.05))
    assert usual and usual == again == lowered[: len(usual)]
    is_fixed = "an ONNX file gives only objects that score above 0.05" in capsys.readouterr().err
    assert is_fixed == (suffix == ".onnx") == (len(lowered) == len(usual))


@pytest.mark.parametrize("head", ["retinanet", "mask-rcnn"])
def test_a_prediction_keeps_its_min_score_from_another_that_runs_meanwhile(dense_run, dense_data, head):
    model, image = normvit.load(dense_run(head)), dense_data[head] / "val/scene20.png"
    alone, meanwhile = model.predict(image, min_score=0.05), []

    def look(*_):
        meanwhile.append(getattr(network, "roi_heads", network).score_thresh)

    network = model.backend.optimized
    network.backbone.register_forward_hook(look)
    assert len(model.predict(image, min_score=0)[0]["objects"]) > len(alone[0]["objects"])
    assert meanwhile == [0.05]
