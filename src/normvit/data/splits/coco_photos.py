"""Recognizes the COCO photos that the bundled detector was trained on."""

import contextlib
import re

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.data.splits.copies import thumbnail
from normvit.models import bundled
from normvit_runtime.errors import UnreadableImage

# A row for each photo: its COCO id, then its mean red, green and blue.
FILE = bundled.DETECTOR / "photos.npy"
# COCO's file names end in the id, and labelling tools add their own text after it.
_ID = re.compile(r"(?<!\d)(000000\d{6})(?!\d)[^/]*$")
_COLOUR_TOLERANCE = 3


def mean_colour(image: Image.Image) -> np.ndarray:
    """Return an RGB image's mean levels, which resizing it or saving it again barely changes."""
    return thumbnail(image).mean((0, 1))


def learned_by_bundled_detector(split: Split) -> np.ndarray:
    """Return a mask of the images that have the id in their name, and the mean colour, of one of those photos."""
    colours, learned = {row[0]: row[1:] for row in np.load(FILE).tolist()}, np.zeros(len(split), bool)
    for index, name in enumerate(split.files):
        if (found := _ID.search(name)) and (colour := colours.get(int(found[1]))):
            with contextlib.suppress(UnreadableImage):
                learned[index] = abs(mean_colour(split.image(index, 128)) - colour).max() <= _COLOUR_TOLERANCE
    return learned
