"""Converts between boxes and what a cell predicts: the centre's offset in strides, and the logarithm of the size."""

import torch
from torch import Tensor

# The side, in strides, of the box that a prediction of zero stands for.
_BASE_SIDE = 3
_MAX_LOG_SIZE = 6.0


def encode(boxes: Tensor, grid: Tensor) -> Tensor:
    """Return the offsets of x1, y1, x2, y2 boxes from cells, which are rows of x, y and stride."""
    low, high, strides = boxes[..., :2], boxes[..., 2:], grid[..., 2:]
    return torch.cat([((low + high) / 2 - grid[..., :2]) / strides, ((high - low) / (_BASE_SIDE * strides)).log()], -1)


def decode(offsets: Tensor, grid: Tensor) -> Tensor:
    """Return the x1, y1, x2, y2 boxes that cells predict."""
    centres = grid[..., :2] + offsets[..., :2] * grid[..., 2:]
    halves = offsets[..., 2:].clamp_max(_MAX_LOG_SIZE).exp() * grid[..., 2:] * (_BASE_SIDE / 2)
    return torch.cat([centres - halves, centres + halves], -1)
