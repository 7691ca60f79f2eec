"""Intersection over union, and non-maximum suppression, of boxes as x1, y1, x2, y2."""

import numpy as np


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each of the first boxes with each of the second. It is 0 for a box without area."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)


def nms(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, max_iou: float) -> list[int]:
    """Return the indices, best first, of the boxes that no better box of their class overlaps by over `max_iou`."""
    kept, remaining = [], np.argsort(-scores, kind="stable")
    while remaining.size:
        best, rest = remaining[0], remaining[1:]
        kept.append(int(best))
        remaining = rest[(labels[rest] != labels[best]) | (box_iou(boxes[best, None], boxes[rest])[0] <= max_iou)]
    return kept
