import json
import random
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle
from samples import assert_same_run, flags
from scenes import DENSE, IDS, save, scene, write_json
from scipy import ndimage

import normvit
from normvit.data.labels.objects import Objects, encode
from normvit.data.opening.layouts import open_dataset
from normvit.engine.world import World
from normvit.recipes.settings import Settings
from normvit.serving.predictor import TorchPredictor
from normvit.serving.scoring import score_predictor
from normvit.tasks import task_for
from normvit.tasks.detection import metrics, report
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit.tasks.segmentation.augmentation import SegmentationAugmentation
from normvit_runtime import tiles
from normvit_runtime.card import Card
from normvit_runtime.overrides import Overrides
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tasks.detection import seams
from normvit_runtime.tasks.detection.prediction import Found, xywh
from normvit_runtime.tasks.segmentation import winners


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    """3 x 3 scenes in one image, as both splits of a COCO data set."""
    root, cells = tmp_path_factory.mktemp("mosaic"), [scene(30 + index) for index in range(9)]
    pixels = np.vstack([np.hstack([cell for cell, _ in cells[row : row + 3]]) for row in (0, 3, 6)])
    objects = [
        {"image_id": 1, "category_id": IDS[name], "bbox": [x + index % 3 * 96, y + index // 3 * 72, w, h]}
        for index, (_, named) in enumerate(cells)
        for name, (x, y, w, h) in named
    ]
    document = {
        "images": [{"id": 1, "file_name": "m.png", "width": 288, "height": 216}],
        "annotations": [entry | {"id": number} for number, entry in enumerate(objects, 1)],
        "categories": [{"id": key, "name": name} for name, key in IDS.items()],
    }
    for split in ("train", "val"):
        save(pixels, root / split / "m.png")
        write_json(document, root / f"annotations/instances_{split}.json")
    return root


@given(st.integers(1, 3000), st.integers(32, 700))
def test_tiles_cover_a_side_and_overlap(length, tile):
    starts, ends = np.array(tiles.spans(length, tile)).T
    assert (starts[0], ends[-1]) == (0, length) and (ends - starts == min(tile, length)).all()
    assert (ends[:-1] - starts[1:] >= tile / 4).all() and (np.diff(starts) > 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_each_object_comes_out_once_and_whole_however_the_seams_cut_it(seed):
    chance, size = np.random.default_rng(seed), (330, 290)
    corners = np.array([(x, y) for x in range(0, 300, 36) for y in range(130, 250, 36)]) + chance.integers(0, 6, 2)
    boxes = [[x, y, x + chance.integers(4, 34), y + chance.integers(4, 34)] for x, y in corners.tolist()]
    # Larger than a tile, and from one edge of the image to the other.
    boxes += [[int(chance.integers(40)), 0, 300, 120]]
    grid, found = tiles.grid(size, 100), []
    for tile in grid:
        found.append([])
        for box in np.clip(np.array(boxes) - tile[:2] * 2, 0, 100).tolist():
            if box[2] > box[0] and box[3] > box[1]:
                mask = np.zeros((100, 100), bool)
                mask[box[1] : box[3], box[0] : box[2]] = True
                found[-1].append(Found(0, xywh(box), chance.uniform(0.3, 1), encode(mask)))
    joined = seams.joined(grid, found, size)
    assert sorted(entry.box for entry in joined) == sorted(boxes)
    for entry in joined:
        assert rle.toBbox(entry.mask).tolist() == entry.bbox and rle.area(entry.mask) == entry.bbox[2] * entry.bbox[3]


@pytest.mark.parametrize("size", [(150, 101), (33, 20), (20, 90)])
def test_blending_in_bands_and_strips_equals_blending_the_whole(monkeypatch, size):
    monkeypatch.setattr(winners, "_TILES_A_STRIP", 2)
    logits = {box: torch.randn(1, 4, 8, 8) for box in tiles.grid(size, 32)}
    total = torch.zeros(4, *size[::-1])
    for (left, top, right, bottom), values in logits.items():
        rows, columns = (torch.tensor([min(i + 1, n - i) for i in range(n)]) for n in (bottom - top, right - left))
        enlarged = F.interpolate(values, (len(rows), len(columns)), mode="bilinear")[0]
        total[:, top:bottom, left:right] += enlarged * rows.outer(columns)
    np.testing.assert_array_equal(
        winners.blended_winners(lambda box: logits[box][0].movedim(0, -1).numpy(), size, 32), total.argmax(0)
    )


def test_training_tiles_keep_their_scale_and_their_labels_under_flips_and_turns():
    random.seed(0)
    steps = Preprocessing(size=32, tile=64, mean=(0, 0, 0), std=(1, 1, 1))
    settings = Settings(scale_jitter=1, vflip=0.5, quarter_turns=True, balance="resample")
    mask, whole = np.zeros((48, 2000), np.int16), 0
    mask[8:20, 1200:1220] = 1
    image = Image.fromarray(mask.astype(np.uint8) * 255).convert("RGB")
    objects = Objects(1, image.size, np.array([[1200.0, 8, 1220, 20]]), np.array([0]), np.array([False]), None)
    for _ in range(60):
        pixels, target = DetectionAugmentation(steps, settings, False)(image, objects)
        assert sorted(pixels.shape[1:]) == [24, 32]
        for box in target["boxes"]:
            ys, xs = (pixels[0] > 0.5).nonzero().T
            assert torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).tolist() == box.tolist()
            whole += sorted((box[2:] - box[:2]).tolist()) == [6, 10]
        pixels, cut = SegmentationAugmentation(steps, settings)(image, mask)
        assert ((pixels[0] > 0.5) == (cut == 1)).all()
    assert whole > 12


class Rectangles(torch.nn.Module):
    """A detector that is always right about what it is shown."""

    roi_heads = types.SimpleNamespace(score_thresh=0.05)

    def forward(self, images):
        patches = [
            (label, at) for label in (0, 1) for at in ndimage.find_objects(ndimage.label(images[0][label] > 0.47)[0])
        ]
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for _, (y, x) in patches]).view(-1, 4).float()
        found = {
            "labels": torch.tensor([1 + label for label, _ in patches]).long(),
            "scores": torch.full([len(boxes)], 0.9),
        }
        return [found | {"boxes": boxes, "masks": torch.ones(len(boxes), 1, 28, 28)}]


@pytest.mark.parametrize(("tile", "limit"), [(96, None), (32, None), (96, 5)])
def test_a_detector_that_is_right_in_each_tile_is_right_in_the_mosaic(capsys, mosaic, tile, limit):
    steps, cpu = Preprocessing(size=192, mean=(0, 0, 0), std=(1, 1, 1)), torch.device("cpu")
    card = Card(task="detection", architecture="test_vit", head="mask-rcnn", classes=list(IDS), preprocessing=steps)
    task = task_for(card).overridden(Overrides(tile=tile, max_objects=limit))
    scored = score_predictor(
        TorchPredictor(task, Rectangles(), cpu), open_dataset(mosaic).splits["val"], World(cpu), workers=0
    )
    assert len(scored.outcomes[0].found) == (limit or 18)
    assert (scored.scores.figures["box_ap75"] == 1) == (limit is None) != ("--max-objects" in capsys.readouterr().err)


def test_a_full_list_of_objects_is_said_and_can_be_longer(cli, dense_run, mosaic):
    def found(limit):
        more = ("--img-size", 192, "--min-score", 0.05, "--max-objects", limit, "--json")
        _, out, err = cli("predict", dense_run("retinanet"), mosaic / "val", *more)
        return len(json.loads(out)["objects"]), "raise --max-objects" in err

    assert found(3) == (3, True) and found(5000)[0] > 18 and not found(5000)[1]


def test_masks_are_blended_and_a_tile_larger_than_the_image_changes_nothing(dense_run, mosaic):
    run, pixels = dense_run("semantic-fpn"), np.array(Image.open(mosaic / "val/m.png"))
    wanted = np.select([pixels[..., 0] > 100, pixels[..., 1] > 100], list(IDS.values()))
    assert (normvit.load(run, tile=96).predict(pixels)[0]["mask"] == wanted).mean() > 0.88
    for run in map(dense_run, ("semantic-fpn", "retinanet")):
        np.testing.assert_equal(*(normvit.load(run, tile=tile).predict(scene(1)[0]) for tile in (None, 5000)))


def test_a_tiled_run_covers_its_images_resumes_and_keeps_its_tiles(cli, mosaic, tmp_path):
    settings = flags(**DENSE | {"head": "retinanet", "tile": 96, "max_objects": 150})
    assert "tiles    of 96 px" in cli("train", mosaic, "--out", tmp_path / "a", *settings)[2]
    broken = Path(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    max((broken / "checkpoints").iterdir()).unlink()
    assert "resuming at step 2 of 4" in cli("train", mosaic, "--out", broken, *settings)[2]
    assert_same_run(broken, tmp_path / "a")
    assert normvit.load(broken).model.detections_per_img == 150
    for tile, size in ((None, (64, 64)), (192, (128, 128)), (5000, (192, 144))):
        task = normvit.load(broken, tile=tile).task
        assert (
            next(task.pipeline.pieces(task.pipeline.prepare(Image.open(mosaic / "val/m.png")))).pixels.shape[1::-1]
            == size
        )


def test_a_tile_larger_than_the_training_images_keeps_their_scale(cli, dense_data, mosaic, tmp_path):
    settings = {name: value for name, value in DENSE.items() if name != "img_size"} | {"tile": 768, "epochs": 1}
    assert "tiles    of 96 px" in cli("train", dense_data["semantic-fpn"], "--out", tmp_path, *flags(**settings))[2]
    image = Image.open(mosaic / "val/m.png")
    for options, size in [
        ({}, (96, 96)),
        ({"tile": "none"}, image.size),
        ({"tile": "none", "img_size": 576}, (576, 432)),
    ]:
        task = normvit.load(tmp_path, **options).task
        assert next(task.pipeline.pieces(task.pipeline.prepare(image))).pixels.shape[1::-1] == size
    assert cli("predict", tmp_path, image.filename, "--tile", "none")[0] == 0


def crowded(count):
    chance = np.random.default_rng(0)
    boxes = np.column_stack([chance.uniform(0, 300, (count, 2)), np.full((count, 2), 20)])
    truth = [{"category_id": i % 2, "bbox": box, "iscrowd": int(i < 3)} for i, box in enumerate(boxes.tolist())]
    guesses = np.tile(boxes, (2, 1)) + chance.normal(0, 2, (2 * count, 4))
    found = [{"category_id": i % 2, "bbox": box, "score": chance.random()} for i, box in enumerate(guesses.tolist())]
    return metrics.Scene(1, truth, found)


def test_a_crowded_image_is_scored_whole(monkeypatch):
    many = crowded(240)
    perfect = many._replace(found=[entry | {"score": 1} for entry in many.truth])
    assert metrics.summarize([perfect], ["a", "b"], False).figures["box_ap"] == 1
    in_parts = metrics.summarize([many], ["a", "b"], False)
    monkeypatch.setattr(metrics, "_MOST_PAIRS", 10**9)
    assert in_parts == metrics.summarize([many], ["a", "b"], False)


def test_misses_and_false_alarms():
    truth = [(0, [0, 0, 10, 10], 0), (0, [20, 0, 10, 10], 0), (1, [40, 0, 10, 10], 0), (0, [0, 50, 90, 40], 1)]
    found = [(0, [0, 0, 10, 10], 0.9), (0, [1, 0, 10, 10], 0.8), (0, [40, 0, 10, 10], 0.7), (0, [5, 55, 9, 9], 0.6)]
    found += [(0, [20, 0, 10, 10], 0.1)]
    sides = (
        [dict(zip(("category_id", "bbox", key), row, strict=True)) for row in rows]
        for key, rows in (("iscrowd", truth), ("score", found))
    )
    misses, false_alarms = report.mistakes(0, metrics.Scene(1, *sides), [0.25, 0.25])
    assert [miss.bbox[0] for miss in misses] == [20, 40] and [alarm.score for alarm in false_alarms] == [0.8, 0.7]
    assert report.mistakes(0, metrics.Scene(1, [], []), [0.25, 0.25]) == ([], [])
