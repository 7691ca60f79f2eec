"""Boxes and their masks, true or predicted, drawn over an image at its own size."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.tags import Tags
from normvit_runtime.masks.run_lengths import Patch

_OPACITY = 80
# Among more objects than this, a tag no longer shows which of them it names.
_MOST_TAGGED = 50


def with_objects(image: Image.Image, objects: Sequence[dict[str, Any]], classes: Sequence[str]) -> Image.Image:
    """Each object has `label` and `box`, and may have `score` and `segmentation`. The first ends up on top.

    A class with an object that has no room for a tag is counted in a legend.
    """
    canvas, colours = (
        image.copy(),
        {entry["label"]: overlays.colour(classes.index(entry["label"])) for entry in objects},
    )
    boxes = np.array([entry["box"] for entry in objects], float).reshape(-1, 4)
    for entry in reversed(objects):
        if "segmentation" in entry:
            pixels, left, top = Patch.of(entry["segmentation"])
            canvas.paste(colours[entry["label"]], (left, top), Image.fromarray(pixels * np.uint8(_OPACITY)))
    width = overlays.line_width(image)
    # Around each box, since inside it a line would fill a small one.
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
