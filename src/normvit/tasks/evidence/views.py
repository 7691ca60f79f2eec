"""The ways of showing an image that are compared. Each returns a square, and draws any chance from `random`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import RandomState
from PIL import Image, ImageEnhance, ImageOps

View = Callable[[Image.Image, int, RandomState], Image.Image]

# The strength of --color-jitter that `recoloured` stands for.
_JITTER = 0.4
_GRAIN = 5


def whole(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Squash the whole image."""
    return image.resize((size, size), Image.Resampling.BICUBIC)


def grainy(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Squash the image and add noise, which hides traces of detail that are too faint to train on."""
    # Lanczos leaves far less aliasing than bicubic.
    pixels = np.asarray(image.resize((size, size), Image.Resampling.LANCZOS)) + random.normal(
        0, _GRAIN, (size, size, 1)
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def grainy_centre(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Take the central square, and add noise."""
    return grainy(ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS), size, random)


def mirrored(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    return whole(image, size, random).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def upside_down(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    return whole(image, size, random).transpose(Image.Transpose.FLIP_TOP_BOTTOM)


def recoloured(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Change the brightness, contrast, saturation and hue."""
    square = whole(image, size, random)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        square = enhancer(square).enhance(random.uniform(1 - _JITTER, 1 + _JITTER))
    (hue, *rest), turn = square.convert("HSV").split(), random.randint(256)
    return Image.merge("HSV", [hue.point(lambda value: (value + turn) % 256), *rest]).convert("RGB")


def cropped(image: Image.Image, size: int, random: RandomState, area: float = 0.5) -> Image.Image:
    """Take a square of this share of the image's area, or the largest that fits, as --resize crop does."""
    side = min(math.sqrt(image.width * image.height * area), *image.size)
    left, top = (random.uniform(0, whole_side - side) for whole_side in image.size)
    return image.resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side))


def tightly_cropped(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Take the smallest crop that training does."""
    return cropped(image, size, random, 0.35)


def trimmed(image: Image.Image, size: int, random: RandomState) -> Image.Image:
    """Cut off the border that training with --resize squash may lose."""
    x, y = (0.08 * side for side in image.size)
    return image.resize((size, size), Image.Resampling.BICUBIC, (x, y, image.width - x, image.height - y))
