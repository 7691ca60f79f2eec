"""ViBid's attention layers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops import description
from normvit.ops.binorm import binorm_attention
from normvit.ops.matching import match

KINDS = ("binorm", "none", "softmax")


def attend(q: Tensor, k: Tensor, v: Tensor, kind: str) -> Tensor:
    """Return attention of this kind: "binorm", "softmax", or "none" for q @ (k^T v) with no norm."""
    if kind == "binorm":
        return binorm_attention(q, k, v)
    if kind == "softmax":
        return F.scaled_dot_product_attention(q, k, v)
    return q @ (k.transpose(-2, -1) @ v)


torch.fx.wrap("attend")


def _checked_width(dim: int, attn_dim: int | None, num_heads: int, kind: str) -> int:
    width = attn_dim or dim
    if num_heads < 1 or width % num_heads:
        raise ValueError(f"{num_heads} heads do not divide the attention width {width}")
    if kind not in KINDS:
        raise ValueError(f"attention must be one of {KINDS}, not {kind!r}")
    return width


class BiNormAttention(nn.Module):
    """ViBid's self-attention over (N, ..., C), whose cost is linear in the number of tokens.

    Args:
        dim: The channels, C.
        num_heads: The heads, which must divide `attn_dim`.
        attn_dim: The width of q, k and v over all heads, the paper's h. None means `dim`.
        qkv_bias: Whether the projection to q, k and v has a bias.
        kind: "binorm", or one of the paper's ablations: "none" for no norm, or "softmax".
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    def __init__(
        self,
        dim: int,
        num_heads: int = 8,
        attn_dim: int | None = None,
        qkv_bias: bool = True,
        *,
        kind: str = "binorm",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        width = _checked_width(dim, attn_dim, num_heads, kind)
        self.num_heads, self.head_dim, self.kind = num_heads, width // num_heads, kind
        self.qkv = nn.Linear(dim, 3 * width, bias=qkv_bias, device=device, dtype=dtype)
        self.proj = nn.Linear(width, dim, device=device, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).flatten(1, -2).unflatten(2, [3, self.num_heads, self.head_dim]).unbind(2)
        attended = attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), self.kind)
        return self.proj(attended.transpose(1, 2).flatten(2)).reshape_as(x)

    def describe(self) -> description.Attention:
        return description.Attention(match(self.qkv, nn.Linear), match(self.proj, nn.Linear), self.num_heads, self.kind)


class ClassAttention(nn.Module):
    """CaiT's class attention: the first token of (N, tokens, C) attends to all. It takes `BiNormAttention`'s sizes."""

    def __init__(self, dim: int, num_heads: int, attn_dim: int, kind: str, **dd: Any) -> None:
        super().__init__()
        width = _checked_width(dim, attn_dim, num_heads, kind)
        self.num_heads, self.head_dim, self.kind = num_heads, width // num_heads, kind
        self.q = nn.Linear(dim, width, **dd)
        self.kv = nn.Linear(dim, 2 * width, **dd)
        self.proj = nn.Linear(width, dim, **dd)

    def heads(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return q, k and v, each (N, heads, tokens, d)."""
        q = self.q(x[:, :1]).unflatten(2, [self.num_heads, self.head_dim])
        k, v = self.kv(x).unflatten(2, [2, self.num_heads, self.head_dim]).unbind(2)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.heads(x)
        return self.proj(attend(q, k, v, self.kind).transpose(1, 2).flatten(2))

    def describe(self) -> description.ClassAttention:
        q, kv, projection = (match(layer, nn.Linear) for layer in (self.q, self.kv, self.proj))
        return description.ClassAttention(q, kv, projection, self.num_heads, self.kind)
