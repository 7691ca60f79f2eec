"""Resizing and augmentation for detection and segmentation. Boxes and masks take the image's own window."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools import mask as rle
from torch import Tensor

from normvit.data.batches.transforms import Preprocessing
from normvit.data.masks import IGNORED
from normvit.data.objects import Objects
from normvit.recipes.settings import Settings


class Window(NamedTuple):
    """A box in the original image, the size that it is drawn at, and the canvas that this may not fill."""

    box: tuple[float, float, float, float]
    size: tuple[int, int]
    canvas: tuple[int, int]
    mirrored: bool

    def cut(self, image: Image.Image, resample: Image.Resampling) -> np.ndarray:
        pixels = np.asarray(image.resize(self.size, resample, self.box))
        return (pixels[:, ::-1] if self.mirrored else pixels).copy()

    def move(self, boxes: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self.box
        scale = (self.size[0] / (right - left), self.size[1] / (bottom - top))
        moved = (boxes - (left, top, left, top)) * (*scale, *scale)
        if self.mirrored:
            moved[:, [0, 2]] = self.size[0] - moved[:, [2, 0]]
        return moved


class _Dense:
    enough: int | None = None

    def __init__(self, preprocessing: Preprocessing, settings: Settings) -> None:
        self.preprocessing, self.settings = preprocessing, settings

    def window(self, image: Image.Image) -> Window:
        fitted, crop = self.preprocessing.fitted(image.size), self.settings.crop_size
        zoom = math.exp(random.uniform(-1, 1) * math.log(self.settings.scale_jitter))
        canvas = (crop, crop) if crop else fitted
        spans = []
        for original, side, room in zip(image.size, fitted, canvas, strict=True):
            zoomed = max(1, round(side * zoom))
            kept = min(zoomed, room)
            start = random.randint(0, zoomed - kept)
            spans.append((start * original / zoomed, (start + kept) * original / zoomed, kept))
        (left, right, width), (top, bottom, height) = spans
        return Window((left, top, right, bottom), (width, height), canvas, random.random() < self.settings.hflip)

    def pixels(self, image: Image.Image, window: Window) -> Tensor:
        pixels = self.preprocessing.normalize(torch.from_numpy(window.cut(image, Image.Resampling.BILINEAR)))
        return padded(pixels, window.canvas[::-1], 0)


def padded(x: Tensor, shape: Any, value: int) -> Tensor:
    return F.pad(x, (0, shape[1] - x.shape[-1], 0, shape[0] - x.shape[-2]), value=value)


class SegmentationAugmentation(_Dense):
    def __call__(self, image: Image.Image, target: np.ndarray) -> tuple[Tensor, Tensor]:
        window = self.window(image)
        mask = window.cut(Image.fromarray(target.astype(np.int32)), Image.Resampling.NEAREST)
        return self.pixels(image, window), torch.from_numpy(mask).long()

    def collate(self, samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        shape = np.max([image.shape[1:] for image, _ in samples], axis=0).tolist()
        images = torch.stack([padded(image, shape, 0) for image, _ in samples])
        masks = torch.stack([padded(mask, shape, IGNORED) for _, mask in samples])
        return images.contiguous(memory_format=torch.channels_last), masks


class DetectionAugmentation(_Dense):
    """Crowds are not trained on, nor is an object with less than this share of its box left in the window."""

    LEAST_VISIBLE = 0.25

    def __init__(self, preprocessing: Preprocessing, settings: Settings, with_masks: bool) -> None:
        super().__init__(preprocessing, settings)
        self.with_masks = with_masks

    def __call__(self, image: Image.Image, target: Objects) -> tuple[Tensor, dict[str, Tensor]]:
        window = self.window(image)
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
            for mask, index in zip(masks, kept, strict=True):
                mask[:] = window.cut(Image.fromarray(rle.decode((target.masks or [])[index])), Image.Resampling.NEAREST)
            objects["masks"] = padded(torch.from_numpy(masks), pixels.shape[1:], 0)
        return pixels, objects

    def collate(self, samples: list[tuple[Tensor, dict[str, Tensor]]]) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
        return [image for image, _ in samples], [objects for _, objects in samples]
