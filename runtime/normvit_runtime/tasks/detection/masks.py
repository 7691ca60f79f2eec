"""Enlarges a detector's small mask of an object to that object's box."""

import numpy as np

from normvit_runtime.masks import bilinear
from normvit_runtime.masks.run_lengths import Patch


def enlarged(scores: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> Patch:
    """Return the pixels of an image of `size` that a square map of scores, stretched over `box`, puts in the object.

    It equals torchvision's `paste_masks_in_image`, which pads the map by a pixel and widens the box to match.
    """
    centre, half = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2 * ((len(scores) + 2) / len(scores))
    left, top, right, bottom = map(int, (*(centre - half), *(centre + half)))
    inside = bilinear.resized(np.pad(scores, 1)[..., None], (bottom - top + 1, right - left + 1))[..., 0] > 0.5
    x, y = max(left, 0), max(top, 0)
    return Patch(inside[y - top : size[1] - top, x - left : size[0] - left], x, y)
