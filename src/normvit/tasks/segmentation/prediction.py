"""The class of each pixel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from normvit.console import some_of
from normvit.plots import overlays
from normvit.tasks.prediction import Prediction


@dataclass(frozen=True)
class PixelClasses(Prediction):
    columns = ("label", "share", "mask")
    needs_folder = True

    classes: list[str]
    # The value that each class has in the user's own masks.
    ids: list[int]
    # Class indices at the image's original size.
    indices: np.ndarray

    @cached_property
    def mask(self) -> np.ndarray:
        return np.array(self.ids, np.uint8 if max(self.ids) < 256 else np.uint16)[self.indices]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Of the image, for each class that is in it, the largest first."""
        shares = np.bincount(self.indices.ravel()) / self.indices.size
        ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return {self.classes[index]: float(shares[index]) for index in ranked}

    def as_dict(self) -> dict[str, Any]:
        return {"mask": self.mask, "classes": self.shares}

    def rows(self) -> list[dict[str, Any]]:
        return [{"label": label, "share": share} for label, share in self.shares.items()]

    def summary(self) -> str:
        return some_of([f"{label} {share:.0%}" for label, share in self.shares.items()], 4)

    def drawn(self, image: Image.Image) -> Image.Image:
        return overlays.with_mask(image, self.indices, self.classes)

    def images(self) -> dict[str, Image.Image]:
        return {"mask": Image.fromarray(self.mask)}
