"""Cuts an image and its mask with one window."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.data.batches.windows import WindowAugmentation, padded
from normvit.data.masks import IGNORED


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
