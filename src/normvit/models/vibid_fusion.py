"""Recognizes the parts of ViBid that a fused training kernel may stand in for. Any other part runs layer by layer."""

from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from normvit.layers.binorm import BiNormAttention
from normvit.ops.batch_norm import batch_norm, can_fuse_batch_norm, is_plain_gelu
from normvit.ops.branches import Body
from normvit.ops.branches.vibid import residual_branch
from normvit.ops.branches.vibid_bodies import AttentionBody, LocalBody, MlpBody
from normvit.ops.depthwise import is_plain_filter
from normvit.ops.dispatch import are_kernel_parameters, is_plain
from normvit.ops.matmul import Matmul, autocast_dtype

Match = tuple[Body, list[Tensor]] | None


def match_attention(x: Tensor, body: Any) -> Match:
    if is_plain(body, BiNormAttention) and body.kind == "binorm" and _are_linear(body.qkv, body.proj):
        return AttentionBody(Matmul.for_rows(x, autocast_dtype(x)), body.num_heads), _weights_and_biases(
            body.qkv, body.proj
        )
    return None


def match_mlp(x: Tensor, body: Any) -> Match:
    if is_plain(body, nn.Sequential) and len(body) == 3:
        first, activation, second = body
        if _are_linear(first, second) and is_plain_gelu(activation):
            return MlpBody(Matmul.for_rows(x, autocast_dtype(x))), _weights_and_biases(first, second)
    return None


def match_local(x: Tensor, body: Any) -> Match:
    """For a body that is known to be a plain `LocalConvs`."""
    filters = all(is_plain_filter(conv) and conv.kernel_size == (3, 3) for conv in (body.conv1, body.conv2))
    if filters and is_plain_gelu(body.act) and can_fuse_batch_norm(x, body.bn):
        return LocalBody(body.bn), _weights_and_biases(body.conv1, body.bn, body.conv2)
    return None


def add_fused(x: Tensor, branch: Any, match: Match) -> Tensor | None:
    """x + branch(x) for a plain `Branch` with a plain `Affine`, or None if a kernel cannot give that."""
    norm, affine, drop_path = branch.norm, branch.affine, branch.drop_path
    if match is None or not (is_plain(norm, nn.LayerNorm) and is_plain(drop_path, DropPath)):
        return None
    body, parameters = match
    dtype = torch.float32 if isinstance(body, LocalBody) else autocast_dtype(x)
    if x.dtype != torch.float32 or dtype == torch.float16 or norm.normalized_shape != x.shape[-1:]:
        return None
    if not are_kernel_parameters(norm.weight, norm.bias, affine.alpha, affine.beta, *parameters):
        return None
    keep = drop_path(x.new_ones(len(x))) if drop_path.training and drop_path.drop_prob else None
    return residual_branch(x, norm, body, dtype, parameters, affine.alpha, affine.beta, keep)


def run_stem(layers: Any, x: Tensor) -> Tensor:
    """layers(x) over (N, C, H, W), with each BatchNorm and the GELU after it as one op."""
    if not is_plain(layers, nn.Sequential):
        return layers(x)
    remaining = list(layers)
    while remaining:
        layer = remaining.pop(0)
        if x.dim() == 4 and can_fuse_batch_norm(x.permute(0, 2, 3, 1), layer):
            gelu = bool(remaining) and is_plain_gelu(remaining[0])
            x, remaining = batch_norm(x.permute(0, 2, 3, 1), layer, gelu).permute(0, 3, 1, 2), remaining[int(gelu) :]
        else:
            x = layer(x)
    return x


def _are_linear(*layers: nn.Module) -> bool:
    return all(is_plain(layer, nn.Linear) for layer in layers)


def _weights_and_biases(*layers: Any) -> list[Tensor]:
    return [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
