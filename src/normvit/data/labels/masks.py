"""Images with a mask each, which gives every pixel a class."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.data.labels.mask_files import WrongMask, distances, read_mask
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.reader import TURNS, opened, orientation, upright_rgb
from normvit_runtime.images.strips import mapped
from normvit_runtime.read_options import MASK_VALUES, MaskMeaning

IGNORED, UNKNOWN = -1, -2


def positions(codes: np.ndarray, meaning: MaskMeaning) -> np.ndarray:
    """Return the class index of each mask value or colour in `codes`, or IGNORED, or UNKNOWN."""
    if meaning.channel != "colour":
        return _lookup(meaning)[codes]
    colours, inverse = np.unique(codes, return_inverse=True)
    return _positions(colours, meaning)[inverse.reshape(codes.shape)]


@functools.lru_cache(8)
def _lookup(meaning: MaskMeaning) -> np.ndarray:
    """Return a lookup table from every possible mask value to its class index, IGNORED or UNKNOWN."""
    return _positions(np.arange(MASK_VALUES), meaning)


def _positions(codes: np.ndarray, meaning: MaskMeaning) -> np.ndarray:
    known = {value: position for position, value in enumerate(meaning.values)} | dict.fromkeys(meaning.ignored, IGNORED)
    if not meaning.nearest:
        return np.array([known.get(code, UNKNOWN) for code in codes.tolist()], np.int16)
    nearest = distances(codes, list(known), meaning.channel == "colour").argmin(1)
    return np.array(list(known.values()), np.int16)[nearest]


def describe_code(code: int, meaning: MaskMeaning) -> str:
    return f"colour #{code:06x}" if meaning.channel == "colour" else f"value {code}"


@dataclass(frozen=True)
class MaskSplit(Split):
    """A split of images with masks. `targets` are the masks' names; `read` gives each pixel's class, or IGNORED."""

    kind: ClassVar[str] = "a class for each pixel"

    meaning: MaskMeaning
    # The class of each of the meaning's values, or UNKNOWN.
    table: np.ndarray
    # Pixel counts, with a row for each image and a column for each value. Zero where the mask was not surveyed.
    pixels: np.ndarray
    # The other masks of the photos that have several, which are merged with the first.
    further_masks: Mapping[str, list[str]]

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, np.ndarray]:
        with opened(self.source.image(self.files[index]), self.decoding) as file:
            turn, image = orientation(file), upright_rgb(file, self.decoding)
        mask, *further = map(self.source.image, self.sources(index)[1:])
        try:
            codes = read_mask(mask, *further).view(self.meaning.channel)
        except WrongMask as error:
            raise UnreadableImage(f"{mask.name}: {error}") from error
        if codes.shape[::-1] != image.size and turn > 4:
            codes = np.asarray(Image.fromarray(codes.astype(np.int32)).transpose(TURNS[turn]))
        if codes.shape[::-1] != image.size:
            raise UnreadableImage(f"{mask.name}: the mask is not the size of its image, {image.width} x {image.height}")
        # UNKNOWN and IGNORED are negative, so they index these last two entries and stay as they are.
        table = np.append(self.table, (UNKNOWN, IGNORED)).astype(np.int16)
        classes = mapped(lambda part: table[positions(part, self.meaning)], codes)
        if (classes == UNKNOWN).any():
            unknown = describe_code(codes[classes == UNKNOWN][0], self.meaning)
            raise UnreadableImage(f"{mask.name}: the {unknown} is neither a class nor ignored")
        return image, classes

    def sources(self, index: int) -> list[str]:
        return [self.files[index], self.targets[index], *self.further_masks.get(self.files[index], ())]

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        return self.targets[index]

    def strata(self) -> np.ndarray:
        return np.zeros(len(self), int)

    def counts(self, classes: int) -> np.ndarray:
        labelled = self.table >= 0
        return np.bincount(self.table[labelled], self.pixels.sum(0, np.int64)[labelled], classes).astype(np.int64)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        moved = np.where(new_index < 0, UNKNOWN, new_index)[self.table.clip(0)]
        return dataclasses.replace(self, table=np.where(self.table >= 0, moved, self.table))

    def subset(self, indices: np.ndarray) -> Split:
        return dataclasses.replace(super().subset(indices), pixels=self.pixels[indices])  # type: ignore[call-arg]
