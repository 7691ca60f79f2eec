"""The training augmentation of segmenters."""

import random

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.data.batches.windows import WindowAugmentation, padded
from normvit.data.labels.masks import IGNORED
from normvit.tasks import balance

# A large mask is searched at every fourth row and column.
_STRIDE = 4


class SegmentationAugmentation(WindowAugmentation):
    """Crops and flips an image with its mask. Padding is marked as ignored."""

    def point_of_interest(self, target: np.ndarray) -> tuple[float, float] | None:
        """Return a random pixel of a class drawn evenly from those in the mask, if rare classes are resampled."""
        coarse = target[::_STRIDE, ::_STRIDE]
        if not balance.resamples(self.settings) or not (coarse != IGNORED).any():
            return None
        label = random.choice(np.flatnonzero(np.bincount(coarse[coarse != IGNORED])).tolist())
        places = np.flatnonzero(coarse == label)
        row, column = divmod(int(places[random.randrange(len(places))]), coarse.shape[1])
        return column * _STRIDE, row * _STRIDE

    def __call__(self, image: Image.Image, target: np.ndarray) -> tuple[Tensor, Tensor]:
        window = self.window(image, target)
        moved, (x0, y0, x1, y1) = window.covered() if self.preprocessing.tile else (window, (0, 0, *image.size))
        mask = moved.cut(Image.fromarray(target[y0:y1, x0:x1].astype(np.int32)), Image.Resampling.NEAREST)
        return self.pixels(image, window), torch.from_numpy(mask).long()

    def collate(self, samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        shape = np.max([image.shape[1:] for image, _ in samples], axis=0).tolist()
        images = torch.stack([padded(image, shape, 0) for image, _ in samples])
        masks = torch.stack([padded(mask, shape, IGNORED) for _, mask in samples])
        return images.contiguous(memory_format=torch.channels_last), masks
