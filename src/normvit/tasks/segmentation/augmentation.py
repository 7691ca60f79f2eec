"""Cuts an image and its mask with one window."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools import mask as rle
from torch import Tensor

from normvit.data.batches.preprocessing import Preprocessing
from normvit.data.masks import IGNORED
from normvit.data.objects import Objects
from normvit.recipes.settings import Settings


from normvit.data.batches.windows import WindowAugmentation, padded


class SegmentationAugmentation(WindowAugmentation):
    def __call__(self, image: Image.Image, target: np.ndarray) -> tuple[Tensor, Tensor]:
        window = self.window(image)
        mask = window.cut(Image.fromarray(target.astype(np.int32)), Image.Resampling.NEAREST)
        return self.pixels(image, window), torch.from_numpy(mask).long()

    def collate(self, samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        shape = np.max([image.shape[1:] for image, _ in samples], axis=0).tolist()
        images = torch.stack([padded(image, shape, 0) for image, _ in samples])
        masks = torch.stack([padded(mask, shape, IGNORED) for _, mask in samples])
        return images.contiguous(memory_format=torch.channels_last), masks


