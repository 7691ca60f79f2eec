"""Instance masks as blends of prototypes, which are maps that all objects of an image share.

As in BlendMask (Chen et al., arXiv 2001.00309), an object's weights vary over its box. So two neighbours that look
alike can still get different masks.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

MASK_SIZE = 28
# The number of prototypes and their stride, and the side of the grid of weights that an object has for each.
_PROTOTYPES, _STRIDE, _GRID = 8, 4, 4


class PrototypeMasks(nn.Module):
    """Makes prototypes from the neck's finest map, and blends them into a mask for each box."""

    enlarge: Tensor

    def __init__(self, block: nn.Module, width: int) -> None:
        super().__init__()
        self.block, self.norm = block, nn.LayerNorm(width)
        self.project = nn.Linear(width, 4 * _PROTOTYPES)
        # One more grid is added as it is, and gives the object's rough shape.
        self.weights = nn.Linear(width, (_PROTOTYPES + 1) * _GRID**2)
        nn.init.normal_(self.weights.weight, std=0.01)
        # Bilinear enlargement as a matrix, since ONNX Runtime cannot resize an empty batch.
        corners = torch.eye(_GRID**2).reshape(1, -1, _GRID, _GRID)
        enlarge = F.interpolate(corners, MASK_SIZE, mode="bilinear", align_corners=True)[0].flatten(1)
        self.register_buffer("enlarge", enlarge, persistent=False)

    def prototypes(self, finest: Tensor) -> Tensor:
        """Return (N, prototypes, 2H, 2W) for a map of (N, H, W, C)."""
        return F.pixel_shuffle(self.project(self.norm(self.block(finest))).permute(0, 3, 1, 2), 2).float()

    def forward(self, prototypes: Tensor, features: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
        """Return the logits of a square mask over each box, given its cell's features and its image's index."""
        regions = torch.cat([images[:, None].to(boxes.dtype), boxes], 1)
        # Half a cell is subtracted here in place of `aligned`, which older ONNX opsets lack.
        regions = regions - regions.new_tensor([0, 1, 1, 1, 1]) * (_STRIDE / 2)
        crops = roi_align(prototypes, regions, MASK_SIZE, 1 / _STRIDE, sampling_ratio=1)
        # Not flatten, whose ONNX form cannot infer the last size when there is no box.
        crops = crops.reshape(-1, _PROTOTYPES, MASK_SIZE**2)
        weights = self.weights(features).reshape(-1, _PROTOTYPES + 1, _GRID**2) @ self.enlarge
        return ((weights[:, 1:] * crops).sum(1) + weights[:, 0]).reshape(-1, MASK_SIZE, MASK_SIZE)
