"""Mask colours, each stored as the number 0xRRGGBB."""

from typing import Any

import numpy as np


def bands_of(colours: Any) -> np.ndarray:
    """Split colours into red, green and blue, along a new last axis."""
    return np.asarray(colours)[..., None] >> np.array([16, 8, 0]) & 255
