"""Reads the labelled regions of an image: its boxes, or the connected parts of its mask."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from normvit.data.labels.objects import Objects

# A mask is searched for parts at about this size.
_SEARCHED_SIDE = 512
_LEAST_PIXELS = 4


class Regions(NamedTuple):
    """An image's regions: each one's class, its box as x1, y1, x2, y2, and its width in pixels."""

    labels: np.ndarray
    boxes: np.ndarray
    widths: np.ndarray


def regions_of(target: Objects | np.ndarray) -> Regions:
    """Return the regions of an image's objects, or of its mask."""
    if isinstance(target, np.ndarray):
        return _largest_parts(target)
    boxes = target.boxes[~target.crowd]
    return Regions(target.labels[~target.crowd], boxes, np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)))


def _largest_parts(mask: np.ndarray) -> Regions:
    """Return each class's largest part. Its width is that of all parts: four times the area over the perimeter."""
    areas = np.bincount(mask[mask >= 0])
    perimeters = np.zeros(len(areas))
    for first, second in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
        edge = first != second
        beside = np.concatenate([first[edge], second[edge]])
        perimeters += np.bincount(beside[beside >= 0], minlength=len(areas))
    labels, boxes = np.flatnonzero(areas >= _LEAST_PIXELS), []
    for label in labels:
        step = max(mask.shape) // _SEARCHED_SIDE or 1
        step = step if (mask[::step, ::step] == label).any() else 1
        parts, _ = ndimage.label(mask[::step, ::step] == label)
        rows, columns = ndimage.find_objects(parts)[np.bincount(parts[parts > 0]).argmax() - 1]
        boxes.append(step * np.array([columns.start, rows.start, columns.stop, rows.stop]))
    widths = np.minimum(4 * areas[labels] / perimeters[labels].clip(1), min(mask.shape))
    return Regions(labels, np.array(boxes, float).reshape(-1, 4), widths)
