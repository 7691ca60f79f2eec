"""Views: the fixed square crops of each image that the teacher is run on."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike
from PIL import Image

from normvit.data.batches.sampler import derive_seed
from normvit.data.labels.dataset import Split
from normvit_runtime.preprocessing import Preprocessing

# The least share of an image's area in its first view, and in the others.
_FIRST_AREA, _OTHER_AREA = 0.7, 0.2
_MOST_STRETCH = 4 / 3


@dataclass(frozen=True)
class Views:
    """A data set of `count` square crops of each image, each `side` pixels wide."""

    images: Split
    count: int
    side: int
    # The teacher's outputs, by an image's number and its view's. Without it, `read` gives the whole image and None.
    outputs: Callable[[int, int], ArrayLike] | None = None

    def __len__(self) -> int:
        return len(self.images) * self.count

    def read(self, index: int, min_side: int | None, /) -> tuple[Image.Image, ArrayLike | None]:
        if self.outputs is None:
            return self.images.read(index // self.count, 2 * self.side)[0], None
        return self.view(index), self.outputs(int(self.images.targets[index // self.count]), index % self.count)

    def view(self, index: int) -> Image.Image:
        image, number = self.images.read(index // self.count, 2 * self.side)
        return numbered_view(image, number, index % self.count, self.side)


@dataclass(frozen=True, kw_only=True)
class WholeViews(Views):
    """One view of each image: the square that a classifier sees when it predicts."""

    preprocessing: Preprocessing

    @classmethod
    def of(cls, images: Split, preprocessing: Preprocessing) -> "WholeViews":
        return cls(images, 1, preprocessing.size, preprocessing=preprocessing)

    def view(self, index: int) -> Image.Image:
        return self.preprocessing.resized(self.images.image(index, self.preprocessing.min_side))


def view_side(img_size: int) -> int:
    """Return a view's side, which is larger than the student's input to leave room for random crops."""
    return round(img_size * 4 / 3)


def numbered_view(image: Image.Image, index: int, number: int, side: int) -> Image.Image:
    """Return the teacher's crop `number` of image `index`. It is the same in every run, so runs can share a cache."""
    generator = random.Random(derive_seed("view", index, number))
    return _view(image, generator, _OTHER_AREA if number else _FIRST_AREA, side)


def random_view(image: Image.Image, side: int) -> Image.Image:
    """Return a new random square crop, for a teacher that runs at every step."""
    return _view(image, random.Random(random.random()), _OTHER_AREA, side)


def _view(image: Image.Image, generator: random.Random, least_area: float, side: int) -> Image.Image:
    """Crop a random, nearly square part of at least `least_area` of the image, and resize it to `side`."""
    area = image.width * image.height * generator.uniform(least_area, 1)
    stretch = _MOST_STRETCH ** generator.uniform(-1, 1)
    short = min(image.size)
    width = min(math.sqrt(area * stretch), image.width, short * _MOST_STRETCH)
    height = min(math.sqrt(area / stretch), image.height, short * _MOST_STRETCH)
    left, top = generator.uniform(0, image.width - width), generator.uniform(0, image.height - height)
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box)
