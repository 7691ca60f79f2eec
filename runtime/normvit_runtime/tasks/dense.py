"""The preprocessing that detection and segmentation share: images keep their shape, and large ones are tiled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from normvit_runtime import tiles
from normvit_runtime.card import Card
from normvit_runtime.images.reader import JpegSide, full_box, full_size
from normvit_runtime.overrides import LARGEST_SIZE, Overrides
from normvit_runtime.tasks.pipeline import Pipeline


class Resized(NamedTuple):
    """An image or a tile at the model's size, with the width and height that it had before."""

    pixels: np.ndarray
    original: tuple[int, int]


# An image that is larger than a tile stays as it is, and its tiles are resized one at a time.
Input = Resized | Image.Image


class DensePipeline(Pipeline):
    """The base of the detection and segmentation pipelines.

    Each image runs alone, since the padding of a batch would change its instance statistics and attention sums.
    """

    overridable = Pipeline.overridable | {"tile"}

    @property
    def min_side(self) -> JpegSide | None:
        own = self.card.preprocessing
        return JpegSide(own.min_side) if self.card.reduces_jpegs and not own.tile else None

    @property
    def batch_size(self) -> int:
        return 1 if self.card.preprocessing.tile else 4

    def _overridden_card(self, overrides: Overrides) -> Card:
        """Return the model's card with the user's sizes and object limit. --tile alone keeps a tiled model's zoom."""
        own = self.card.preprocessing
        tile = None if overrides.tile == "none" else overrides.tile or own.tile
        size = overrides.img_size or own.size
        changes: dict[str, float | None] = {"tile": tile}
        if not tile and overrides.img_size:
            changes["max_zoom"] = None
        elif not tile and own.max_zoom:
            size = LARGEST_SIZE
        elif tile and own.max_zoom:
            size = overrides.img_size or max(1, round(own.max_zoom * tile))
            changes["max_zoom"] = size / tile
        changes |= {"size": size, "short_side": own.short_side and max(1, round(own.short_side * size / own.size))}
        limit = overrides.max_objects or self.card.max_objects
        return self.card.model_copy(update={"preprocessing": own.model_copy(update=changes), "max_objects": limit})

    def prepare(self, image: Image.Image) -> Input:
        tile = self.card.preprocessing.tile
        return image if tile and max(image.size) > tile else self.resized(image)

    def prepare_array(self, pixels: np.ndarray) -> Resized | None:
        own, size = self.card.preprocessing, (pixels.shape[1], pixels.shape[0])
        is_ready = own.fitted(size) == size and not (own.tile and max(size) > own.tile)
        return Resized(pixels, size) if is_ready else None

    def resized(self, image: Image.Image) -> Resized:
        """Resize an image or a tile to the model's size, keeping its shape."""
        original = full_size(image)
        size = self.card.preprocessing.fitted(original)
        return Resized(np.asarray(image.resize(size, Image.Resampling.BILINEAR, full_box(image))), original)

    def tile_boxes(self, image: Image.Image) -> list[tiles.Box]:
        """Return where each of an image's tiles lies."""
        return tiles.grid(image.size, self.card.preprocessing.tile or max(image.size))

    def pieces(self, image: Input) -> Iterator[Resized]:
        """Yield what the model is run on: the whole image, or each of its tiles."""
        if isinstance(image, Resized):
            return iter([image])
        return (self.resized(image.crop(box)) for box in self.tile_boxes(image))

    def as_batch(self, prepared: Input) -> np.ndarray:
        """Return a normalized batch of one. A tiled image gives its middle tile."""
        if not isinstance(prepared, Resized):
            boxes = self.tile_boxes(prepared)
            prepared = self.resized(prepared.crop(boxes[len(boxes) // 2]))
        return super().as_batch(prepared.pixels)

    def describe_resizing(self) -> str:
        own = self.card.preprocessing
        limit = f", or the short side to {own.short_side} px if that is smaller" if own.short_side else ""
        if own.tile:
            return f"Cut the image into overlapping tiles of {own.tile} px, and resize each to {own.size} px{limit}"
        return f"Resize the long side to {own.size} px{limit}"
