"""Each operation picks a fused kernel or its PyTorch reference, call by call."""

from normvit.ops.binorm import binorm_attention
from normvit.ops.dispatch import backend

__all__ = ["backend", "binorm_attention"]
