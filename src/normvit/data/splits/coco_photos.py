"""Recognizes the COCO photos that the bundled detector was trained on."""

import contextlib
import re
from pathlib import Path

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.data.splits.copies import thumbnail
from normvit_runtime.errors import UnreadableImage

# In the detector's folder. It has a row for each photo: its COCO id, then its mean red, green and blue.
FILE = "photos.npy"
# COCO's file names end in the id, and labelling tools add their own text after it.
_ID = re.compile(r"(?<!\d)(000000\d{6})(?!\d)[^/]*$")
_COLOUR_TOLERANCE = 3


def mean_colour(image: Image.Image) -> np.ndarray:
    """Return an RGB image's mean levels, which resizing it or saving it again barely changes."""
    return thumbnail(image).mean((0, 1))


def learned_by(detector: Path, split: Split) -> np.ndarray:
    """Return a mask of the images that have the id in their name, and the mean colour, of one of a detector's photos.

    Args:
        detector: The folder of the bundled detector, or a copy of it.
        split: The images.
    """
    colours, learned = {row[0]: row[1:] for row in np.load(detector / FILE).tolist()}, np.zeros(len(split), bool)
    for index, name in enumerate(split.files):
        if (found := _ID.search(name)) and (colour := colours.get(int(found[1]))):
            with contextlib.suppress(UnreadableImage):
                learned[index] = _is_like(mean_colour(split.image(index, 128)), colour)
    return learned


def _is_like(mean: np.ndarray, colour: list[int]) -> bool:
    # Tools weigh the channels differently for a grey copy, but its level always lies among them.
    nearest = colour if np.ptp(mean) else mean.clip(min(colour), max(colour))
    return abs(mean - nearest).max() <= _COLOUR_TOLERANCE
