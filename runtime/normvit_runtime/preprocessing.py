"""Resizes and normalizes an image into a model's input."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

# No image is decoded at a shorter side than this, as that would save little time.
SMALLEST_REDUCTION = 256


class Preprocessing(BaseModel):
    """A model's input size, resizing method and normalization."""

    size: int = Field(ge=1, le=4096)
    short_side: int | None = Field(default=None, ge=1, le=4096)
    crop_pct: float = Field(default=1.0, gt=0, le=1)
    # Detectors and segmenters "fit": they keep an image's shape, and neither crop nor pad it.
    resize: Literal["crop", "squash", "pad", "fit"] = "crop"
    # For boxes and masks: a larger image is cut into tiles of this side, in its own pixels.
    tile: int | None = Field(default=None, ge=1)
    # The largest factor by which an image is resized. It keeps objects at the scale of the training tiles.
    max_zoom: float | None = Field(default=None, gt=0)
    interpolation: str = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def min_side(self) -> int:
        """The short side to which an image may be shrunk while decoding, with little effect on predictions."""
        return max(SMALLEST_REDUCTION, int(2 * self.size / self.crop_pct))

    def fitted(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """Return an image's size after scaling to the limits `size`, `short_side` and `max_zoom`, in proportion."""
        scale = min(self.size / max(image_size), (self.short_side or self.size) / min(image_size))
        scale = min(scale, self.max_zoom or scale)
        return max(1, round(image_size[0] * scale)), max(1, round(image_size[1] * scale))

    def crop_box(self, image_size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return the box of an image that a classifier sees. With padding, it reaches past the edges."""
        width, height = image_size
        if self.resize == "squash":
            return 0, 0, width, height
        if self.resize == "pad":
            side = max(image_size)
            return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
        return self._centre_box(image_size)

    def _centre_box(self, image_size: tuple[int, int]) -> tuple[float, float, float, float]:
        short = int(self.size / self.crop_pct)
        box = []
        for side in image_size:
            resized = int(short * side / min(image_size))
            start = round((resized - self.size) / 2)
            box.append((start * side / resized, (start + self.size) * side / resized))
        (left, right), (top, bottom) = box
        return left, top, right, bottom

    def centre_crop(self, image: Image.Image) -> Image.Image:
        """Do timm's resize and centre crop in one step, so that a very long image is never enlarged whole."""
        return image.resize(
            (self.size, self.size), Image.Resampling[self.interpolation.upper()], self._centre_box(image.size)
        )

    def resized(self, image: Image.Image) -> Image.Image:
        """Crop, squash or pad an image to a classifier's square input."""
        if self.resize == "crop":
            return self.centre_crop(image)
        size = self.fitted(image.size) if self.resize == "pad" else (self.size, self.size)
        red, green, blue = (round(255 * value) for value in self.mean)
        square = Image.new("RGB", (self.size, self.size), (red, green, blue))
        corner = (self.size - size[0]) // 2, (self.size - size[1]) // 2
        square.paste(image.resize(size, Image.Resampling[self.interpolation.upper()]), corner)
        return square

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """Turn bytes in (..., H, W, 3) into normalized float32 in (..., 3, H, W), still channels-last in memory."""
        # Repeated along a whole row of pixels, since NumPy is several times as slow over runs of three values.
        mean, std = (np.tile(np.array(rgb, np.float32) * 255, (pixels.shape[-2], 1)) for rgb in (self.mean, self.std))
        values = pixels.astype(np.float32, order="C")
        values -= mean
        values /= std
        return np.moveaxis(values, -1, -3)

    def stack(self, images: Sequence[Any]) -> np.ndarray:
        """Return images of one size as a normalized batch."""
        return self.normalize(np.stack(images))
