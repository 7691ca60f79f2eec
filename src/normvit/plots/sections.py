"""The data classes that a report is made of. The report's template lays them out, and escapes every text."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from PIL import Image

from normvit.plots.style import png
from normvit_runtime.drawing.files import encoded
from normvit_runtime.drawing.overlays import with_long_side


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix. Each cell is its text and its share of the row."""

    classes: Sequence[str]
    cells: Sequence[Sequence[tuple[str, float]]]


@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str
    description: str

    @classmethod
    def of_figure(cls, figure: Figure, description: str, dpi: int = 110) -> "Picture":
        return cls(png(figure, dpi), "image/png", description)


@dataclass(frozen=True)
class Example:
    """An image of the data, with a caption."""

    picture: Picture
    title: str
    note: str
    file: str

    @classmethod
    def of(cls, image: Image.Image, side: int, file: str, title: str, note: str = "") -> "Example":
        return cls(Picture(encoded(with_long_side(image, side), "JPEG"), "image/jpeg", file), title, note, file)


@dataclass(frozen=True)
class Gallery:
    examples: Sequence[Example]
    width: int


@dataclass(frozen=True)
class Section:
    """A titled part of a report. A string among `parts` is a paragraph."""

    title: str
    parts: Sequence[str | Table | Matrix | Picture | Gallery]
