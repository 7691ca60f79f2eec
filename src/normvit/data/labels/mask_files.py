"""Decodes mask files."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from normvit_runtime.images.reader import TURNS, ImageFileLike, opened, orientation
from normvit_runtime.images.strips import mapped, strips
from normvit_runtime.masks.colours import bands_of
from normvit_runtime.read_options import MASK_VALUES, Channel

GREY = 0x010101
# JPEG tints a grey image by up to this much.
_JPEG_TINT = 24


class WrongMask(ValueError):
    """Raised for an image file that decodes, but cannot be used as a mask."""


class Mask(NamedTuple):
    """A decoded, upright mask. `codes` are its stored values, or colours as 0xRRGGBB where it is `coloured`."""

    codes: np.ndarray
    coloured: bool
    # The colour of each index, if the file has a palette.
    palette: np.ndarray | None
    # None if every pixel is opaque.
    alpha: np.ndarray | None
    # Whether the file is a JPEG, and its EXIF orientation.
    lossy: bool
    turn: int

    def view(self, channel: Channel) -> np.ndarray:
        """Return the mask as stored values, grey levels, colours or alpha. Transparent pixels count as black."""
        if channel == "alpha" and self.alpha is not None:
            return self.alpha
        if channel == "value" and self.coloured:
            raise WrongMask("the mask is in colour, and the others hold class numbers")
        codes = mapped(lambda part: in_channel(part, self.coloured, self.palette, channel), self.codes)
        return codes if self.alpha is None or channel == "value" else np.where(self.alpha > 0, codes, 0)


def in_channel(codes: np.ndarray, coloured: bool, palette: np.ndarray | None, channel: Channel) -> np.ndarray:
    """Convert a mask's pixel values to colours or grey levels, or leave them as stored if `channel` is "value"."""
    if channel == "value" or not (coloured or palette is not None or channel == "colour"):
        return codes
    colours = codes if coloured else codes.astype(np.int32) * GREY if palette is None else palette[codes]
    return colours if channel == "colour" else bands_of(colours).max(-1)


def _packed(rgb: np.ndarray) -> np.ndarray:
    """Return RGB pixels as the integers 0xRRGGBB."""
    return rgb[..., 0].astype(np.int32) << 16 | rgb[..., 1].astype(np.int32) << 8 | rgb[..., 2]


def _tint(rgb: np.ndarray) -> int:
    """Return how far the pixel that is least grey is from grey."""
    return max(int(np.abs(rgb[..., i].astype(np.int32) - rgb[..., 0]).max()) for i in (1, 2))


def read_mask(file: ImageFileLike, *further: ImageFileLike) -> Mask:
    """Decode a mask. Any `further` masks of the same image are merged in: each pixel keeps its greatest value."""
    with opened(file) as image:
        turn, lossy, palette, alpha = orientation(image), image.format in ("JPEG", "MPO"), None, None
        if not isinstance(image, Image.Image):
            values = image.values()
        else:
            plain = image.convert({"1": "L", "CMYK": "RGB"}[image.mode]) if image.mode in ("1", "CMYK") else image
            values = np.asarray(plain.transpose(TURNS[turn]) if turn in TURNS else plain)
            if image.mode == "P":
                palette = _packed(np.resize(np.array(image.getpalette() or [0], np.uint8), (256, 3)))
        coloured = False
        if values.ndim == 3:
            if image.mode in ("LA", "RGBA") and values[..., -1].min() < 255:
                alpha = values[..., -1]
            if values.shape[2] > 2:
                coloured = any(_tint(values[rows]) > _JPEG_TINT * lossy for rows in strips(values))
            values = mapped(_packed, values) if coloured else values[..., 0]
        if not coloured and values.dtype != np.uint8:
            if values.min() < 0 or values.max() >= MASK_VALUES or (values.dtype.kind == "f" and (values % 1).any()):
                raise WrongMask(f"a mask's values must be whole numbers from 0 to {MASK_VALUES - 1}")
            values = values.astype(np.uint16)
        mask = Mask(values, coloured, palette, alpha, lossy, turn)
        for other in map(read_mask, further):
            same_palette = np.array_equal(np.asarray(other.palette), np.asarray(palette))
            if other.codes.shape != values.shape or other.coloured != coloured or not same_palette:
                raise WrongMask("another mask of the same image has another size, mode or palette. Save them alike")
            alpha = None if alpha is None or other.alpha is None else np.maximum(alpha, other.alpha)
            mask = mask._replace(codes=np.maximum(mask.codes, other.codes), alpha=alpha)
        return mask


def flat_pixels(codes: np.ndarray, coloured: bool, slack: int) -> np.ndarray:
    """Return where a pixel is within `slack` of its four neighbours, as most are in a mask and few in a photo."""
    levels = bands_of(codes) if coloured and slack else codes.astype(np.int32)[..., None]
    flat = np.ones(codes.shape, bool)
    down, across = ((np.abs(np.diff(levels, axis=axis)) <= slack).all(-1) for axis in (0, 1))
    flat[1:] &= down
    flat[:-1] &= down
    flat[:, 1:] &= across
    flat[:, :-1] &= across
    return flat


def distances(codes: np.ndarray, levels: list[int] | tuple[int, ...], coloured: bool) -> np.ndarray:
    """Return the distance from each value or colour (a row) to each level (a column)."""
    if not coloured:
        return np.abs(codes.astype(np.int32)[:, None] - np.array(levels))
    return np.sqrt(np.square(bands_of(codes)[:, None] - bands_of(levels)).sum(-1))
