"""Warns of images that are too far from square for a centre crop, and has the settings that keep all of them."""

import statistics
from collections.abc import Sequence

# A 3:2 photo loses a third of itself to a square, and its subject is mostly in the rest.
_MUCH_HIDDEN, _MANY_IMAGES = 0.4, 0.2
# With `squash` or `pad`, crops stay large, since what gives an image its label may lie anywhere in it.
WHOLE = {"crop_scale": 0.85, "crop_pct": 1.0}


def crop_warnings(sizes: Sequence[tuple[int, int]]) -> list[str]:
    """Return a warning if a centre crop would hide much of many images of these sizes."""
    hidden = [share for size in sizes if (share := 1 - min(size) / max(size)) > _MUCH_HIDDEN]
    if not hidden or len(hidden) < _MANY_IMAGES * len(sizes):
        return []
    return [
        f"{len(hidden) / len(sizes):.0%} of the images are far from square, and a centre crop would hide about "
        f"{statistics.median(hidden):.0%} of each. --resize squash and --resize pad keep the whole image."
    ]
