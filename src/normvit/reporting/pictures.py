"""Draws a prediction or a label over its image, whatever the task."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normvit import atomic
from normvit.data.objects import Objects
from normvit.plots import overlays
from normvit.tasks import Card


def with_prediction(image: Image.Image, result: dict[str, Any], card: Card) -> Image.Image:
    if "objects" in result:
        return overlays.with_objects(image, result["objects"], card.classes)
    if "mask" in result:
        indices = np.zeros(max(card.ids) + 1, np.int16)
        indices[card.ids] = range(len(card.ids))
        return overlays.with_mask(image, indices[result["mask"]], card.classes)
    canvas, text = image.copy(), f"{overlays.shortened(result['label'])} {result['score']:.2f}"
    overlays.tag(canvas, (0, 0), text, overlays.colour(card.classes.index(result["label"])))
    return canvas


def with_truth(image: Image.Image, target: Any, classes: Sequence[str]) -> Image.Image:
    if isinstance(target, np.ndarray):
        return overlays.with_mask(image, target, classes)
    if not isinstance(target, Objects):
        return image
    objects = [{"label": classes[i], "box": box} for i, box in zip(target.labels, target.boxes.tolist(), strict=True)]
    for entry, mask in zip(objects, target.masks or (), strict=False):
        entry["segmentation"] = mask
    return overlays.with_objects(image, objects, classes)


def encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=90)
    return buffer.getvalue()


def save(image: Image.Image, path: Path) -> str:
    atomic.write_bytes(path, encoded(image, "JPEG" if path.suffix == ".jpg" else "PNG"))
    return str(path)
