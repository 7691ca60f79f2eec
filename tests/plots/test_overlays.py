import numpy as np
import pytest
from PIL import Image

from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.masks import with_mask
from normvit_runtime.drawing.objects import with_objects
from normvit_runtime.images import strips
from normvit_runtime.masks.run_lengths import Patch
from normvit_runtime.tasks.segmentation.prediction import PixelClasses

GREY = Image.new("RGB", (200, 160), (90, 90, 90))


@pytest.fixture
def texts(monkeypatch):
    """What is written on the pictures."""
    written, tag = [], overlays.tag
    monkeypatch.setattr(overlays, "tag", lambda *given: written.append(given[2]) or tag(*given))
    return written


def change(picture):
    return np.abs(np.asarray(picture, int) - 90).max(2)


@pytest.mark.parametrize(("ground", "legend"), [("Background", []), ("ok", ["clear: ok"])])
def test_a_thin_crack_is_framed_and_named_on_a_clear_ground(monkeypatch, texts, ground, legend):
    monkeypatch.setattr(strips, "_PIXELS_AT_ONCE", 200 * 10)
    indices = np.zeros((160, 200), np.int16)
    indices[60:90, 100] = 1
    changed = change(with_mask(GREY, indices, [ground, "crack"]))
    assert texts == ["crack", *legend] and (changed > 0).mean() < 0.06
    assert 0 < changed[60:90, 100].max() < 40 and changed[59:91, [99, 101]].min() > 100


def test_a_scene_has_no_clear_class(texts):
    indices = np.repeat([0, 1, -1], [80, 60, 20])[:, None].repeat(200, 1)
    changed = change(with_mask(GREY, indices, ["sky", "road"]))
    assert texts == ["sky", "road"] and changed[:140].min() > 0 and not changed[141:].any()


@pytest.mark.parametrize("columns", [2, 12])
def test_tags_hide_no_small_object(texts, columns):
    corners = [(60 + 10 * x, 50 + 10 * y) for x in range(columns) for y in range(6)]
    objects = [{"label": "cell", "box": [x, y, x + 6, y + 6], "score": 0.5} for x, y in corners]
    changed = change(with_objects(GREY, objects, ["cell"]))
    assert not any(changed[y + 1 : y + 6, x : x + 6].any() for x, y in corners)
    assert all(changed[y, x - 1] for x, y in corners)
    assert texts[-1] == f"{len(objects)} cell" and ("cell 0.50" in texts) == (columns == 2)


def test_a_small_defect_on_an_unnamed_ground_shows_in_the_picture_and_the_summary(texts):
    indices = np.repeat([0, 1], 80)[:, None].repeat(200, 1)
    indices[150, :8] = 2
    prediction = PixelClasses(["0", "1", "2"], [0, 1, 2], indices)
    assert not change(prediction.drawn(GREY))[30:70].any() and set(texts) == {"1", "2", "clear: 0"}
    assert prediction.summary() == "0 50%, 1 50%, 2 0.03%"


def test_neighbouring_masks_of_one_class_differ_in_colour():
    corners = [(20 + 20 * x, 60 + 20 * y) for y in range(3) for x in range(7)]
    masks = [Patch(np.ones((20, 20), bool), x, y).encoded(GREY.size) for x, y in corners]
    boxes = [[x, y, x + 20, y + 20] for x, y in corners]
    objects = [{"label": "cell", "box": box, "segmentation": mask} for box, mask in zip(boxes, masks, strict=True)]
    centres = np.asarray(with_objects(GREY, objects, ["cell"]), int)[70:120:20, 30:160:20]
    assert all(np.abs(np.diff(centres, axis=axis)).max(2).min() > 20 for axis in (0, 1))


def test_a_legend_counts_the_classes_that_it_has_no_room_for(texts):
    classes = [f"kind {index}" for index in range(60)]
    with_objects(GREY, [{"label": name, "box": [5, 5, 20, 20]} for name in classes], classes)
    *named, last = texts
    assert named[0] == "1 kind 0" and last == f"{60 - len(named)} more classes"


def test_a_legend_counts_the_tagged_classes_too(texts):
    cells = [
        {"label": "cell", "box": [60 + 10 * x, 90 + 10 * y, 66 + 10 * x, 96 + 10 * y]}
        for x in range(2)
        for y in range(6)
    ]
    with_objects(GREY, [{"label": "dish", "box": [130, 30, 190, 80]}, *cells], ["cell", "dish"])
    assert texts[0] == "dish" and texts[-2:] == ["12 cell", "1 dish"]
