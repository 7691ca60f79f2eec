"""Joins the objects of an image's tiles into one list.

A seam is a tile's edge inside the image. An object near one is found in several tiles, whole in some and cut off in
others. NMS alone would keep a fragment beside the whole, as their IoU is low. So two boxes are compared only where
their tiles overlap.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

from normvit_runtime.masks.run_lengths import Patch
from normvit_runtime.tasks.detection.overlap import box_iou, nms
from normvit_runtime.tasks.detection.prediction import Found, xywh
from normvit_runtime.tiles import Box

_SAME_OBJECT_IOU = 0.5
# Within this share of its tile's side from a seam, a box may be cut off.
_MARGIN = 0.02
# A box whose centre is within this share of a seam is dropped, as the next tile sees it with more context.
_RIM = 0.1


def joined(
    tiles: Sequence[Box], found: Sequence[Sequence[Found]], size: tuple[int, int], nms_iou: float | None = None
) -> list[Found]:
    """Merge each tile's objects into one list in the image's coordinates, the highest score first."""
    objects = [entry for entries in found for entry in entries]
    if not objects:
        return []
    tile_of, bounds = np.repeat(np.arange(len(tiles)), [len(entries) for entries in found]), np.array(tiles, float)
    frames = bounds[tile_of]
    boxes = np.array([entry.box for entry in objects]) + frames[:, [0, 1, 0, 1]]
    # For each side of each box's tile: whether it is a seam, and how far the box's near side and centre are from it.
    is_seam, side = frames != (0, 0, *size), (bounds[0, 2:] - bounds[0, :2]).max()
    centres = np.tile(boxes[:, :2] + boxes[:, 2:], 2) / 2
    is_cut = (is_seam & (np.abs(boxes - frames) < _MARGIN * side)).any(1)
    is_kept = ~(is_seam & (np.abs(centres - frames) < _RIM * side)).any(1)
    merged = []
    for group in _groups(objects, boxes, tile_of, bounds, is_kept):
        group.sort(key=lambda index: -objects[index].score)
        parts = [index for index in group if not is_cut[index]][:1] or group
        box = [*boxes[parts, :2].min(0).tolist(), *boxes[parts, 2:].max(0).tolist()]
        masks = [_placed(mask, tiles[tile_of[i]], size) for i in parts if (mask := objects[i].mask) is not None]
        merged.append(objects[group[0]]._replace(bbox=xywh(box), mask=_union(masks) if masks else None))
    return _without_repeats(merged, _SAME_OBJECT_IOU if nms_iou is None else nms_iou)


def _groups(
    objects: Sequence[Found], boxes: np.ndarray, tile_of: np.ndarray, bounds: np.ndarray, is_kept: np.ndarray
) -> list[list[int]]:
    """Group the indices of detections that are one object, at most one from each tile, the best pairs first."""
    labels = np.array([entry.label for entry in objects])
    starts = np.searchsorted(tile_of, np.arange(len(bounds) + 1))
    members = [start + np.flatnonzero(is_kept[start:end]) for start, end in itertools.pairwise(starts)]
    pairs: list[tuple[int, int]] = []
    for tile, frame in enumerate(bounds):
        low, high = np.maximum(bounds[:tile, :2], frame[:2]), np.minimum(bounds[:tile, 2:], frame[2:])
        for other in np.flatnonzero((low < high).all(1)):
            ours, theirs, shared = members[tile], members[other], (np.tile(low[other], 2), np.tile(high[other], 2))
            overlaps = box_iou(boxes[ours].clip(*shared), boxes[theirs].clip(*shared))
            rows, columns = np.nonzero((overlaps > _SAME_OBJECT_IOU) & (labels[ours, None] == labels[theirs]))
            pairs += zip(ours[rows].tolist(), theirs[columns].tolist(), strict=True)
    group_of = {index: [index] for index in np.flatnonzero(is_kept).tolist()}
    for first, second in sorted(pairs, key=lambda pair: -objects[pair[0]].score * objects[pair[1]].score):
        if set(tile_of[group_of[first]]).isdisjoint(tile_of[group_of[second]]):
            group = group_of[first] + group_of[second]
            group_of |= dict.fromkeys(group, group)
    return [group for index, group in group_of.items() if index == group[0]]


def _without_repeats(objects: list[Found], max_iou: float) -> list[Found]:
    boxes, scores = np.array([entry.box for entry in objects]), np.array([entry.score for entry in objects])
    return [objects[index] for index in nms(boxes, scores, np.array([entry.label for entry in objects]), max_iou)]


def _placed(mask: Any, tile: Box, size: tuple[int, int]) -> Any:
    """Convert a tile's RLE mask to one of the whole image."""
    return Patch.of(mask).moved(*tile[:2]).encoded(size)


def _union(masks: list[Any]) -> dict[str, Any]:
    merged: Any = rle.merge(masks)
    return {"size": list(merged["size"]), "counts": merged["counts"].decode()}
