"""Fits one student block's BiNorm attention and MLP to the outputs of a teacher's block.

A `stream` is the residual stream: the tokens that pass from branch to branch, as (N, ..., C).
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.least_squares import regress, whitening

# Images in one pass without gradients, and tokens in one step of descent.
CHUNK, _STEP_TOKENS = 32, 512
_PASSES, _RATE = 3, 7e-3
# Filters and norms need a higher rate, as their entries are near 1 and those of matrices near 0.05.
_SMALL_LAYERS_RATE = 1.5e-2


def in_chunks(layer: Any, x: Tensor) -> Tensor:
    """Return layer(x), computed a few images at a time to bound memory."""
    return torch.cat([layer(chunk) for chunk in x.split(CHUNK)])


def deviation(x: Tensor) -> Tensor:
    """Return each channel's standard deviation, raised slightly so that none is near zero."""
    deviations = x[: 4 * CHUNK].flatten(0, -2).std(0)
    return deviations + 0.01 * deviations.mean() + 1e-8


@torch.no_grad()
def fit_attention(
    attention: Any, source: Any, normed: Tensor, stream: Tensor, wanted: Tensor, local: nn.Module | None = None
) -> None:
    """Fit BiNorm attention and any `local` branch, so that the residual stream after them is close to `wanted`.

    Args:
        attention: BiNorm attention with the layers `qkv` and `proj`.
        source: The softmax attention that it replaces, which takes `normed` too.
        normed: The stream after the block's first norm.
        stream: The student's stream before the attention.
        wanted: The teacher's stream after its attention.
        local: A branch that is fitted along with the attention.
    """
    qkv, proj = attention.qkv, attention.proj
    # With whitened inputs and standardized outputs, a few hundred steps do the work of thousands.
    mean = normed.flatten(0, -2).mean(0) * (qkv.bias is not None)
    whiten, unwhiten = whitening(normed - mean, 0.1)
    white, scale = (normed - mean) @ whiten, deviation(wanted - stream)
    _start_from_principal_directions(attention, source, unwhiten)
    proj.weight.normal_(std=0.02)
    if proj.bias is not None:
        proj.bias.copy_((wanted - stream).flatten(0, -2).mean(0) / scale)
    _train(attention, local, white, scale, stream, wanted)
    scale_rows(proj, scale)
    qkv.weight.copy_(qkv.weight @ whiten)
    if qkv.bias is not None:
        qkv.bias.sub_(qkv.weight @ mean)


def _start_from_principal_directions(attention: Any, source: Any, unwhiten: Tensor) -> None:
    """Initialize qkv from the softmax attention: each head takes the top singular vectors of one source head."""
    width, heads = attention.head_dim, attention.num_heads
    q, k, v = (source.qkv.weight @ unwhiten).cpu().unflatten(0, (3, source.num_heads, -1))
    outputs = source.proj.weight.cpu().unflatten(1, (source.num_heads, -1)).transpose(0, 1)
    queries, strengths, keys = torch.linalg.svd(q.mT @ k)
    _, sizes, values = torch.linalg.svd(torch.linalg.qr(outputs).R @ v, full_matrices=False)
    groups = sizes.shape[1] // width
    energy = sizes[:, : groups * width].square().unflatten(1, (groups, width)).sum(2)
    weight = attention.qkv.weight.view(3, heads, width, -1)
    for head, index in enumerate(energy.flatten().topk(heads).indices.tolist()):
        origin, group = divmod(index, groups)
        share = (strengths[origin, :width, None] / strengths[origin, 0].clamp_min(1e-12)).sqrt()
        weight[0, head], weight[1, head] = share * queries[origin].T[:width], share * keys[origin, :width]
        weight[2, head] = values[origin, group * width : (group + 1) * width]
    if attention.qkv.bias is not None:
        # A constant query and key pass on the mean of the values, which is the first term of softmax's series.
        weight[:2, :, -1] = 0
        attention.qkv.bias.zero_().view(3, heads, width)[:2, :, -1] = 2


@torch.enable_grad()
def _train(attention: Any, local: Any, white: Tensor, scale: Tensor, stream: Tensor, wanted: Tensor) -> None:
    """Train the attention and the local branch with Adam, on whitened inputs."""
    groups = [{"params": [attention.qkv.weight, attention.proj.weight], "lr": _RATE}]
    small = [p for p in attention.parameters() if p.dim() == 1] + (list(local.body.parameters()) if local else [])
    optimizer = torch.optim.Adam([*groups, {"params": small, "lr": _SMALL_LAYERS_RATE}], betas=(0.9, 0.95), fused=True)
    size = max(1, _STEP_TOKENS // stream[0, ..., 0].numel())
    batches = [batch for _ in range(_PASSES) for batch in torch.randperm(len(stream)).split(size)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1 - step / len(batches)))
    spread = deviation(wanted)
    for batch in batches:
        found = torch.addcmul(stream[batch], attention(white[batch]), scale)
        found = found + local(found) if local else found
        optimizer.zero_grad()
        # A few tokens of a ViT are far larger than the rest, and would take over a squared error.
        F.smooth_l1_loss(found / spread, wanted[batch] / spread).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def refit_output(layer: nn.Linear, hidden: Any, stream: Tensor, wanted: Tensor) -> Tensor:
    """Refit an MLP's last layer to make up for the new attention's error. Return the residual stream after it.

    Args:
        layer: The last layer, with any layer scale folded in.
        hidden: The layers that compute its input from the stream.
        stream: The student's stream before the MLP.
        wanted: The teacher's stream after its MLP.
    """
    features = [hidden(x) for x in stream.split(CHUNK)]
    chunks = zip(features, stream.split(CHUNK), wanted.split(CHUNK), strict=True)
    weight, bias = regress(((h, y - x - layer(h)) for h, x, y in chunks), 0.05)
    layer.weight.add_(weight)
    if layer.bias is not None:
        layer.bias.add_(bias)
    return stream + torch.cat([layer(h) for h in features])


@torch.no_grad()
def resize_rows(layer: Any, size: float | Tensor) -> Tensor:
    """Rescale each output's weights to this root mean square, and return the layer scale that undoes it."""
    scale = layer.weight.flatten(1).square().mean(1).sqrt().clamp_min(1e-12) / size
    scale_rows(layer, 1 / scale)
    return scale


@torch.no_grad()
def scale_rows(layer: Any, scale: Tensor) -> None:
    """Multiply each output channel's weights and bias by its scale, in place."""
    layer.weight.mul_(scale.view(-1, *[1] * (layer.weight.dim() - 1)))
    if layer.bias is not None:
        layer.bias.mul_(scale)
