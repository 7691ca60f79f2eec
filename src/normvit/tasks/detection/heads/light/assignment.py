"""Chooses the cells that learn each object, by RTMDet's dynamic soft labels (Lyu et al., arXiv 2212.07784).

An object is compared only with the cells around its centre, so memory grows with the objects and not with objects
times cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from normvit.tasks.detection.heads.light.coding import decode
from normvit.tasks.detection.heads.light.focal import quality_focal_loss
from normvit.tasks.detection.heads.light.network import STRIDES, Cells

# Candidates lie within this many cells of the object's centre, on each level.
_RADIUS = 2
# An object gets as many cells as the sum of this many of its best IoUs.
_BEST_IOUS = 13
# With RTMDet's minimum of one, small objects start with low IoUs, get few cells, and never catch up.
_LEAST_CELLS = 4
_IOU_COST = 3.0


class Matches(NamedTuple):
    """Pairs of an object and a cell of its image. No cell is in two."""

    objects: Tensor
    cells: Tensor
    # Of the cell's predicted box with the object's.
    ious: Tensor
    # 0 for the object's cheapest cell, 1 for the next, and so on.
    ranks: Tensor


@torch.no_grad()
def assign(outputs: Cells, images: Tensor, boxes: Tensor, labels: Tensor) -> Matches:
    """Match a batch's objects with cells. `images` holds the index of each object's image."""
    centres, boxes, images = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, None], images[:, None]
    cells, allowed = _candidates(centres, outputs.shapes)
    grid = outputs.grid[cells]
    distances = (grid[..., :2] - centres[:, None]) / grid[..., 2:]
    is_inside = ((grid[..., :2] > boxes[..., :2]) & (grid[..., :2] < boxes[..., 2:])).all(2)
    # A tiny box may hold no cell's centre, so the four nearest count too.
    allowed &= is_inside | (distances.abs() < 1).all(2)
    ious = _paired_iou(decode(outputs.offsets[images, cells], grid), boxes) * allowed
    costs = quality_focal_loss(outputs.logits[images, cells, labels[:, None]], ious)
    costs += 10 ** (distances.norm(dim=2) - 3) - _IOU_COST * (ious + 1e-7).log()
    costs, order = costs.masked_fill(~allowed, torch.inf).sort(dim=1, stable=True)
    counts = ious.topk(_BEST_IOUS).values.sum(1, keepdim=True).floor().clamp_min(_LEAST_CELLS)
    objects, ranks = ((torch.arange(costs.shape[1], device=costs.device) < counts) & costs.isfinite()).nonzero().T
    chosen = order[objects, ranks]
    won = _cheapest(images[objects, 0] * len(outputs.grid) + cells[objects, chosen], costs[objects, ranks])
    objects, chosen = objects[won], chosen[won]
    return Matches(objects, cells[objects, chosen], ious[objects, chosen], ranks[won])


def _candidates(centres: Tensor, shapes: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """Return the indices of the cells around each centre, and whether each of them is on its map."""
    steps = torch.arange(-_RADIUS, _RADIUS + 1, device=centres.device)
    cells, exists, first = [], [], 0
    for (rows, columns), stride in zip(shapes, STRIDES, strict=True):
        x, y = ((centres / stride).long()[:, None] + torch.cartesian_prod(steps, steps)).unbind(2)
        exists.append((x >= 0) & (x < columns) & (y >= 0) & (y < rows))
        cells.append((first + y * columns + x) * exists[-1])
        first += rows * columns
    return torch.cat(cells, 1), torch.cat(exists, 1)


def _paired_iou(first: Tensor, second: Tensor) -> Tensor:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp_min(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / (areas[0] + areas[1] - shared)


def _cheapest(keys: Tensor, costs: Tensor) -> Tensor:
    """Return the index of the lowest cost for each distinct key."""
    order = costs.argsort(stable=True)
    order = order[keys[order].argsort(stable=True)]
    return order[keys[order].diff(prepend=keys.new_tensor([-1])) != 0]
