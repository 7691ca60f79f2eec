"""The training augmentation of detectors."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools import mask as rle
from torch import Tensor

from normvit.data.batches.windows import Window, WindowAugmentation, padded
from normvit.data.labels.objects import Objects
from normvit.recipes.settings import Settings
from normvit_runtime.masks.run_lengths import decoded
from normvit_runtime.preprocessing import Preprocessing

Sample = tuple[Tensor, dict[str, Tensor]]


class DetectionAugmentation(WindowAugmentation):
    """Crops and flips an image with its boxes and masks. Crowds and mostly cut-off objects are dropped.

    Masks are as large as the image, and 0 or 1. With `box_mask_size`, each is a square of that side that covers its
    box, and runs from 0 to 255.
    """

    LEAST_VISIBLE = 0.25

    def __init__(
        self, preprocessing: Preprocessing, settings: Settings, with_masks: bool, box_mask_size: int | None = None
    ) -> None:
        super().__init__(preprocessing, settings)
        self.with_masks, self.box_mask_size = with_masks, box_mask_size

    def point_of_interest(self, target: Objects) -> tuple[float, float] | None:
        if not len(target.boxes):
            return None
        left, top, right, bottom = target.boxes[random.randrange(len(target.boxes))].tolist()
        return (left + right) / 2, (top + bottom) / 2

    def __call__(self, image: Image.Image, target: Objects) -> Sample:
        return self._cut(image, target, self.window(image, target))

    def mosaic(self, sources: Sequence[tuple[Image.Image, Objects]]) -> Sample:
        """Join crops of four images, which meet at a random point, into one sample of the first one's size."""
        windows = [self.window(*source) for source in sources]
        width, height = (max(side, 2) for side in windows[0].canvas)
        x, y = (round(side * random.uniform(0.3, 0.7)) for side in (width, height))
        quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        crops, parts = [], []
        for source, window, (left, top, right, bottom) in zip(sources, windows, quarters, strict=True):
            pixels, objects = self._cut(*source, _random_part(window, (right - left, bottom - top)))
            crops.append(pixels)
            objects["boxes"] += torch.tensor([left, top, left, top])
            if self.with_masks and not self.box_mask_size:
                objects["masks"] = F.pad(objects["masks"], (left, width - right, top, height - bottom))
            parts.append(objects)
        canvas = torch.cat([torch.cat(crops[:2], 2), torch.cat(crops[2:], 2)], 1)
        return canvas, {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def collate(self, samples: list[Sample]) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
        return [image for image, _ in samples], [objects for _, objects in samples]

    def _cut(self, image: Image.Image, target: Objects, window: Window) -> Sample:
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
        shapes = [target.masks[index] for index in kept] if self.with_masks and target.masks else []
        if self.box_mask_size:
            objects["masks"] = _box_masks(shapes, target.boxes[kept], window, self.box_mask_size)
        elif self.with_masks:
            masks = np.zeros((len(kept), *window.size[::-1]), np.uint8)
            moved, bounds = window.covered() if self.preprocessing.tile else (window, (0, 0, *image.size))
            for mask, shape in zip(masks, shapes, strict=True):
                mask[:] = moved.cut(Image.fromarray(decoded(shape, bounds)), Image.Resampling.NEAREST)
            objects["masks"] = padded(torch.from_numpy(masks), pixels.shape[1:], 0)
        return pixels, objects


def _box_masks(shapes: list[Any], boxes: np.ndarray, window: Window, side: int) -> Tensor:
    """Return a square mask over the part of each box that is in the window. The boxes are in the image's pixels."""
    masks, parts = np.zeros((len(boxes), side, side), np.uint8), boxes.clip(window.box[:2] * 2, window.box[2:] * 2)
    for mask, shape, box in zip(masks, shapes, parts.tolist(), strict=True):
        if not rle.area(shape):
            continue
        moved, bounds = window._replace(box=tuple(box), size=(side, side)).covered()
        mask[:] = moved.cut(Image.fromarray(decoded(shape, bounds) * np.uint8(255)), Image.Resampling.BILINEAR)
    return torch.from_numpy(masks)


def _random_part(window: Window, canvas: tuple[int, int]) -> Window:
    """Return a random part of a window, at the same scale, that fits `canvas`."""
    part = window._replace(size=(min(window.size[0], canvas[0]), min(window.size[1], canvas[1])), canvas=canvas)
    spans = []
    for axis, (whole, kept) in enumerate(zip(window.upright_size, part.upright_size, strict=True)):
        (low, high), start = window.box[axis::2], random.randint(0, whole - kept)
        spans.append([min(low + (high - low) * at / whole, high) for at in (start, start + kept)])
    (left, right), (top, bottom) = spans
    return part._replace(box=(left, top, right, bottom))
