"""Draws a segmentation mask, labelled or predicted, over an image."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.tags import Line, Tags
from normvit_runtime.images.strips import mapped, pixel_counts, strips
from normvit_runtime.masks.classes import BACKGROUND_NAMES

# Classes that are left untinted. Unnamed black in a colour mask is called "#000000".
_CLEAR_NAMES = (*BACKGROUND_NAMES, "__background__", "bg", "#000000")
# A first class that has this share of an image is its background, whatever its name.
_BACKGROUND_SHARE = 0.75
# A class with a smaller share of the image gets a light tint, and its name beside it, so that a defect stays visible.
_SMALL_SHARE = 0.05
_OPACITY, _LIGHT_OPACITY = 110, 60


def with_mask(image: Image.Image, indices: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """Return a copy of an image with each class tinted, outlined and named, but for background and ignored pixels."""
    shares = pixel_counts(indices, len(classes)) / indices.size
    is_clear = np.array([name.casefold() in _CLEAR_NAMES for name in classes])
    is_guessed = not is_clear.any() and (classes[0] == "0" or shares[0] >= _BACKGROUND_SHARE)
    is_clear[0] |= is_guessed
    # Each class's row of the palette. Row 0 is transparent; the last entry sends index -1 to it.
    rows = np.append(np.where(is_clear, 0, np.arange(len(classes)) + 1), 0).astype(np.int16)
    opacities = np.where(shares < _SMALL_SHARE, _LIGHT_OPACITY, _OPACITY)
    palette = [(0, 0, 0, 0), *((*overlays.colour(index), opacity) for index, opacity in enumerate(opacities))]
    canvas = _painted(image, mapped(lambda part: rows[np.maximum(part, -1)], indices), np.array(palette, np.uint8))
    shown = [index for index in np.argsort(-shares, kind="stable").tolist() if shares[index] and not is_clear[index]]
    names = {index: overlays.shortened(classes[index], 20) for index in shown}
    guess = [(f"clear: {overlays.shortened(classes[0], 20)}", (255, 255, 255))] if is_guessed else []
    _write_names(canvas, indices, names, shares, guess)
    return canvas


def _painted(image: Image.Image, rows: np.ndarray, palette: np.ndarray) -> Image.Image:
    """Tint and outline each class. A border is drawn on the lower index's side, so that a thin crack stays visible."""
    canvas, width = image.copy(), overlays.line_width(image)
    # Paler than the tints, since dark blue would be lost on a dark part.
    lines = palette + (255 - palette) // np.array([3, 3, 3, 1], np.uint8)
    for strip in strips(rows):
        top = max(strip.start - width, 0)
        grown = dilated(rows[top : strip.stop + width], width)[strip.start - top : strip.stop - top]
        colours, is_edge = palette[grown], grown != rows[strip]
        colours[is_edge] = lines[grown[is_edge]]
        canvas.paste(layer := Image.fromarray(colours), (0, strip.start), layer)
    return canvas


def dilated(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the greatest value within a square of this radius around each pixel."""
    for _ in range(2):
        padded = np.pad(values, ((radius, radius), (0, 0)), "edge")
        values = functools.reduce(np.maximum, (padded[i : i + len(values)] for i in range(2 * radius + 1))).T
    return values


def _write_names(
    canvas: Image.Image, indices: np.ndarray, names: dict[int, str], shares: np.ndarray, notes: list[Line]
) -> None:
    """Write the class names: on a large class's widest row, and beside a small class or in a legend."""
    margin, small = overlays.line_width(canvas), {}
    for index in (index for index in names if shares[index] < _SMALL_SHARE):
        rows, columns = (np.flatnonzero((indices == index).any(axis)) for axis in (1, 0))
        small[index] = [columns[0] - margin, rows[0] - margin, columns[-1] + 1 + margin, rows[-1] + 1 + margin]
    tags, legend = Tags(canvas, np.array(list(small.values()), float).reshape(-1, 4)), list(notes)
    for index, name in names.items():
        fill = overlays.colour(index)
        if index not in small:
            row = int((indices == index).sum(1).argmax())
            runs = np.flatnonzero(np.diff(indices[row] == index, prepend=False, append=False)).reshape(-1, 2)
            middle = runs[np.diff(runs).argmax()].mean()
            tags.put((middle - overlays.tag_size(canvas, name)[0] / 2, row), name, fill)
        elif _is_scattered(small[index], canvas) or not tags.beside(small[index], name, fill):
            legend.append((name, fill))
    tags.legend(legend)


def _is_scattered(box: Sequence[float], canvas: Image.Image) -> bool:
    """Return whether a small class is spread so widely that a tag beside its box would point at nothing."""
    return (box[2] - box[0]) * (box[3] - box[1]) > _SMALL_SHARE * canvas.width * canvas.height
