"""From logits to each pixel's class at the image's own size, without ever holding every logit."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from normvit_runtime import tiles

# Logits enlarged at once. All of 150 classes over a phone's photo would take 7 GB.
_MOST_VALUES = 1 << 26
# A wider image is blended in strips, and the tiles that two strips share are run twice.
_TILES_A_STRIP = 12


def winners(logits: Tensor, size: tuple[int, int]) -> np.ndarray:
    best, found, first = logits.new_tensor(-torch.inf), logits.new_zeros((), dtype=torch.int16), 0
    for part in logits.split(max(1, _MOST_VALUES // (size[0] * size[1])), dim=1):
        scores, indices = F.interpolate(part, size[::-1], mode="bilinear")[0].max(0)
        found, best = torch.where(scores > best, (indices + first).short(), found), torch.maximum(best, scores)
        first += part.shape[1]
    return found.cpu().numpy()


def blended_winners(logits_of: Callable[[tiles.Box], Tensor], size: tuple[int, int], tile: int) -> np.ndarray:
    """`logits_of` gives a tile's logits as a batch of one, at any size. One row of tiles is held at a time."""
    width, height = size
    rows, columns = tiles.spans(height, tile), tiles.spans(width, tile)
    next_tops, found = [*(top for top, _ in rows[1:]), height], np.empty((height, width), np.int16)
    for left in range(0, width, _TILES_A_STRIP * tile):
        right, band = min(left + _TILES_A_STRIP * tile, width), None
        for (top, bottom), next_top in zip(rows, next_tops, strict=True):
            for start, end in (span for span in columns if span[0] < right and span[1] > left):
                logits = _faded(logits_of((start, top, end, bottom)), (bottom - top, end - start))
                band = logits.new_zeros(*logits.shape[:2], right - left) if band is None else band
                first, last = max(start, left), min(end, right)
                band[..., first - left : last - left] += logits[..., first - start : last - start]
            assert band is not None
            done = next_top - top
            # A pixel's weights need not add up to one, as they are the same for all its classes.
            found[top:next_top, left:right] = band[:, :done].max(0).indices.cpu().numpy()
            band = F.pad(band[:, done:], (0, 0, 0, done))
    return found


def _faded(logits: Tensor, shape: tuple[int, int]) -> Tensor:
    """Weighed by the distance from the tile's edges, where the model sees the least around a pixel."""
    rows, columns = (torch.arange(1, side + 1, device=logits.device) for side in shape)
    weights = torch.minimum(rows, rows.flip(0))[:, None] * torch.minimum(columns, columns.flip(0))
    return F.interpolate(logits, shape, mode="bilinear")[0] * weights
