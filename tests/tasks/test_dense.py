import json
import os
import random
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from processes import Command, at_step, ranks
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from samples import TINY_VIBID, assert_same_run, flags, last_state
from scenes import DENSE, IDS, save, scene

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.tasks import kind_for, task_for
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit.tasks.segmentation.augmentation import SegmentationAugmentation
from normvit.tasks.segmentation.loss import PixelCrossEntropy
from normvit_runtime.card import Card
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tasks.detection.prediction import Found, FoundObjects
from normvit_runtime.tasks.segmentation.prediction import PixelClasses

HEADS = ["light", "mask-rcnn", "retinanet", "semantic-fpn"]


def card(head, classes, architecture="mvformer_nano", **more):
    task = "segmentation" if head == "semantic-fpn" else "detection"
    fields = {"classes": classes, "preprocessing": Preprocessing(size=64), "head": head}
    return Card(task=task, architecture=architecture, **fields, **more)


@pytest.mark.parametrize(
    ("head", "classes", "millions"),
    [("mask-rcnn", 80, (44, 57)), ("retinanet", 80, (34, 47)), ("semantic-fpn", 150, (28, 41))],
)
def test_parameter_counts_are_the_papers(head, classes, millions):
    for name, wanted in zip(("mvformer_t", "mvformer_s"), millions, strict=True):
        with torch.device("meta"):
            model = task_for(card(head, list(map(str, range(classes))), name)).build_model()
        assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(wanted, abs=1)


@pytest.mark.parametrize(
    ("head", "metric"), list(zip(HEADS, ["mask_ap50", "mask_ap50", "box_ap50", "miou"], strict=True))
)
def test_each_head_learns(dense_run, dense_data, head, metric):
    scores = normvit.evaluate(dense_run(head), dense_data[head])
    assert scores["count"] == 3 and scores[metric] > 0.7


@pytest.mark.parametrize("head", HEADS)
def test_a_prediction_does_not_depend_on_its_batch(dense_run, head):
    model, image = normvit.load(dense_run(head)), scene(1)[0]
    (alone,), (_, together) = model.predict(image), model.predict([scene(2, (90, 200))[0], image])
    np.testing.assert_equal(together, alone)


def test_detections_are_in_the_original_frame_with_the_users_ids(cli, dense_run, tmp_path):
    pixels, objects = scene(3)
    save(pixels.repeat(5, 0).repeat(5, 1), tmp_path / "large.png")
    result = json.loads(cli("predict", dense_run("mask-rcnn"), tmp_path / "large.png", "--json", "--out", tmp_path)[1])
    for name, box in objects:
        found = next(entry for entry in result["objects"] if entry["label"] == name)
        assert found["category_id"] == IDS[name] and found["segmentation"]["size"] == [360, 480]
        for guess in (found["bbox"], rle.toBbox(found["segmentation"]).tolist()):
            assert rle.iou([guess], [[5 * side for side in box]], [0]) > 0.5
    assert Image.open(result["overlay"]).size == (480, 360)


def test_pycocotools_gives_our_score_for_our_result_file(cli, dense_run, dense_data, tmp_path):
    run, data = dense_run("mask-rcnn"), dense_data["mask-rcnn"]
    labels = data / "annotations/instances_val.json"
    cli("predict", run, data / "val", "--coco", tmp_path / "results.json", "--image-ids", labels)
    truth, ours = COCO(labels), normvit.evaluate(run, data)
    truth.dataset["info"] = {}
    for kind, name in (("bbox", "box_ap"), ("segm", "mask_ap")):
        evaluation = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        assert ours[name] == pytest.approx(evaluation.stats[0])


def test_masks_are_written_with_the_users_values(cli, refused, dense_run, dense_data, tmp_path):
    run, data = dense_run("semantic-fpn"), dense_data["semantic-fpn"]
    lines = cli("predict", run, data / "images", "--json", "--out", tmp_path, "--csv", tmp_path / "t.csv")[
        1
    ].splitlines()
    result = json.loads(lines[0])
    assert result["mask"] == str(tmp_path / "masks/train/scene0.png")
    assert (np.array(Image.open(result["mask"])) == Image.open(data / "masks/train/scene0.png")).mean() > 0.9
    assert (tmp_path / "t.csv").read_text().count("\n") == 1 + 3 * 11
    assert os.path.isfile(json.loads(cli("predict", run, data / "images/val/scene20.png", "--json")[1])["mask"])
    assert "left alone" in refused("predict", run, data / "images", "--out", data)


@pytest.mark.parametrize("name", ["coco100", "bccd", "camvid", "ade33"])
def test_ground_truth_fed_back_scores_1(real_data, name):
    dataset = open_dataset(real_data(name), 11 if name == "camvid" else None)
    head = (
        "semantic-fpn"
        if kind_for(dataset).name == "segmentation"
        else "mask-rcnn"
        if dataset.has_masks
        else "retinanet"
    )
    task, split, outcomes = task_for(card(head, dataset.classes)), dataset.splits["val"], []
    for index in range(min(len(split), 50)):
        target = split.read(index, None)[1]
        if head == "semantic-fpn":
            outcomes.append(task.compare(PixelClasses([], [], target.clip(0)), target))
        else:
            truth = task.compare(FoundObjects([], [], []), target).truth
            found = [Found(o["category_id"], o["bbox"], 1, o.get("segmentation")) for o in truth]
            outcomes.append(task.compare(FoundObjects([], [], found), target))
    figures = task.summarize(outcomes).figures.values()
    assert len(figures) >= 2 and set(figures) == {1}


def test_miou_comes_from_one_confusion_matrix():
    task = task_for(card("semantic-fpn", ["a", "b", "never"]))
    pairs = [([0, 0, 0, 0], [0, 0, 0, -1]), ([0, 1], [1, 1])]
    scores = task.summarize(
        [task.compare(PixelClasses([], [], np.array(found)), np.array(truth)) for found, truth in pairs]
    )
    assert scores.figures["miou"] == (3 / 4 + 1 / 2) / 2 and scores.per_class["never"]["iou"] is None


def test_a_batch_of_ignored_pixels_has_loss_0():
    model = task_for(card("semantic-fpn", ["a", "b"], arguments=DENSE["model_args"], head_width=16)).build_model()
    loss = PixelCrossEntropy(model)((torch.randn(2, 3, 40, 50), torch.full((2, 40, 50), -1)))
    loss.backward()
    assert loss == 0 and all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("crop_size", [None, 48])
def test_boxes_and_masks_follow_the_augmentation(dense_data, crop_size):
    random.seed(0)
    preprocessing = Preprocessing(size=120, mean=(0, 0, 0), std=(1, 1, 1))
    settings, seen = Settings(scale_jitter=2, crop_size=crop_size), 0
    objects, masks = (open_dataset(dense_data[head]).splits["train"] for head in ("mask-rcnn", "semantic-fpn"))
    for index in list(range(8)) * 3:
        image, target = DetectionAugmentation(preprocessing, settings, True)(*objects.read(index, None))
        for box, label, mask in zip(*(target[key] for key in ("boxes", "labels", "masks")), strict=True):
            ys, xs = (image[label] > 0.47).nonzero().T
            assert torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).sub(box).abs().max() <= 1.5
            assert (mask.bool() != (image[label] > 0.47)).sum() <= 0.05 * mask.sum() + len(mask)
            seen += 1
        image, mask = SegmentationAugmentation(preprocessing, settings).collate(
            [SegmentationAugmentation(preprocessing, settings)(*masks.read(index, None))]
        )
        assert ((image[0, 0] > 0.47) == (mask[0] == 1)).float().mean() > 0.98
    assert seen > 15


@pytest.mark.parametrize("head", HEADS)
def test_two_ranks_with_accumulation_and_bf16_resume_to_the_same_bits(dense_data, tmp_path, head):
    settings = DENSE | {"head": head, "micro_batch_size": 1, "precision": "bf16", "grad_checkpointing": True}

    def job(name, **preludes):
        return ranks(2, "train", dense_data[head], "--out", tmp_path / name, *flags(**settings), **preludes)

    first, _ = (rank.succeeds() for rank in job("unbroken"))
    assert "native kernels" in first.err
    stopped = job("broken", preludes={1: at_step(2, "os.kill(os.getpid(), signal.SIGTERM)")})
    assert [rank.wait() for rank in stopped] == [128 + signal.SIGTERM] * 2
    assert [rank.wait() for rank in job("broken")] == [0, 0]
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    row = RunFolder(tmp_path / "broken").read_metrics()[-1]
    assert (row["count"], row["skipped_steps"]) == (3, 0)


def test_two_ranks_match_one_process(dense_data, tmp_path):
    data, settings = dense_data["semantic-fpn"], DENSE | {"optimizer": "sgd"}
    job = ranks(2, "train", data, "--out", tmp_path / "two", *flags(**settings))
    Command("train", data, "--out", tmp_path / "one", *flags(**settings)).succeeds()
    assert [rank.wait() for rank in job] == [0, 0]
    torch.testing.assert_close(*(last_state(tmp_path / n)["weights"] for n in ("one", "two")), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("head", "model"),
    [
        ("faster-rcnn", {"model": "vibid_nano", "model_args": TINY_VIBID}),
        ("semantic-fpn", {"model": "test_resnet", "norm": "mvn", "freeze_stages": 1, "layer_decay": 0.8}),
        ("semantic-fpn", {"model": "test_vit", "attention": "binorm"}),
        ("semantic-fpn", {"model": "swin_tiny_patch4_window7_224", "model_args": {"embed_dim": 12, "depths": [2] * 4}}),
    ],
    ids=["vibid", "resnet", "vit", "swin"],
)
def test_any_backbone(dense_data, tmp_path, head, model):
    normvit.train(dense_data[head], tmp_path, **DENSE | {"model_args": {}, "epochs": 1, "head": head} | model)
    loaded = normvit.load(tmp_path)
    assert loaded.task.card.head == head and "error" not in loaded.predict(scene(0, (90, 131))[0])[0]


def test_init_takes_a_classifiers_backbone_and_then_a_detectors_head(colours, dense_data, tmp_path):
    normvit.train(colours, tmp_path / "a", **DENSE | {"epochs": 1})
    for run, start in ("ba", "cb"):
        normvit.train(dense_data["retinanet"], tmp_path / run, init=tmp_path / start, head="retinanet", steps=1, lr=0)
    a, b, c = (last_state(tmp_path / run)["weights"] for run in "abc")
    body = {name.partition("body.")[2]: value for name, value in b.items() if "body." in name}
    torch.testing.assert_close(body, {name: a[name] for name in a if not name.startswith("head.")})
    torch.testing.assert_close(c, b)


def test_a_head_that_does_not_fit_the_data_is_refused(refused, colours, dense_data, trained):
    assert "Leave out --head" in refused("train", colours, "--dry-run", "--head", "retinanet")
    assert "--head semantic-fpn" in refused("train", dense_data["semantic-fpn"], "--dry-run", "--head", "retinanet")
    assert "for classification" in refused("evaluate", trained, dense_data["retinanet"])
