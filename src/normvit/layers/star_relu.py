"""StarReLU, from Yu et al.'s MetaFormer baselines."""

from typing import Any

import torch
from torch import Tensor, nn

from normvit.ops.matching import require
from normvit.ops.star_relu import star_relu

torch.fx.wrap("star_relu")


class StarReLU(nn.Module):
    """The activation scale * relu(x)^2 + bias, with two learned scalars.

    Args:
        scale: The scale's initial value.
        bias: The bias's initial value.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def __init__(self, scale: float = 1.0, bias: float = 0.0, *, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((1,), float(scale), device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.full((1,), float(bias), device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        return star_relu(x, self.scale, self.bias)

    def describe(self) -> tuple[Tensor, Tensor]:
        """Return the scale and the bias for a fused kernel, or raise `CannotFuse` unless both are scalars."""
        scale, bias = self.scale, self.bias
        require(scale.shape == bias.shape == (1,))
        return scale, bias
