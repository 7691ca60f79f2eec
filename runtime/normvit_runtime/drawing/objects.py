"""Draws boxes and instance masks, labelled or predicted, over an image at its own size."""

import colorsys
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
# Fractions of the colour wheel by which masks of one class differ. Each is far from the one before.
_HUE_SHIFTS = [step / 7 for step in (0, 3, 6, 2, 5, 1, 4)]


def with_objects(image: Image.Image, objects: Sequence[dict[str, Any]], classes: Sequence[str]) -> Image.Image:
    """Return a copy of an image with objects drawn on it, the first on top.

    Each has `label` and `box`, and may have `score` and `segmentation`. A box and its tag have their class's colour,
    and each mask a colour unlike its neighbours'. A legend counts the classes whose tags did not all fit.
    """
    canvas = image.copy()
    colours = {entry["label"]: overlays.colour(classes.index(entry["label"])) for entry in objects}
    boxes = np.array([entry["box"] for entry in objects], float).reshape(-1, 4)
    if any("segmentation" in entry for entry in objects):
        fills = _instance_colours(boxes, [colours[entry["label"]] for entry in objects])
        for entry, fill in zip(reversed(objects), reversed(fills), strict=True):
            if "segmentation" in entry:
                _paint(canvas, Patch.of(entry["segmentation"]), fill)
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
    counts = Counter(entry["label"] for entry in objects if entry["label"] in untagged)
    tags.legend([(f"{count} {overlays.shortened(label, 20)}", colours[label]) for label, count in counts.most_common()])
    return canvas


def _instance_colours(boxes: np.ndarray, class_colours: list[Colour]) -> list[Colour]:
    """Give each object a variant of its class's colour that the fewest earlier objects near it have."""
    reach = (boxes[:, 2:] - boxes[:, :2]) / 4
    starts, ends, shifts, colours = boxes[:, :2] - reach, boxes[:, 2:] + reach, np.zeros(len(boxes), int), []
    for index, colour in enumerate(class_colours):
        is_near = ((starts[:index] <= ends[index]) & (ends[:index] >= starts[index])).all(1)
        uses = np.bincount(shifts[:index][is_near], minlength=len(_HUE_SHIFTS))
        shifts[index] = min(range(len(uses)), key=lambda shift: (uses[shift], (shift - index) % len(uses)))
        hue, saturation, value = colorsys.rgb_to_hsv(*colour)
        red, green, blue = map(round, colorsys.hsv_to_rgb((hue + _HUE_SHIFTS[shifts[index]]) % 1, saturation, value))
        colours.append((red, green, blue))
    return colours


def _paint(canvas: Image.Image, mask: Patch, colour: Colour) -> None:
    """Tint a mask's pixels, and outline them from outside."""
    width = overlays.line_width(canvas)
    inside = np.pad(mask.pixels, width)
    opacity = np.where(inside, np.uint8(_OPACITY), dilated(inside, width) * np.uint8(255))
    canvas.paste(colour, (mask.left - width, mask.top - width), Image.fromarray(opacity))
