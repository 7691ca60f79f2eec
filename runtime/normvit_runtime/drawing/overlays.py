"""Colours, line widths and text tags for drawing on images, and contact sheets."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GOLDEN_RATIO = 0.618034
_LONGEST_LABEL = 40


def colour(index: int) -> tuple[int, int, int]:
    """Return a class's colour. Consecutive classes get distant hues."""
    red, green, blue = colorsys.hsv_to_rgb(
        index * _GOLDEN_RATIO % 1, 0.85 - 0.3 * (index // 5 % 2), 0.95 - 0.2 * (index % 2)
    )
    return round(255 * red), round(255 * green), round(255 * blue)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(__file__).with_name("DejaVuSans.ttf"), size)


def shortened(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Return text as one line of at most `longest` characters."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def line_width(image: Image.Image) -> int:
    """Return a line width that is still visible when the image is shrunk to fit a page."""
    return 1 + max(image.size) // 600


def _tag_font(canvas: Image.Image) -> ImageFont.FreeTypeFont:
    return font(max(10, min(canvas.size) // 36))


def tag_size(canvas: Image.Image, text: str) -> tuple[float, float]:
    face = _tag_font(canvas)
    return face.getlength(text) + 4, face.size + 3


def tag(canvas: Image.Image, at: tuple[float, float], text: str, fill: tuple[int, int, int]) -> float:
    """Draw text on a coloured rectangle, kept inside the image, and return the y just below it."""
    draw, (width, height) = ImageDraw.Draw(canvas), tag_size(canvas, text)
    x, y = max(0, min(at[0], canvas.width - width)), max(0, min(at[1], canvas.height - height))
    draw.rectangle((x, y, x + width, y + height), fill)
    draw.text((x + 2, y), text, "black" if np.dot(fill, (0.3, 0.6, 0.1)) > 110 else "white", _tag_font(canvas))
    return y + height + 1


def with_long_side(image: Image.Image, side: int) -> Image.Image:
    """Shrink or enlarge an image so that its long side is `side`."""
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    return image.resize((width, height))


def sheet(cells: Sequence[tuple[Image.Image, str]], side: int, columns: int) -> Image.Image:
    """Lay captioned images out in a grid, each with a long side of `side`."""
    step_x, step_y, face = side + 8, max(min(side, side * i.height // i.width) for i, _ in cells) + 26, font(12)
    page = Image.new("RGB", (min(columns, len(cells)) * step_x, -(-len(cells) // columns) * step_y), "white")
    for index, (image, caption) in enumerate(cells):
        x, y = index % columns * step_x + 4, index // columns * step_y + 4
        page.paste(with_long_side(image, side), (x, y + 16))
        ImageDraw.Draw(page).text((x, y), shortened(caption, side // 7), "black", face)
    return page
