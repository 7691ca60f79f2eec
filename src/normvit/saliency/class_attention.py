"""Computes attention maps for ViBid's class token.

BiNorm never forms attention weights. Its output is A v, up to a scale for each channel of v, so the map of each head
is recovered as A = output @ pinv(v).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from normvit.layers.binorm import attend
from normvit.models import ViBid


def has_class_attention(model: Any) -> bool:
    return isinstance(model, ViBid) and model.head.class_pool is not None


def recovered(q: Tensor, k: Tensor, v: Tensor, kind: str) -> Tensor:
    """Return the minimum-norm attention weights that reproduce the attention's output from v."""
    return attend(q, k, v, kind).double() @ torch.linalg.pinv(v.double(), rtol=1e-6)


@torch.no_grad()
def class_attention(model: Any, images: Tensor) -> np.ndarray:
    """Return one image's absolute attention weights, as (blocks, heads, H, W), each map scaled to a peak of 1."""
    features, pool = model.forward_features(images), model.head.class_pool
    token, patches, maps = pool.cls_token, features[:1].flatten(2).transpose(1, 2), []
    for block in pool.blocks:
        attention = block.attn.body
        q, k, v = attention.heads(block.attn.norm(torch.cat([token, patches], dim=1)))
        maps.append(recovered(q.cpu(), k.cpu(), v.cpu(), attention.kind)[0, :, 0, 1:].abs())
        token = block(token, patches)
    weights = torch.stack(maps)
    return (weights / weights.amax(2, keepdim=True).clamp_min(1e-30)).unflatten(2, features.shape[2:]).float().numpy()
