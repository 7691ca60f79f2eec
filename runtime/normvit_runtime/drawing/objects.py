"""Draws boxes and instance masks, labelled or predicted, over an image at its own size."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.masks import dilated
from normvit_runtime.drawing.tags import Colour, Tags
from normvit_runtime.masks.run_lengths import Patch

_OPACITY = 90
# Among more objects than this, a tag no longer shows which of them it names.
_MOST_TAGGED = 50
# For masks. Each is far in hue from the one before.
_PALETTE = [
    (240, 40, 40),
    (40, 230, 160),
    (240, 40, 210),
    (120, 230, 30),
    (110, 60, 250),
    (250, 200, 30),
    (30, 160, 250),
]


def with_objects(image: Image.Image, objects: Sequence[dict[str, Any]], classes: Sequence[str]) -> Image.Image:
    """Return a copy of an image with objects drawn on it, the first on top.

    Each has `label` and `box`, and may have `score` and `segmentation`. A box and its tag have their class's colour,
    and each mask a colour unlike its neighbours'. If a tag does not fit, a legend counts each class.
    """
    canvas = image.copy()
    colours = {entry["label"]: overlays.colour(classes.index(entry["label"])) for entry in objects}
    boxes = np.array([entry["box"] for entry in objects], float).reshape(-1, 4)
    masked = [index for index, entry in enumerate(objects) if "segmentation" in entry]
    for index, colour in reversed(list(zip(masked, _palette_indices(boxes[masked]), strict=True))):
        _paint(canvas, Patch.of(objects[index]["segmentation"]), _PALETTE[colour])
    width = overlays.line_width(image)
    # Lines go around each box, since inside it they would fill a small one.
    frames = boxes + width * np.array([-1, -1, 1, 1])
    for entry, frame in zip(reversed(objects), reversed(frames.tolist()), strict=True):
        ImageDraw.Draw(canvas).rectangle(frame, outline=colours[entry["label"]], width=width)
    tags, untagged = Tags(canvas, frames), set()
    for entry, frame in zip(objects, frames.tolist(), strict=True):
        text = overlays.shortened(entry["label"]) + (f" {entry['score']:.2f}" if "score" in entry else "")
        if len(objects) > _MOST_TAGGED or not tags.beside(frame, text, colours[entry["label"]]):
            untagged.add(entry["label"])
    if untagged:
        counts = Counter(entry["label"] for entry in objects).most_common()
        # A short legend must still give the colours that no tag explains.
        counts.sort(key=lambda pair: pair[0] not in untagged)
        tags.legend([(f"{count} {overlays.shortened(label, 20)}", colours[label]) for label, count in counts])
    return canvas


def _palette_indices(boxes: np.ndarray) -> np.ndarray:
    """Give each box the colour that is least used by the earlier boxes near it. Ties rotate through the palette."""
    reach = (boxes[:, 2:] - boxes[:, :2]) / 4
    starts, ends, chosen = boxes[:, :2] - reach, boxes[:, 2:] + reach, np.zeros(len(boxes), int)
    for index in range(len(boxes)):
        is_near = ((starts[:index] <= ends[index]) & (ends[:index] >= starts[index])).all(1)
        uses = np.bincount(chosen[:index][is_near], minlength=len(_PALETTE))
        chosen[index] = (index + np.roll(uses, -index).argmin()) % len(_PALETTE)
    return chosen


def _paint(canvas: Image.Image, mask: Patch, colour: Colour) -> None:
    """Tint a mask's pixels, and outline them from outside."""
    width = overlays.line_width(canvas)
    inside = np.pad(mask.pixels, width)
    opacity = np.where(inside, np.uint8(_OPACITY), dilated(inside, width) * np.uint8(255))
    canvas.paste(colour, (mask.left - width, mask.top - width), Image.fromarray(opacity))
