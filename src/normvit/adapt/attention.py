"""BiNorm in place of the softmax attention of timm's vision transformers."""

from typing import Any

import torch
from timm.models.vision_transformer import Attention
from torch import Tensor, nn

from normvit.layers.binorm import attend

torch.fx.wrap("attend")


def is_softmax_attention(module: nn.Module) -> bool:
    return type(module) is Attention


class RetrofittedAttention(nn.Module):
    """BiNorm attention that takes over the layers of timm's `Attention`, under the same names."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.num_heads, self.head_dim = original.num_heads, original.head_dim
        self.qkv, self.q_norm, self.k_norm = original.qkv, original.q_norm, original.k_norm
        self.norm, self.gate = original.norm, getattr(original, "gate", None)
        self.proj, self.proj_drop = original.proj, original.proj_drop
        self.train(original.training)

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is not None or is_causal:
            raise ValueError("BiNorm never forms a matrix of token pairs, so it cannot apply an attention mask.")
        q, k, v = self.qkv(x).unflatten(2, [3, self.num_heads, self.head_dim]).permute(2, 0, 3, 1, 4).unbind(0)
        attended = self.norm(attend(self.q_norm(q), self.k_norm(k), v, "binorm").transpose(1, 2).flatten(2))
        if self.gate is not None:
            attended = attended * self.gate(x).sigmoid()
        return self.proj_drop(self.proj(attended))
