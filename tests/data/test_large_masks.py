"""Masks are worked on in parts, which must give what the whole would, in less memory."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as rle
from scenes import save
from torchvision.models.detection.roi_heads import paste_masks_in_image

from normvit.data.labels.mask_files import flat_pixels
from normvit.data.labels.objects import Objects, _turned_mask, encode
from normvit.data.masking.survey import _histogram
from normvit.data.opening.layouts import open_dataset
from normvit.recipes.settings import Settings
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit_runtime.images import depth, strips
from normvit_runtime.images.reader import TURNS
from normvit_runtime.masks.run_lengths import Patch, decoded
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tasks.detection.masks import enlarged
from normvit_runtime.tasks.detection.prediction import Found


def with_peak(function, *arguments):
    """Its result, and the most bytes that Python and NumPy held for it."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.data())
def test_any_part_of_a_mask_is_pycocotools(pixels, data):
    mask, size = encode(pixels), pixels.shape[::-1]
    (left, right), (top, bottom) = (sorted(data.draw(st.tuples(*[st.integers(0, side)] * 2))) for side in size)
    np.testing.assert_array_equal(decoded(mask, (left, top, right, bottom)), pixels[top:bottom, left:right])
    assert Patch.of(mask).encoded(size) == mask
    turn = data.draw(st.integers(5, 8))
    assert _turned_mask(mask, size, turn) == encode(np.asarray(Image.fromarray(pixels).transpose(TURNS[turn])))


@pytest.mark.parametrize("box", [(0, 0, 50, 40), (7.3, 5.8, 31.1, 22.6), (49.5, 0.2, 50, 0.4), (0.4, 20, 45, 39.9)])
def test_a_predicted_mask_is_torchvisions(box):
    scores, box = torch.rand(1, 28, 28) + 0.2, torch.tensor(box).float()
    wanted = paste_masks_in_image(scores[None], box[None], (40, 50))[0, 0] > 0.5
    assert enlarged(scores[0].numpy(), box.numpy(), (50, 40)).encoded((50, 40)) == encode(wanted.numpy())


def test_an_objects_mask_is_trained_on_and_traced_without_a_copy_of_the_image(monkeypatch):
    image, shape, box = Image.new("L", (2000, 1500)), np.tri(12, 20, dtype=np.uint8), [1200, 700, 1220, 712]
    image.paste(Image.fromarray(shape * 255), box)
    image, mask = image.convert("RGB"), Patch(shape, *box[:2]).encoded(image.size)
    objects = Objects(1, image.size, np.array([box], float), np.array([0]), np.array([False]), [mask])
    monkeypatch.setattr("random.random", lambda: 0.4)
    steps = Preprocessing(size=64, tile=64, mean=(0, 0, 0), std=(1, 1, 1))
    (pixels, target), peak = with_peak(DetectionAugmentation(steps, Settings(scale_jitter=1), True), image, objects)
    assert target["masks"].sum() == rle.area(mask) and (target["masks"][0] == (pixels[0] > 0.5)).all()
    (polygon,), tracing_peak = with_peak(Found(0, box, 1, mask).polygons)
    assert polygon.min(0) == pytest.approx(box[:2], abs=1) and max(peak, tracing_peak) < 500_000


@pytest.mark.parametrize("coloured", [False, True])
def test_a_mask_is_surveyed_in_strips_as_it_would_be_whole(monkeypatch, coloured):
    monkeypatch.setattr(strips, "_PIXELS_AT_ONCE", 50)
    codes = np.random.default_rng(0).integers(0, 7, (6, 6)).repeat(4, 0).repeat(4, 1)
    found, flat = _histogram(codes, coloured, False), flat_pixels(codes, coloured, 0)
    assert np.array(found).T.tolist() == [[c, (codes == c).sum(), (codes[flat] == c).sum()] for c in np.unique(codes)]


def test_colour_masks_and_deep_images_are_read_in_a_few_bytes_a_pixel(monkeypatch, tmp_path):
    monkeypatch.setattr(strips, "_PIXELS_AT_ONCE", 10_000)
    classes = np.arange(3).repeat(200)[:, None].repeat(600, 1)
    for name in "ab":
        save(np.zeros((600, 600, 3), np.uint8), tmp_path / f"images/{name}.png")
        save(np.array([(0, 0, 0), (0, 200, 0), (200, 0, 0)], np.uint8)[classes], tmp_path / f"masks/{name}.png")
    (split,) = open_dataset(tmp_path).splits.values()
    (_, found), peak = with_peak(split.read, 0, None)
    assert (found == classes).all() and peak < 13 * classes.size
    grey, peak = with_peak(depth.eight_bits, classes.astype(np.uint16), {}, (0, 5), False)
    assert (grey == 51 * classes).all() and peak < 2 * classes.size


@pytest.mark.parametrize("counts", [[12], [12, 0], [5, 0, 7]])
def test_an_empty_mask_is_an_empty_patch(counts):
    assert Patch.of(rle.frPyObjects({"size": [4, 3], "counts": counts}, 4, 3)).pixels.size == 0
