"""Recovers a mask's original values or colours, where soft edges or JPEG have added others between them."""

import numpy as np

from normvit.data.labels.mask_files import distances
from normvit.data.masking.survey import Totals
from normvit_runtime.masks.colours import bands_of

# Levels are further apart than this, and what JPEG makes of one level is nearer.
_REACH = 32
_MAX_LEVELS = 64
# At least this share of a level's pixels are like their neighbours. The pixels of a soft edge are not.
_SOLID = 0.25


def soft_levels(totals: Totals, coloured: bool, lossy: bool) -> list[int] | None:
    """Return the values that blurred masks were drawn in, or None if the masks are sharp."""
    codes = np.array(sorted(totals.pixels, key=lambda code: (-totals.flat[code], code)))
    pixels, flat = (np.array([counts[code] for code in codes.tolist()]) for counts in (totals.pixels, totals.flat))
    points = bands_of(codes) if coloured else codes[:, None]
    solid, left = flat >= _SOLID * pixels, np.ones(len(codes), bool)
    levels: list[int] = []
    while (free := np.flatnonzero(left & solid)).size and len(levels) <= _MAX_LEVELS:
        near = left & (np.abs(points - points[free[0]]).max(1) < _REACH)
        # JPEG leaves a few flat pixels of any value.
        if not lossy or flat[near].sum() >= max(_SOLID * pixels[near].sum(), 16):
            levels.append(int(codes[free[0]]))
        left &= ~near
    between = distances(codes, levels, coloured).min(1) >= _REACH if levels else solid
    is_soft = lossy or (between.sum() >= 3 and (~solid).sum() > solid.sum() and len(codes) >= 2.5 * len(levels))
    if not is_soft or not 0 < len(levels) <= _MAX_LEVELS or 2 * pixels[between].sum() > pixels.sum():
        return None
    if len(levels) == 1 and between.any():
        # Thin shapes, such as cracks, are all edge. Their level is the value furthest from the background.
        if len(codes) < 16:
            return None
        levels.append(int(codes[distances(codes, levels, coloured)[:, 0].argmax()]))
    if not coloured and len(levels) == 2 and min(levels) < _REACH and 255 - _REACH < max(levels) <= 255:
        return [0, 255]
    return sorted(levels)
