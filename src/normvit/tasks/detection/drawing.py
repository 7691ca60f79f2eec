"""Draws an image's labelled objects over it."""

from collections.abc import Sequence

from PIL import Image

from normvit.data.labels.objects import Objects
from normvit_runtime.drawing.objects import with_objects


def draw_labels(image: Image.Image, target: Objects, classes: Sequence[str]) -> Image.Image:
    objects = [{"label": classes[i], "box": box} for i, box in zip(target.labels, target.boxes.tolist(), strict=True)]
    for entry, mask in zip(objects, target.masks or (), strict=False):
        entry["segmentation"] = mask
    return with_objects(image, objects, classes)
