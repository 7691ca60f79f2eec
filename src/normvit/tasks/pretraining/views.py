"""The square crops of an image that a teacher describes."""

import math
import random

from PIL import Image

from normvit.data.batches.sampler import derive_seed

# The least share of an image's area in its first view, and in the others.
_FIRST_AREA, _OTHER_AREA = 0.7, 0.2
_MOST_STRETCH = 4 / 3


def numbered_view(image: Image.Image, index: int, number: int, side: int) -> Image.Image:
    """The same for every seed and model, so that runs can share one teacher's outputs."""
    generator = random.Random(derive_seed("view", index, number))
    return _view(image, generator, _OTHER_AREA if number else _FIRST_AREA, side)


def random_view(image: Image.Image, side: int) -> Image.Image:
    return _view(image, random.Random(random.random()), _OTHER_AREA, side)


def _view(image: Image.Image, generator: random.Random, least_area: float, side: int) -> Image.Image:
    area = image.width * image.height * generator.uniform(least_area, 1)
    stretch = _MOST_STRETCH ** generator.uniform(-1, 1)
    short = min(image.size)
    width = min(math.sqrt(area * stretch), image.width, short * _MOST_STRETCH)
    height = min(math.sqrt(area / stretch), image.height, short * _MOST_STRETCH)
    left, top = generator.uniform(0, image.width - width), generator.uniform(0, image.height - height)
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box)
