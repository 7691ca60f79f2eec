import random

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle
from torchvision.ops import roi_align

from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import TrainingBatches
from normvit.data.batches.sampler import MicroBatch
from normvit.data.labels.objects import Objects
from normvit.data.opening.layouts import open_dataset
from normvit.recipes.settings import Settings
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit_runtime.preprocessing import Preprocessing

PREPROCESSING = Preprocessing(size=120, mean=(0, 0, 0), std=(1, 1, 1))


def triangle():
    """A white triangle on black, which every flip and turn changes."""
    mask = np.zeros((90, 120), np.uint8, order="F")
    mask[20:70, 30:100] = np.tri(50, 70)
    objects = Objects(
        0, (120, 90), np.array([[30.0, 20, 80, 70]]), np.array([0]), np.array([False]), [rle.encode(mask)]
    )
    objects.masks[0]["counts"] = objects.masks[0]["counts"].decode()
    return Image.fromarray(255 * mask).convert("RGB"), objects


@pytest.mark.parametrize("box_mask_size", [None, 28])
def test_boxes_and_masks_follow_the_pixels_through_mosaics_and_turns(box_mask_size):
    random.seed(0)
    settings, counts = Settings(scale_jitter=1.5, vflip=0.5, quarter_turns=True), []
    augmentation = DetectionAugmentation(PREPROCESSING, settings, True, box_mask_size)
    for turn in range(30):
        image, target = augmentation.mosaic([triangle()] * 4) if turn % 2 else augmentation(*triangle())
        counts.append(len(target["boxes"]))
        for box, mask in zip(target["boxes"], target["masks"], strict=True):
            pixels = roi_align(image[None, :1], [box[None]], 28, aligned=True)
            mask = mask / 255 if box_mask_size else roi_align(mask[None, None].float(), [box[None]], 28, aligned=True)
            assert (pixels - mask).abs().mean() < 0.06
    assert max(counts) > 2


def test_mosaics_depend_on_the_seed_alone_and_stop_before_the_run_ends(dense_data):
    read = Reader(open_dataset(dense_data["light"]).splits["train"], None)
    augmentation = DetectionAugmentation(PREPROCESSING, Settings(), False)

    def image(mosaic, step, others=()):
        request = MicroBatch([*others, 0], [*others, 7], 1.0, step)
        return TrainingBatches(read, augmentation, mosaic, 100)[request].content[0][-1]

    assert torch.equal(image(1, 74), image(1, 74, others=[3])) and not torch.equal(image(1, 74), image(0, 74))
    assert torch.equal(image(1, 75), image(0, 75))
