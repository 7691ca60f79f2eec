"""Encodes and decodes COCO's run-length masks (RLE) without making an array of the whole image."""

from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

# Left, top, right, bottom.
Bounds = tuple[int, int, int, int]


class Patch(NamedTuple):
    """A rectangle cut out of a mask, with its position. The rest of the mask is empty."""

    pixels: np.ndarray
    left: int
    top: int

    @classmethod
    def of(cls, mask: Any) -> "Patch":
        """Decode the bounding box of an RLE mask."""
        # pycocotools gives an empty mask that has a run of no pixels a box of four billion.
        left, top, width, height = map(int, rle.toBbox(mask)) if rle.area(mask) else (0, 0, 0, 0)
        return cls(decoded(mask, (left, top, left + width, top + height)), left, top)

    @property
    def place(self) -> tuple[slice, slice]:
        """The slices of the image's rows and columns that the patch covers."""
        return slice(self.top, self.top + self.pixels.shape[0]), slice(self.left, self.left + self.pixels.shape[1])

    def moved(self, right: int, down: int) -> "Patch":
        return Patch(self.pixels, self.left + right, self.top + down)

    def encoded(self, size: tuple[int, int]) -> dict[str, Any]:
        """Return the RLE of a whole image, of this width and height, that holds this patch."""
        width, height = size
        columns, rows = np.nonzero(np.diff(self.pixels.T.astype(np.int8), prepend=np.int8(0), append=np.int8(0)))
        # A run that goes on into the next column would end and begin at the same place.
        changes, times = np.unique((columns + self.left) * height + rows + self.top, return_counts=True)
        runs = np.diff(changes[(times == 1) & (changes < width * height)], prepend=0, append=width * height)
        packed: Any = rle.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)
        return {"size": [height, width], "counts": packed["counts"].decode()}


def decoded(mask: Any, bounds: Bounds) -> np.ndarray:
    """Decode the part of an RLE mask within `bounds`, as 0 and 1."""
    left, top, right, bottom = bounds
    width, height = right - left, bottom - top
    text = mask["counts"] if isinstance(mask["counts"], str) else mask["counts"].decode()
    columns, rows = np.divmod(np.cumsum(runs_in(text), dtype=np.int64), mask["size"][0])
    # How many of the wanted pixels come before the end of each run.
    ends = (columns - left).clip(0, width) * height
    ends += ((left <= columns) & (columns < right)) * (rows - top).clip(0, height)
    values = (np.arange(len(ends)) % 2).astype(np.uint8)
    return np.repeat(values, np.diff(ends, prepend=0)).reshape(width, height).T


def runs_in(text: str) -> list[int]:
    """Parse COCO's compressed `counts` text into run lengths."""
    # Each character holds five bits, and a run is stored as its difference from the one two before.
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        if not 0 <= code < 64 or shift > 25:
            raise ValueError("the mask's counts are not COCO's run-length text")
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            runs.append(value - (code & 16 and 1 << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift:
        raise ValueError("the mask's counts are cut short")
    return runs
