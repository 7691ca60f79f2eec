"""The light detection head's loss: quality focal for classes, GIoU and L1 for boxes, BCE for masks."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from normvit.tasks.detection.heads.light.assignment import assign, quality_focal_loss
from normvit.tasks.detection.heads.light.coding import decode, encode
from normvit.tasks.detection.heads.light.masks import PrototypeMasks
from normvit.tasks.detection.heads.light.network import Cells

_GIOU_WEIGHT, _L1_WEIGHT, _MASK_WEIGHT = 2.0, 0.5, 2.0
# Masks are costly, so only an object's best few cells learn its mask.
_CELLS_PER_MASK = 3


def detection_loss(outputs: Cells, targets: list[dict[str, Tensor]], masks: PrototypeMasks | None) -> Tensor:
    """Return the sum of the class, box and mask losses. A cell's class score learns the IoU of its box."""
    truth = {name: torch.cat([target[name] for target in targets]) for name in targets[0]}
    image_of = torch.cat([torch.full_like(target["labels"], index) for index, target in enumerate(targets)])
    objects, cells, ious, ranks = assign(outputs, image_of, truth["boxes"], truth["labels"])
    images, boxes = image_of[objects], truth["boxes"][objects]
    offsets, grid = outputs.offsets[images, cells], outputs.grid[cells]

    scores = torch.zeros_like(outputs.logits).index_put_((images, cells, truth["labels"][objects]), ious)
    loss = quality_focal_loss(outputs.logits, scores).sum() / ious.sum().clamp_min(1)
    giou = generalized_box_iou_loss(decode(offsets, grid), boxes)
    # An IoU has almost no gradient for a box that is far smaller than its prediction, so there is an L1 loss too.
    errors = _GIOU_WEIGHT * giou + _L1_WEIGHT * (offsets - encode(boxes, grid)).abs().mean(1)
    # Every object weighs the same, however many cells it has.
    loss = loss + (errors / objects.bincount()[objects]).sum() / max(len(image_of), 1)
    if masks is None:
        return loss
    best = ranks < _CELLS_PER_MASK
    logits = masks(outputs.prototypes, outputs.features[images[best], cells[best]], images[best], boxes[best])
    errors = F.binary_cross_entropy_with_logits(logits, truth["masks"][objects[best]] / 255, reduction="none")
    return loss + _MASK_WEIGHT * errors.sum() / max(errors.numel(), 1)
