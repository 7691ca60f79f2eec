"""Shears, shifts and rotates an image as Pillow does, on a kernel that is several times as fast."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from normvit.ops import cpu


class Warpable:
    """Stands in for an image in timm's geometric operations. Colours are within one level of Pillow's."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.size = image, image.size

    def transform(
        self, size: tuple[int, int], method: Any, matrix: Sequence[float], resample: Any, fillcolor: Any
    ) -> Image.Image:
        is_supported = (self.image.mode, method, resample) == ("RGB", Image.Transform.AFFINE, Image.Resampling.BICUBIC)
        if cpu.kernels is None or not is_supported:
            return self.image.transform(size, method, matrix, resample, fillcolor=fillcolor)
        pixels = np.frombuffer(self.image.tobytes("raw", "RGBX"), np.uint8).reshape(*self.size[::-1], 4)
        warped = np.frombuffer(bytearray([*fillcolor, 0]) * (size[0] * size[1]), np.uint8).reshape(*size[::-1], 4)
        cpu.kernels.warp(pixels, tuple(map(float, matrix)), warped)
        return Image.frombytes("RGB", size, warped.data, "raw", "RGBX")

    def rotate(self, degrees: float, resample: Any, fillcolor: Any) -> Image.Image:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = self.size[0] / 2, self.size[1] / 2
        matrix = (cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)
        return self.transform(self.size, Image.Transform.AFFINE, matrix, resample, fillcolor)
