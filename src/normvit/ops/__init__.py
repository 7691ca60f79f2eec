"""The operations behind the layers. Each call runs either a fused kernel or its PyTorch reference."""

from normvit.ops.binorm import binorm_attention
from normvit.ops.dispatch import backend

__all__ = ["backend", "binorm_attention"]
