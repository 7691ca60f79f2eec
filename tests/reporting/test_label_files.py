"""What `predict` writes for a labelling tool reads back as what it predicted."""

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, photos
from pycocotools import mask as rle

import normvit
from normvit import NormvitError
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.objects import encode
from normvit.data.opening.layouts import open_dataset
from normvit_runtime.card import Card
from normvit_runtime.inputs.feed import Input
from normvit_runtime.tasks.detection.prediction import Found, FoundObjects
from normvit_runtime.tasks.segmentation.prediction import PixelClasses
from normvit_runtime.writers.label_files import WRITERS

DISTANCE = np.hypot(*(np.indices((HEIGHT, WIDTH)) - 14))
EACH = pytest.mark.parametrize("writer", WRITERS)


def read_back(folder, writer, prediction, labels=None):
    entry = Input(str(photos(folder, "in/a.jpg") / "in/a.jpg"), "a")
    card = Card(task="", architecture="a", classes=prediction.classes, preprocessing={"size": 8})
    WRITERS[writer](folder / "out", card).write(entry, prediction.outlines())
    with pytest.raises(NormvitError, match="left alone"):
        WRITERS[writer](folder / "out", card)
    dataset = open_dataset(folder / "out", labels=labels)
    assert dataset.format == writer
    return np.array(dataset.classes), next(iter(dataset.splits.values())).read(0, None)[1]


@EACH
def test_boxes(tmp_path, writer):
    found = [Found(1, [3, 4, 10, 20], 0.9), Found(0, [20, 1, 5.5, 6], 0.5)]
    classes, objects = read_back(tmp_path, writer, FoundObjects(["no", "a: b"], [1, 2], found))
    assert classes[objects.labels].tolist() == ["a: b", "no"] and objects.masks is None
    np.testing.assert_allclose(objects.boxes, [[3, 4, 13, 24], [20, 1, 25.5, 7]], atol=1e-3)


@EACH
def test_an_object_in_two_parts(tmp_path, writer):
    mask = DISTANCE < 10
    mask[5:25, 30:38] = True
    _, objects = read_back(tmp_path, writer, FoundObjects(["nut"], [1], [Found(0, [5, 5, 33, 20], 1, encode(mask))]))
    assert len(objects.masks) == 1 and (rle.decode(objects.masks[0]) != mask).sum() < 0.06 * mask.sum()


@EACH
def test_a_ring_with_its_hole(tmp_path, writer):
    indices, names = ((DISTANCE < 12) & (DISTANCE > 6)).astype(int), ["background", "washer"]
    classes, read = read_back(tmp_path, writer, PixelClasses(names, [0, 1], indices), MaskSplit)
    assert (classes[read] == np.array(names)[indices]).mean() > 0.97


def test_a_classifier_has_nothing_to_write(trained, colours, tmp_path):
    with pytest.raises(NormvitError, match="this model gives none"):
        normvit.load(trained).predict(colours, yolo=tmp_path / "labels")
