"""Turns a trained ViT into a ViBid, or gives it BiNorm attention, block by block and without labels."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from normvit.adapt.attention import RetrofittedAttention, is_softmax_attention
from normvit.adapt.block_fit import deviation, fit_attention, in_chunks, refit_output, resize_rows, scale_rows
from normvit.adapt.stem_fit import fit_stem

# An optimizer's steps have one size for all weights, so fitted layers get weights of the usual size.
_FITTED_SIZE = 0.02
# The number of images on which the stem is fitted and statistics are measured.
_STATISTICS_IMAGES = 192


def is_standard_vit(model: nn.Module) -> bool:
    """Return whether this is timm's ViT or DeiT with the usual blocks, and softmax attention in all of them."""
    return isinstance(model, VisionTransformer) and all(
        type(block) is Block and is_softmax_attention(block.attn) and getattr(block.attn, "gate", None) is None
        for block in model.blocks
    )


@torch.no_grad()
def fit_vibid(vibid: Any, vit: Any, images: Tensor, vit_images: Tensor) -> Iterator[float]:
    """Fit a ViBid, except its classifier, to a ViT. Yield the share of the ViT's variance that each block misses.

    Args:
        vibid: A ViBid of the ViT's depth and width, in eval mode.
        vit: A ViT with layer scales, in eval mode.
        images: Preprocessed images, with sides that 16 divides.
        vit_images: The same images, at the size that gives the ViT the same number of tokens.
    """
    grid, prefix = vibid.stem.pos_embed.shape[2:], vit.num_prefix_tokens
    taught = _embedded(vit, vit_images)
    # Every branch begins with a LayerNorm, so the stream's scale is free. At 1, biases learn as in any other model.
    gain = 1 / taught[:, prefix:].std()

    def as_map(tokens: Tensor) -> Tensor:
        return gain * tokens[:, prefix:].unflatten(1, grid)

    positions = as_map(vit.pos_embed)
    vibid.stem.pos_embed.copy_(positions.permute(0, 3, 1, 2))
    fit_stem(vibid.stem.convs, images[:_STATISTICS_IMAGES], as_map(taught[:_STATISTICS_IMAGES]) - positions)
    stream = in_chunks(vibid.stem, images).permute(0, 2, 3, 1).contiguous()
    for block, source in zip(vibid.stages, vit.blocks, strict=True):
        attended, taught = _run_teacher(source, taught)
        stream = _fit_mixing(block, source, stream, as_map(attended))
        mlp = block.mlp
        for ours, theirs in ((mlp.norm, source.norm2), (mlp.body[0], source.mlp.fc1), (mlp.body[2], source.mlp.fc2)):
            ours.load_state_dict(theirs.state_dict())
        scale_rows(mlp.body[2], gain * source.ls2.gamma)
        stream = refit_output(mlp.body[2], nn.Sequential(mlp.norm, *mlp.body[:2]), stream, as_map(taught))
        mlp.affine.alpha.copy_(resize_rows(mlp.body[2], source.mlp.fc2.weight.std()))
        yield unexplained(stream, as_map(taught))
    vibid.head.norm.load_state_dict(vit.norm.state_dict())


def _fit_mixing(block: Any, source: Any, stream: Tensor, wanted: Tensor) -> Tensor:
    """Fit a ViBid block's attention and depthwise filters to a ViT's, and return the residual stream after them."""
    attn, local = block.attn, block.local
    attn.norm.load_state_dict(source.norm1.state_dict())
    if local is not None:
        _start_local(local, stream, deviation(wanted - stream))
    fit_attention(attn.body, source.attn, attn.norm(stream), stream, wanted, local)
    _rescale_qkv(attn.body.qkv)
    attn.affine.alpha.copy_(resize_rows(attn.body.proj, _FITTED_SIZE))
    stream = stream + in_chunks(attn, stream)
    if local is None:
        return stream
    body = local.body
    local.affine.alpha.mul_(resize_rows(body.conv2, 2 * _FITTED_SIZE))
    _remeasure(body.bn, body.act(body.conv1(local.norm(stream[:_STATISTICS_IMAGES]).permute(0, 3, 1, 2))))
    return stream + in_chunks(local, stream)


def _start_local(local: Any, stream: Tensor, scale: Tensor) -> None:
    """Initialize ViBid's depthwise branch to output zero, with its first filter passing each channel through."""
    normed = F.layer_norm(stream[:_STATISTICS_IMAGES], stream.shape[-1:])
    local.norm.weight.copy_(1 / deviation(normed))
    local.norm.bias.copy_(-normed.mean((0, 1, 2)) * local.norm.weight)
    local.body.conv1.weight.normal_(std=0.05)[:, :, 1, 1] = 1
    local.body.conv1.bias.fill_(1)
    local.body.bn.running_mean.fill_(1)
    local.body.conv2.weight.zero_()
    local.body.conv2.bias.zero_()
    local.affine.alpha.copy_(scale)


def _remeasure(norm: Any, inputs: Tensor) -> None:
    """Set a BatchNorm's running statistics to those of `inputs`, and adjust its affine to keep its outputs."""
    variance, mean = torch.var_mean(inputs, (0, 2, 3))
    slope = norm.weight / (norm.running_var + norm.eps).sqrt()
    norm.bias.add_(slope * (mean - norm.running_mean))
    norm.weight.copy_(slope * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)


@torch.no_grad()
def fit_binorm(vit: Any, images: Tensor) -> Iterator[float]:
    """Replace a ViT's attention with BiNorm fitted to it. Yield the share of the variance that each block misses.

    Args:
        vit: A model that `is_standard_vit` accepts, in eval mode.
        images: Preprocessed images.
    """
    stream = taught = _embedded(vit, images)
    for block in vit.blocks:
        attended, taught = _run_teacher(block, taught)
        source, block.attn = block.attn, RetrofittedAttention(copy.deepcopy(block.attn)).requires_grad_()
        normed = block.norm1(stream)
        fit_attention(block.attn, source, normed, stream, attended)
        _rescale_qkv(block.attn.qkv)
        stream = stream + in_chunks(block.attn, normed)
        _restore_layer_scale(block.ls1, block.attn.proj, _FITTED_SIZE)
        mlp = block.mlp
        if type(mlp) is Mlp and isinstance(mlp.fc2, nn.Linear):
            size = mlp.fc2.weight.std()
            scale_rows(mlp.fc2, block.ls2(stream.new_ones(stream.shape[-1])))
            stream = refit_output(mlp.fc2, nn.Sequential(block.norm2, mlp.fc1, mlp.act, mlp.norm), stream, taught)
            _restore_layer_scale(block.ls2, mlp.fc2, size)
        else:
            stream = stream + in_chunks(nn.Sequential(block.norm2, mlp, block.ls2), stream)
        yield unexplained(stream, taught)


def _restore_layer_scale(scale: Any, layer: nn.Linear, size: float | Tensor) -> None:
    """Rescale a layer's weights to the root mean square `size`, and undo that in the block's LayerScale, if any."""
    if hasattr(scale, "gamma"):
        scale.gamma.copy_(resize_rows(layer, size))


def _rescale_qkv(qkv: nn.Linear) -> None:
    """Rescale the qkv layer to the usual size of weights, which does not change BiNorm's output."""
    scale_rows(qkv, (_FITTED_SIZE / qkv.weight.std()).expand(qkv.out_features))


def _embedded(vit: Any, images: Tensor) -> Tensor:
    """Return the tokens that enter a ViT's first block."""
    return in_chunks(lambda x: vit.norm_pre(vit._pos_embed(vit.patch_embed(x))), images)


def _run_teacher(block: Any, stream: Tensor) -> tuple[Tensor, Tensor]:
    """Run a ViT's block, and return the residual stream after its attention and after its MLP."""
    attended = stream + in_chunks(nn.Sequential(block.norm1, block.attn, block.ls1), stream)
    return attended, attended + in_chunks(nn.Sequential(block.norm2, block.mlp, block.ls2), attended)


def unexplained(found: Tensor, wanted: Tensor) -> float:
    """Return the share of the variance of `wanted` that `found` misses, after normalizing every token."""
    found, wanted = (F.layer_norm(x[:_STATISTICS_IMAGES], x.shape[-1:]).flatten(0, -2) for x in (found, wanted))
    return float(F.mse_loss(found, wanted) / wanted.var(0).mean().clamp_min(1e-12))
