"""Images with a mask each, whose pixel values are classes."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from normvit.data.dataset import Split
from normvit.data.images import TURNS, ImageFileLike, opened, orientation, upright_rgb
from normvit.errors import UnreadableImage

IGNORED, UNKNOWN = -1, -2
VALUES = 1 << 16


class WrongMask(ValueError):
    """A sound image file that cannot be a mask."""


def read_mask(path: ImageFileLike) -> np.ndarray:
    """The stored values, unchanged: a palette's indices, not its colours."""
    with opened(path) as mask:
        if mask.format == "JPEG":
            raise WrongMask("JPEG blurs a mask's values; save masks as PNG")
        turn = TURNS.get(orientation(mask))
        plain = mask.convert("L") if mask.mode == "1" else mask
        values = np.asarray(plain if turn is None else plain.transpose(turn))
        if values.ndim == 3:
            if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
                raise WrongMask("the mask is in colour; save one channel, or a palette, of class numbers")
            values = values[..., 0]
        if values.min() < 0 or values.max() >= VALUES or (values.dtype.kind == "f" and (values % 1).any()):
            raise WrongMask(f"a mask's values must be whole numbers from 0 to {VALUES - 1}")
        return values if values.dtype == np.uint8 else values.astype(np.uint16)


@dataclass(frozen=True)
class MaskSplit(Split):
    """`targets` are the masks' paths. `table` turns a stored value into a class, IGNORED or UNKNOWN."""

    kind: ClassVar[str] = "a class for each pixel"

    table: np.ndarray
    # Pixels of each stored value, in the masks that were surveyed.
    pixels: np.ndarray

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, np.ndarray]:
        with opened(self.source.image(self.files[index])) as file:
            turn, image = orientation(file), upright_rgb(file)
        mask = self.source.image(self.targets[index])
        path, values = mask.name, read_mask(mask)
        if values.shape[::-1] != image.size and turn > 4:
            values = np.asarray(Image.fromarray(values).transpose(TURNS[turn]))
        if values.shape[::-1] != image.size:
            raise UnreadableImage(f"{path}: the mask is not the size of its image, {image.width} x {image.height}")
        classes = self.table[values]
        if (classes == UNKNOWN).any():
            raise UnreadableImage(
                f"{path}: the value {values[classes == UNKNOWN][0]} is no class's, and is not ignored"
            )
        return image, classes

    def sources(self, index: int) -> list[str]:
        return [self.files[index], self.targets[index]]

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        return self.targets[index]

    def strata(self) -> np.ndarray:
        return np.zeros(len(self), int)

    def counts(self, classes: int) -> np.ndarray:
        labelled = self.table >= 0
        return np.bincount(self.table[labelled], self.pixels[labelled], classes).astype(np.int64)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        moved = np.where(new_index < 0, UNKNOWN, new_index)[self.table.clip(0)]
        return dataclasses.replace(self, table=np.where(self.table >= 0, moved, self.table).astype(np.int16))
