"""Takes the student's random crops from the teacher's, with their positions, so that tokens can be matched."""

import random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from normvit.recipes.settings import Settings
from normvit.tasks.pretraining.targets import teacher_pixels
from normvit.tasks.pretraining.views import random_view, view_side
from normvit_runtime.preprocessing import Preprocessing


class Crops(NamedTuple):
    """A pretraining batch: the student's crops, where they lie in the teacher's crops, and the targets."""

    images: Tensor
    # (N, 2, 3): from each crop's coordinates to its view's, as `affine_grid` takes them.
    placements: Tensor
    # The teacher's cached outputs as floats, or else the views' pixels as bytes, to run it on.
    targets: Tensor


class CropAugmentation:
    """Takes a random, perhaps mirrored crop of the teacher's crop, which it draws first if no target is cached."""

    min_side: int | None = None

    def __init__(self, preprocessing: Preprocessing, settings: Settings, teacher_size: int) -> None:
        self.preprocessing, self.settings, self.teacher_size = preprocessing, settings, teacher_size

    def __call__(self, image: Image.Image, target: ArrayLike | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = self.preprocessing.size
        if target is None:
            image = random_view(image, view_side(size))
            target = teacher_pixels(image, self.teacher_size)
        width, height = (random.uniform(self.settings.crop_scale**0.5, 1) for _ in range(2))
        left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
        box = [min(edge, 1) * image.width for edge in (left, top, left + width, top + height)]
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, (box[0], box[1], box[2], box[3])))
        direction = -1 if random.random() < self.settings.hflip else 1
        placement = [[direction * width, 0, 2 * left + width - 1], [0, height, 2 * top + height - 1]]
        return pixels[:, ::direction], np.array(placement, np.float32), np.asarray(target)

    def collate(self, samples: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Crops:
        pixels, placements, targets = zip(*samples, strict=True)
        return Crops(
            torch.from_numpy(self.preprocessing.stack(pixels)),
            *(torch.from_numpy(np.stack(x)) for x in (placements, targets)),
        )
