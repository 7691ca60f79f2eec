"""What a model says of one image, in each form that a user may ask for."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from PIL import Image

from normvit_runtime.masks.outlines import Outline

# Objects that score less are not shown unless asked for.
MIN_SCORE = 0.25


class Prediction(ABC):
    # Of the table that `predict --csv` writes, between `path` and `error`.
    columns: ClassVar[tuple[str, ...]]
    # Whether it is of little use until `images` are written, so that the command always gives it a folder.
    needs_folder: ClassVar[bool] = False
    has_coco_results: ClassVar[bool] = False
    has_outlines: ClassVar[bool] = False
    # Whether `above` does anything.
    has_min_score: ClassVar[bool] = False

    @abstractmethod
    def as_dict(self) -> dict[str, Any]:
        """As `predict` returns it. An array in it has the key of one of `images`."""

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """The table's rows for this image, by column."""

    @abstractmethod
    def summary(self) -> str:
        """One line for a terminal."""

    @abstractmethod
    def drawn(self, image: Image.Image) -> Image.Image:
        """A copy of the image with this over it."""

    def images(self) -> dict[str, Image.Image]:
        """The parts that are written as PNG files, by name."""
        return {}

    def above(self, min_score: float | None) -> Self:
        """Without whatever parts of it score below `min_score`. None asks for the usual."""
        return self

    def warning(self) -> str | None:
        """Why it may be incomplete."""
        return None

    def coco_results(self) -> list[dict[str, Any]]:
        """Entries of a COCO result file, less their image id."""
        return []

    def outlines(self) -> list[Outline]:
        """Its shapes for a labelling tool. A later one covers an earlier one."""
        return []
