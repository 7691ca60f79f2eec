"""A segmenter's prediction: the class of each pixel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from normvit_runtime.console import some_of
from normvit_runtime.drawing.masks import with_mask
from normvit_runtime.images.strips import pixel_counts
from normvit_runtime.masks.classes import BACKGROUND_NAMES
from normvit_runtime.masks.colours import bands_of
from normvit_runtime.masks.outlines import Outline, traced
from normvit_runtime.tasks.prediction import Prediction

_PALETTE_SIZE = 256


def _percent(share: float) -> str:
    """Format a share as a percentage, never rounding a small one to 0%."""
    return f"{share:.0%}" if share >= 0.01 else f"{max(share, 1e-6) * 100:.1g}%"


@dataclass(frozen=True)
class PixelClasses(Prediction):
    columns = ("label", "share", "mask")
    has_mask = has_outlines = True

    classes: list[str]
    # The value that each class has in the user's own masks.
    ids: list[int]
    # Class indices at the image's original size.
    indices: np.ndarray
    # If the user's masks are in colour, the 0xRRGGBB of each id.
    colours: tuple[int, ...] = ()

    @cached_property
    def mask(self) -> np.ndarray:
        return np.array(self.ids, np.uint8 if max(self.ids) < 256 else np.uint16)[self.indices]

    @cached_property
    def shares(self) -> dict[str, float]:
        """The share of the image that each class present covers, the largest first."""
        shares = pixel_counts(self.indices, len(self.classes)) / self.indices.size
        ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return {self.classes[index]: float(shares[index]) for index in ranked}

    def as_dict(self) -> dict[str, Any]:
        return {"mask": self.mask, "classes": self.shares}

    def rows(self) -> list[dict[str, Any]]:
        return [{"label": label, "share": share} for label, share in self.shares.items()]

    def summary(self) -> str:
        return some_of([f"{label} {_percent(share)}" for label, share in self.shares.items()], 4)

    def drawn(self, image: Image.Image) -> Image.Image:
        return with_mask(image, self.indices, self.classes)

    def outlines(self) -> list[Outline]:
        """Return a polygon for each region, the largest first, so that a hole is drawn over the region around it."""
        height, width = self.indices.shape
        found = []
        for label in np.flatnonzero(pixel_counts(self.indices, len(self.classes))).tolist():
            for polygon in traced(self.indices == label):
                x1, y1, x2, y2 = box = [*polygon.min(0).tolist(), *polygon.max(0).tolist()]
                is_hole = min(x1, y1) > 0 and x2 < width and y2 < height
                if is_hole or self.classes[label] not in BACKGROUND_NAMES:
                    found.append(((x2 - x1) * (y2 - y1), Outline(label, box, [polygon])))
        return [outline for _, outline in sorted(found, key=lambda pair: -pair[0])]

    def images(self) -> dict[str, Image.Image]:
        palette = bands_of(np.array(self.colours, np.int32)).astype(np.uint8)
        if len(palette) > _PALETTE_SIZE:
            return {"mask": Image.fromarray(palette[self.mask])}
        image = Image.fromarray(self.mask)
        if self.colours:
            image.putpalette(palette.tobytes())
        return {"mask": image}
