"""Places text tags and a legend on an image where they hide the least."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from normvit_runtime.drawing import overlays

Colour = tuple[int, int, int]
Line = tuple[str, Colour]

# The largest share of any box that one tag may cover.
_MOST_HIDDEN = 0.15
# The largest share of the image's height that a legend may take.
_TALLEST_LEGEND = 0.4


class Tags:
    """Draws tags that avoid each other and `boxes`, which are rows of x1, y1, x2, y2."""

    def __init__(self, canvas: Image.Image, boxes: np.ndarray) -> None:
        self.canvas, self.boxes, self.taken = canvas, boxes, np.empty((0, 4))

    def beside(self, box: Sequence[float], text: str, fill: Colour) -> bool:
        """Draw a tag above a box, below it or in its corner, and return whether there was room."""
        width, height = overlays.tag_size(self.canvas, text)
        left = max(0, min(box[0], self.canvas.width - width))
        for top in (box[1] - height, box[3], max(box[1], 0)):
            place = np.array([left, top, left + width, top + height])
            is_free = not _covered(self.taken, place).any() and (_covered(self.boxes, place) <= _MOST_HIDDEN).all()
            if is_free and 0 <= top <= self.canvas.height - height:
                self.put((left, top), text, fill)
                return True
        return False

    def put(self, at: tuple[float, float], text: str, fill: Colour) -> None:
        overlays.tag(self.canvas, at, text, fill)
        self.taken = np.vstack([self.taken, (*at, *np.add(at, overlays.tag_size(self.canvas, text)))])

    def legend(self, lines: Sequence[Line]) -> None:
        """Draw a legend in the emptiest corner. If several lines fit but not all, the last counts the rest."""
        step = overlays.tag_size(self.canvas, "")[1] + 1
        room = int(_TALLEST_LEGEND * self.canvas.height / step)
        if not (lines and room):
            return
        if len(lines) > room > 1:
            lines = [*lines[: room - 1], (f"{len(lines) - room + 1} more classes", (255, 255, 255))]
        lines = lines[:room]
        width, height = max(overlays.tag_size(self.canvas, text)[0] for text, _ in lines), step * len(lines)
        corners = [(x, y) for y in (0, self.canvas.height - height) for x in (0, self.canvas.width - width)]
        shown = np.vstack([self.boxes, self.taken])
        left, top = min(corners, key=lambda at: _covered(shown, np.array([*at, at[0] + width, at[1] + height])).sum())
        for index, (text, fill) in enumerate(lines):
            self.put((left, top + index * step), text, fill)


def _covered(boxes: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Return the share of each box that the rectangle `place` covers."""
    shared = (np.minimum(boxes[:, 2:], place[2:]) - np.maximum(boxes[:, :2], place[:2])).clip(0)
    return shared.prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1)
