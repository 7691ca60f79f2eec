"""Random zooms, crops and flips that apply alike to an image, its boxes and its masks."""

import math
import random
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from normvit.data.batches.color import jitter
from normvit.recipes.settings import Settings
from normvit_runtime.preprocessing import Preprocessing

_SHARE_OF_TILES_ON_OBJECTS = 0.5


class Window(NamedTuple):
    """A crop of an image: its box there, the size it is resized to, the size it is padded to, and its flips."""

    box: tuple[float, float, float, float]
    size: tuple[int, int]
    canvas: tuple[int, int]
    # Applied in this order: left to right, top to bottom, and a swap of the axes.
    mirrored: bool
    flipped: bool = False
    transposed: bool = False

    @property
    def upright_size(self) -> tuple[int, int]:
        """The crop's size before its axes are swapped."""
        return self.size[::-1] if self.transposed else self.size

    def turned(self, quarters: int) -> "Window":
        """Return the window rotated by this many quarter turns."""
        mirrored, flipped = self.mirrored != (quarters in (1, 2)), self.flipped != (quarters in (2, 3))
        if quarters % 2:
            return Window(self.box, self.size[::-1], self.canvas[::-1], mirrored, flipped, True)
        return Window(self.box, self.size, self.canvas, mirrored, flipped)

    def covered(self) -> tuple["Window", tuple[int, int, int, int]]:
        """Return the window relative to the whole pixels that it touches, and those pixels' box in the image."""
        left, top, right, bottom = self.box
        x, y = int(left), int(top)
        moved = self._replace(box=(left - x, top - y, right - x, bottom - y))
        return moved, (x, y, math.ceil(right), math.ceil(bottom))

    def cut(self, image: Image.Image, resample: Image.Resampling) -> np.ndarray:
        """Crop, resize and flip an image."""
        return np.array(self.oriented(image.resize(self.upright_size, resample, self.box)))

    def oriented(self, image: Image.Image) -> Image.Image:
        """Flip a resized crop. NumPy is several times as slow at that, over runs of three bytes."""
        ways = Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.TRANSPOSE
        for way in compress(ways, (self.mirrored, self.flipped, self.transposed)):
            image = image.transpose(way)
        return image

    def move(self, boxes: np.ndarray) -> np.ndarray:
        """Map boxes from the image's coordinates to the crop's."""
        (left, top, right, bottom), (width, height) = self.box, self.upright_size
        scale = (width / (right - left), height / (bottom - top))
        moved = (boxes - (left, top, left, top)) * (*scale, *scale)
        if self.mirrored:
            moved[:, [0, 2]] = width - moved[:, [2, 0]]
        if self.flipped:
            moved[:, [1, 3]] = height - moved[:, [3, 1]]
        return moved[:, [1, 0, 3, 2]] if self.transposed else moved


class WindowAugmentation:
    """The base of the augmentations for detection and segmentation."""

    min_side: int | None = None

    def __init__(self, preprocessing: Preprocessing, settings: Settings) -> None:
        self.preprocessing, self.settings = preprocessing, settings
        self.jitter = jitter(settings)

    def point_of_interest(self, target: Any) -> tuple[float, float] | None:
        """Return a random labelled point for a tile to contain, since few random tiles hit a small object."""
        return None

    def window(self, image: Image.Image, target: Any) -> Window:
        """Draw a random window of an image, or of one tile of it."""
        settings, tile = self.settings, self.preprocessing.tile or max(image.size)
        view, point = (min(image.width, tile), min(image.height, tile)), None
        if view != image.size:
            point = self.point_of_interest(target) if random.random() < _SHARE_OF_TILES_ON_OBJECTS else None
            point = point or (random.uniform(0, image.width), random.uniform(0, image.height))
        fitted, crop = self.preprocessing.fitted(view), settings.crop_size
        zoom = math.exp(random.uniform(-1, 1) * math.log(settings.scale_jitter))
        canvas = (crop, crop) if crop else fitted
        spans = []
        for axis, original in enumerate(image.size):
            zoomed = max(1, round(fitted[axis] * original / view[axis] * zoom))
            kept = min(zoomed, canvas[axis])
            if point is None:
                start = random.randint(0, zoomed - kept)
            else:
                # The point falls anywhere in the tile, so that the image's edges are seen as often as its middle.
                start = min(max(round(point[axis] * zoomed / original - random.random() * kept), 0), zoomed - kept)
            spans.append((start * original / zoomed, (start + kept) * original / zoomed, kept))
        (left, right, width), (top, bottom, height) = spans
        mirrored, flipped = random.random() < settings.hflip, random.random() < settings.vflip
        window = Window((left, top, right, bottom), (width, height), canvas, mirrored, flipped)
        return window.turned(random.randrange(4)) if settings.quarter_turns else window

    def pixels(self, image: Image.Image, window: Window) -> Tensor:
        """Return the window's pixels: colour-jittered, normalized and padded."""
        resized = image.resize(window.upright_size, Image.Resampling.BILINEAR, window.box)
        cut = np.asarray(self.jitter(window.oriented(resized)))
        # Padded as a batch, which keeps its channels-last memory.
        return padded(torch.from_numpy(self.preprocessing.normalize(cut[None])), window.canvas[::-1], 0)[0]


def padded(x: Tensor, shape: Any, value: int) -> Tensor:
    """Pad a tensor at the bottom and the right to `shape`, which is (height, width)."""
    return F.pad(x, (0, shape[1] - x.shape[-1], 0, shape[0] - x.shape[-2]), value=value)


def padded_to_stride(images: Tensor) -> Tensor:
    """Pad a batch with zeros to multiples of 32 px, so that each feature map lines up with the next."""
    return padded(images, [_up_to_stride(side) for side in images.shape[2:]], 0)


def padded_batch(images: list[Tensor]) -> Tensor:
    """Stack images of any sizes in channels-last memory, padded as by `padded_to_stride`."""
    height, width = (_up_to_stride(max(image.shape[axis] for image in images)) for axis in (1, 2))
    batch = images[0].new_zeros(len(images), height, width, len(images[0])).permute(0, 3, 1, 2)
    for slot, image in zip(batch, images, strict=True):
        slot[:, : image.shape[1], : image.shape[2]] = image
    return batch


def _up_to_stride(side: int) -> int:
    return side + -side % 32
