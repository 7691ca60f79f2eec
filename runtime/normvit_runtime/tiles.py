"""Cuts a large image into overlapping tiles."""

import math

OVERLAP = 0.25
# The shortest side that a tile may have.
SMALLEST = 32
Span = tuple[int, int]
# Left, top, right, bottom.
Box = tuple[int, int, int, int]


def spans(length: int, tile: int) -> list[Span]:
    """Return the start and end of each tile along one side: the fewest that overlap by OVERLAP, evenly spread."""
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / int(tile * (1 - OVERLAP)))
    starts = ((length - tile) * step // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]


def grid(size: tuple[int, int], tile: int) -> list[Box]:
    """Return the boxes of the tiles that cover an image of this width and height, row by row."""
    return [(left, top, right, bottom) for top, bottom in spans(size[1], tile) for left, right in spans(size[0], tile)]
