"""The training augmentation of detectors."""

import random

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.data.batches.windows import WindowAugmentation, padded
from normvit.data.labels.objects import Objects
from normvit.recipes.settings import Settings
from normvit_runtime.masks.run_lengths import decoded
from normvit_runtime.preprocessing import Preprocessing


class DetectionAugmentation(WindowAugmentation):
    """Crops and flips an image with its boxes and masks. Crowds and mostly cut-off objects are dropped."""

    LEAST_VISIBLE = 0.25

    def __init__(self, preprocessing: Preprocessing, settings: Settings, with_masks: bool) -> None:
        super().__init__(preprocessing, settings)
        self.with_masks = with_masks

    def point_of_interest(self, target: Objects) -> tuple[float, float] | None:
        if not len(target.boxes):
            return None
        left, top, right, bottom = target.boxes[random.randrange(len(target.boxes))].tolist()
        return (left + right) / 2, (top + bottom) / 2

    def __call__(self, image: Image.Image, target: Objects) -> tuple[Tensor, dict[str, Tensor]]:
        window = self.window(image, target)
        whole = window.move(target.boxes)
        boxes = whole.clip(0, window.size * 2)
        sides = boxes[:, 2:] - boxes[:, :2]
        visible = sides.prod(1) >= self.LEAST_VISIBLE * (whole[:, 2:] - whole[:, :2]).prod(1)
        kept = np.flatnonzero(visible & (sides.min(1) >= 1) & ~target.crowd)
        pixels = self.pixels(image, window)
        objects = {
            "boxes": torch.from_numpy(boxes[kept]).float(),
            "labels": torch.from_numpy(target.labels[kept]).long(),
        }
        if self.with_masks:
            masks = np.zeros((len(kept), *window.size[::-1]), np.uint8)
            moved, bounds = window.covered() if self.preprocessing.tile else (window, (0, 0, *image.size))
            for mask, index in zip(masks, kept, strict=True):
                part = decoded((target.masks or [])[index], bounds)
                mask[:] = moved.cut(Image.fromarray(part), Image.Resampling.NEAREST)
            objects["masks"] = padded(torch.from_numpy(masks), pixels.shape[1:], 0)
        return pixels, objects

    def collate(self, samples: list[tuple[Tensor, dict[str, Tensor]]]) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
        return [image for image, _ in samples], [objects for _, objects in samples]
