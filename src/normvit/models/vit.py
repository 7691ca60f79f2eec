"""Describes timm's VisionTransformer (ViT, DeiT, DINOv2) for the native steps, as our own blocks describe themselves.

Whatever the steps do not compute raises `CannotFuse`: norms of queries and keys, gates, SwiGLU, other activations.
"""

from typing import Any

import torch
from timm import layers
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from normvit.ops import description
from normvit.ops.description import Branch, match_square_conv
from normvit.ops.matching import is_fusable, match, require

__all__ = ["MODELS", "Block", "describe_block", "describe_features", "describe_tokens", "patch_conv"]

# Only these are known to call a block in no way but its own `forward`.
MODELS = (VisionTransformer, VisionTransformerDistilled)

_NORMS = (nn.LayerNorm, layers.LayerNorm)
# In eval mode these pass their input on.
_IDLE = (nn.Identity, nn.Dropout, layers.DropPath, layers.PatchDropout)


def describe_block(block: Any) -> list[Branch]:
    """Return a block's attention branch and MLP branch, as they run in eval mode with no mask."""
    match(block, Block)
    attention, mlp = match(block.attn, layers.Attention), match(block.mlp, layers.Mlp)
    _require_idle_but(block, "norm1", "attn", "ls1", "norm2", "mlp", "ls2")
    _require_idle_but(attention, "qkv", "proj")
    _require_idle_but(mlp, "fc1", "act", "fc2")
    qkv, projection, first, second = (match(x, nn.Linear) for x in (attention.qkv, attention.proj, mlp.fc1, mlp.fc2))
    require(attention.scale == attention.head_dim**-0.5 and is_fusable(mlp.act, nn.GELU, layers.GELU))
    return [
        _branch(block.norm1, description.Attention(qkv, projection, attention.num_heads, "softmax"), block.ls1),
        _branch(block.norm2, description.GeluMlp(first, second), block.ls2),
    ]


def patch_conv(model: Any) -> nn.Conv2d:
    """Return the convolution that turns pixels into patches."""
    return match_square_conv(match(model.patch_embed, layers.PatchEmbed).proj)


def describe_tokens(model: Any, size: tuple[int, int]) -> list[Any]:
    """Return the layers from an image of this (height, width) to the last block's tokens."""
    match(model, *MODELS)
    _require_idle_but(model, "patch_embed", "norm_pre", "blocks", "norm", "fc_norm", "head", "head_dist")
    conv, embedding = patch_conv(model), model.patch_embed
    require(all(side % conv.stride[0] == 0 for side in size) or not embedding.dynamic_img_pad)
    steps = [description.Conv(conv), *_norm(embedding.norm), _tokens(model, size), *_norm(model.norm_pre)]
    return steps + [branch for block in match(model.blocks, nn.Sequential) for branch in describe_block(block)]


def describe_features(model: Any, size: tuple[int, int]) -> list[Any]:
    """Return the layers from an image of this (height, width) to the features that `model.head` takes."""
    require(match(model, VisionTransformer).global_pool in ("token", "avg"))
    steps = describe_tokens(model, size)
    tokens = next(step for step in steps if isinstance(step, description.EmbedTokens))
    count, channels = tokens.table.shape
    if model.global_pool == "token":
        # The last MLP works on each token alone, so it needs to run on the class token only.
        steps.insert(len(steps) - bool(model.blocks), description.TokenMean(channels, 0, 1))
        return [*steps, *_norm(model.norm), *_norm(model.fc_norm)]
    first = 0 if model.pool_include_prefix else tokens.prefix
    return [*steps, *_norm(model.norm), description.TokenMean(channels, first, count - first), *_norm(model.fc_norm)]


def _tokens(model: Any, size: tuple[int, int]) -> description.EmbedTokens:
    """Return the prefix tokens and the positions: what the model's own code makes of patches that are all zero."""
    with torch.no_grad():
        patches = model.patch_embed(torch.zeros(1, model.patch_embed.proj.in_channels, *size))
        require(not model.pos_drop.training)
        table = model._pos_embed(torch.zeros(patches.shape))[0]
    return description.EmbedTokens(table, model.num_prefix_tokens)


def _branch(norm: Any, body: Any, scale: Any) -> Branch:
    alpha = torch.ones_like(description.bias_of(body[1]))
    if not is_fusable(scale, nn.Identity):
        alpha = alpha * match(scale, layers.LayerScale).gamma
    require(alpha.dim() == 1)
    return Branch(match(norm, *_NORMS), body, nn.Identity(), None, alpha, torch.zeros_like(alpha))


def _norm(norm: Any) -> list[nn.LayerNorm]:
    return [] if is_fusable(norm, nn.Identity) else [match(norm, *_NORMS)]


def _require_idle_but(module: nn.Module, *described: str) -> None:
    """Require that all other children do nothing, so that one which a later timm adds is never skipped."""
    others = {name: child for name, child in module._modules.items() if name not in described and child is not None}
    require(all(is_fusable(child, *_IDLE) for child in others.values()))
    # Any output of a gate, even its input, goes through a sigmoid.
    require("gate" not in others)
