"""The light detection head's loss: quality focal for classes, GIoU and L1 for boxes, BCE for masks."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from normvit.tasks.detection.heads.light.assignment import Matches, assign
from normvit.tasks.detection.heads.light.coding import decode, encode
from normvit.tasks.detection.heads.light.focal import summed_focal_loss
from normvit.tasks.detection.heads.light.network import Cells, LightDetector

_GIOU_WEIGHT, _L1_WEIGHT, _MASK_WEIGHT = 2.0, 0.5, 2.0
# Masks are costly, so only an object's best few cells learn its mask.
_CELLS_PER_MASK = 3


def detection_loss(model: LightDetector, batch: Tensor, targets: list[dict[str, Tensor]]) -> Tensor:
    """Return the sum of the class, box and mask losses. An object whose mask is empty teaches only its box."""
    truth = {name: torch.cat([target[name] for target in targets]) for name in targets[0]}
    image_of = torch.cat([torch.full_like(target["labels"], index) for index, target in enumerate(targets)])
    has_mask = truth["masks"].flatten(1).amax(1) > 0 if model.masks else torch.zeros_like(image_of, dtype=torch.bool)
    # The layers cannot run on no image at all.
    masked_images = image_of[has_mask].unique() if has_mask.any() else image_of.new_zeros(1)
    outputs = model(batch, masked_images)
    with torch.autocast(batch.device.type, enabled=False):
        matches = assign(outputs, image_of, truth["boxes"], truth["labels"])
        loss = _class_and_box_loss(outputs, matches, image_of, truth)
        if model.masks is None:
            return loss
        best = (matches.ranks < _CELLS_PER_MASK) & has_mask[matches.objects]
        objects, cells = matches.objects[best], matches.cells[best]
        features, rows = (
            outputs.features[image_of[objects], cells],
            torch.searchsorted(masked_images, image_of[objects]),
        )
        logits = model.masks(outputs.prototypes, features, rows, truth["boxes"][objects])
        errors = F.binary_cross_entropy_with_logits(logits, truth["masks"][objects] / 255, reduction="none")
        return loss + _MASK_WEIGHT * errors.sum() / max(errors.numel(), 1)


def _class_and_box_loss(outputs: Cells, matches: Matches, image_of: Tensor, truth: dict[str, Tensor]) -> Tensor:
    """Return the loss of the class scores, each of which learns the IoU of its cell's box, and of the boxes."""
    objects, cells, ious, _ = matches
    images, boxes = image_of[objects], truth["boxes"][objects]
    offsets, grid = outputs.offsets[images, cells], outputs.grid[cells]
    loss = summed_focal_loss(outputs.logits, (images, cells, truth["labels"][objects]), ious) / ious.sum().clamp_min(1)
    giou = generalized_box_iou_loss(decode(offsets, grid), boxes)
    # An IoU has almost no gradient for a box that is far smaller than its prediction, so there is an L1 loss too.
    errors = _GIOU_WEIGHT * giou + _L1_WEIGHT * (offsets - encode(boxes, grid)).abs().mean(1)
    # Every object weighs the same, however many cells it has.
    return loss + (errors / objects.bincount()[objects]).sum() / max(len(image_of), 1)
