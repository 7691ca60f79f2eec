"""What rare classes change in a segmenter's settings."""

import statistics
from typing import Any

from normvit.tasks import balance, flips, tiles
from normvit.tasks.context import RunContext

# A background that is several times any object is ordinary, and is learned well without help.
_IMBALANCED = 20
# The share of all pixels that the background has where the rest are flaws in it.
_SPARSE = 0.95
# So that tiles show as much detail as a whole image would at the usual size.
_TILES_A_SIDE, _SMALLEST_TILE = 2.5, 96


def data_defaults(context: RunContext) -> dict[str, Any]:
    counts = context.train.counts(len(context.dataset.classes))
    if balance.imbalance(counts) < _IMBALANCED:
        return {}
    is_sized = bool(context.given.keys() & {"tile", "img_size", "short_side", "crop_size"})
    is_sparse = counts.max() >= _SPARSE * counts.sum()
    return {"balance": "both"} | (
        _in_tiles(context) if is_sparse and context.is_distilled_nano and not is_sized else {}
    )


def _in_tiles(context: RunContext) -> dict[str, Any]:
    """Whole images would spend nearly all the time on background. Tiles can be aimed at the rest.

    Crops in training alone score worse, since MVN's statistics of a whole image differ from those of a crop.
    """
    tile = 16 * round(statistics.median(map(max, context.sizes)) / _TILES_A_SIDE / 16)
    if tile < _SMALLEST_TILE:
        return {}
    an_epoch = context.images * tiles.mean_draws(context.sizes, tile)
    budget = 15_000 if context.on_cpu else 150_000
    return flips.for_surfaces(context.asked) | {
        "tile": tile,
        "img_size": min(tile, 128 if context.on_cpu else 320),
        "batch_size": 8 if context.on_cpu else 16,
        "epochs": min(max(round(budget / an_epoch), 3), 100),
        "color_jitter": 0.3,
    }
