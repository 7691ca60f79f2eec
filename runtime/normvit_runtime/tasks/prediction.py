"""The interface of each task's prediction for one image."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from PIL import Image

from normvit_runtime.masks.outlines import Outline

# Objects that score less are not shown unless asked for.
MIN_SCORE = 0.25


class Prediction(ABC):
    """A model's answer for one image, which can be printed, tabulated, drawn and written as labels."""

    # The columns that `predict --csv` writes, between `path` and `error`.
    columns: ClassVar[tuple[str, ...]]
    # Whether `images` gives a mask, which the command line then always writes to a folder.
    has_mask: ClassVar[bool] = False
    has_coco_results: ClassVar[bool] = False
    has_outlines: ClassVar[bool] = False
    # Whether `above` does anything.
    has_min_score: ClassVar[bool] = False

    @abstractmethod
    def as_dict(self) -> dict[str, Any]:
        """Return the prediction as the dict that `predict` gives. A mask has the same key here as in `images`."""

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """Return its CSV rows, as dicts by column."""

    @abstractmethod
    def summary(self) -> str:
        """Return one line of text for a terminal."""

    @abstractmethod
    def drawn(self, image: Image.Image) -> Image.Image:
        """Return a copy of the image with the prediction drawn on it."""

    def images(self) -> dict[str, Image.Image]:
        """Return the images to write as PNG files, such as a mask, by name."""
        return {}

    def above(self, min_score: float | None) -> Self:
        """Return the prediction without objects or labels that score below `min_score` (None: the model's default)."""
        return self

    def warning(self) -> str | None:
        """Return a message if the prediction may be incomplete."""
        return None

    def coco_results(self) -> list[dict[str, Any]]:
        """Return its entries for a COCO result file, without their image id."""
        return []

    def outlines(self) -> list[Outline]:
        """Return its boxes and polygons for a labelling tool, in drawing order."""
        return []
