"""Enlarges Mask R-CNN's small maps to their objects' boxes."""

import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.roi_heads import expand_boxes, expand_masks

from normvit_runtime.masks.run_lengths import Patch


def enlarged(scores: Tensor, box: Tensor, size: tuple[int, int]) -> Patch:
    """What torchvision's `paste_masks_in_image` gives for one map in (1, H, W), less its float copy of the image."""
    padded, scale = expand_masks(scores[None], padding=1)
    left, top, right, bottom = expand_boxes(box[None], scale)[0].long().tolist()
    inside = F.interpolate(padded, (bottom - top + 1, right - left + 1), mode="bilinear")[0, 0] > 0.5
    x, y = max(left, 0), max(top, 0)
    return Patch(inside[y - top : size[1] - top, x - left : size[0] - left].numpy(), x, y)
