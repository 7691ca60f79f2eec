"""Augments a taught classifier's images as usual, and tracks which part of the teacher's view each one shows."""

import random
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.data.batches.auto_augment import operations_of
from normvit.data.batches.loader import seed_generators
from normvit.tasks.classification.augmentation import ImageAugmentation
from normvit.tasks.pretraining.targets import Layout
from normvit.tasks.teaching.samples import SoftTarget

_MOVING_OPERATIONS = ("Rotate", "Shear", "Translate")


class TaughtBatch(NamedTuple):
    """Augmented images with their soft targets and the teacher's features."""

    images: Tensor
    targets: Tensor
    # The teacher's output vectors, and a mask of the images that have one.
    features: Tensor
    has_features: Tensor
    # (N, grid, grid, 2): where each part of an image lies in the teacher's view, as `grid_sample` takes it.
    positions: Tensor
    # (N, grid, grid): a mask of the parts that the teacher saw.
    seen: Tensor


class TaughtAugmentation:
    """Wraps a classifier's augmentation, and repeats its crops, flips and warps on an image of coordinates."""

    def __init__(self, usual: ImageAugmentation, layout: Layout) -> None:
        self.usual, self.layout, self.min_side = usual, layout, usual.min_side
        unblended = usual.preprocessing.model_copy(update={"interpolation": "nearest"})
        self.geometry = ImageAugmentation(unblended, usual.settings.model_copy(update={"color_jitter": 0.0}))
        for operation in operations_of(self.geometry.colour):
            if not operation.name.startswith(_MOVING_OPERATIONS):
                operation.aug_fn = _unchanged

    def __call__(self, image: Image.Image, target: SoftTarget) -> tuple[np.ndarray, np.ndarray, SoftTarget]:
        seed = random.getrandbits(32)
        seed_generators(seed)
        pixels, _ = self.usual(image, None)
        seed_generators(seed)
        moved, _ = self.geometry(_coordinates(image.size, self.usual.preprocessing.crop_box(image.size)), None)
        centres = ((np.arange(self.layout.grid) + 0.5) * len(moved) / self.layout.grid).astype(int)
        return pixels, moved[np.ix_(centres, centres)], target

    def collate(self, samples: list[tuple[np.ndarray, np.ndarray, SoftTarget]]) -> TaughtBatch:
        pixels, coordinates, targets = zip(*samples, strict=True)
        images, shares = self.usual.mixed_with_shares(list(pixels))
        blank = np.zeros(self.layout.length, np.float16)
        features = np.stack([blank if target.features is None else np.asarray(target.features) for target in targets])
        known = torch.tensor([target.features is not None for target in targets])
        places = torch.from_numpy(np.stack(coordinates))
        return TaughtBatch(
            images,
            self.usual.smoothed(shares @ torch.from_numpy(np.stack([target.probabilities for target in targets]))),
            shares @ torch.from_numpy(features).float(),
            ~(shares[:, ~known] > 0).any(1),
            places[..., :2] / 127.5 - 1,
            # In a mix of two images, no token of the teacher's stands for a position.
            (places[..., 2] == 255) & (known & (shares.diagonal() == 1))[:, None, None],
        )


def _coordinates(size: tuple[int, int], box: tuple[float, float, float, float]) -> Image.Image:
    """Return an image whose red and green are x and y within a box, and whose blue is 255 inside the box."""
    lines = []
    for axis, length in enumerate(size):
        share = (np.arange(length) + 0.5 - box[axis]) / (box[axis + 2] - box[axis])
        line = np.full((length, 4), 255, np.uint8)
        line[:, axis], line[:, 2] = (255 * share.clip(0, 1)).round(), 255 * ((share >= 0) & (share <= 1))
        # One number for each pixel's four bytes, which makes joining the two axes quick.
        lines.append(line.view(np.uint32))
    return Image.frombytes("RGB", size, (lines[0].T & lines[1]).tobytes(), "raw", "RGBX")


def _unchanged(image: Image.Image, *_: Any, **__: Any) -> Image.Image:
    return image
