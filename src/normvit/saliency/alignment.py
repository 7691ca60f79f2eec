"""Aligns a heat map with the pixels that its cells were computed from."""

import numpy as np
from PIL import Image
from torch import nn

from normvit.models import MVFormer, ViBid


def aligned(heat: np.ndarray, model: nn.Module, zoom: int = 1) -> np.ndarray:
    """Resample a heat map so that it lines up with the model's input, enlarged by `zoom` and scaled to 0..1."""
    # Our strided convolutions centre each cell on the first pixel of its square, not on the middle one.
    shift = 0.5 if isinstance(model, MVFormer | ViBid) else 0.0
    grid, (rows, columns) = Image.fromarray(np.pad(heat.astype(np.float32), (0, 1), "edge")), heat.shape
    size, box = (zoom * columns, zoom * rows), (shift, shift, columns + shift, rows + shift)
    fine = np.asarray(grid.resize(size, Image.Resampling.BICUBIC, box)).clip(0)
    return fine / max(fine.max(), np.float32(1e-30))
