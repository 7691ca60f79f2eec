"""Random zooms and crops of a whole scene. Boxes and masks take the image's own window."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from normvit.data.batches.preprocessing import Preprocessing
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


class WindowAugmentation:
    min_side: int | None = None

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
