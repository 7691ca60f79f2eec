"""Fits one block's BiNorm and MLP, so that they turn the student's own stream into the teacher's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.least_squares import regress, whitening

# Images in one pass without gradients, and tokens in one step of descent.
CHUNK, _STEP_TOKENS = 32, 512
_PASSES, _RATE = 3, 7e-3
# Filters and norms have entries near 1, and matrices near 0.05.
_SMALL_LAYERS_RATE = 1.5e-2


def in_chunks(layer: Any, x: Tensor) -> Tensor:
    return torch.cat([layer(chunk) for chunk in x.split(CHUNK)])


def deviation(x: Tensor) -> Tensor:
    """Of each channel, and never near zero."""
    deviations = x[: 4 * CHUNK].flatten(0, -2).std(0)
    return deviations + 0.01 * deviations.mean() + 1e-8


@torch.no_grad()
def fit_attention(
    attention: Any, source: Any, normed: Tensor, stream: Tensor, wanted: Tensor, local: nn.Module | None = None
) -> None:
    """Brings `stream + attention(normed)`, with `local` as a second residual branch, near `wanted`.

    Args:
        attention: BiNorm attention with the layers `qkv` and `proj`.
        source: The softmax attention that it replaces, which takes `normed` too.
        normed: The stream after the block's first norm.
        stream: The student's, (N, ..., C).
        wanted: The teacher's, after its attention.
        local: A branch that is fitted along with the attention.
    """
    qkv, proj = attention.qkv, attention.proj
    # On white inputs and outputs of one size, a few hundred steps do what would take thousands.
    mean = normed.flatten(0, -2).mean(0) * (qkv.bias is not None)
    whiten, colour = whitening(normed - mean, 0.1)
    white, scale = (normed - mean) @ whiten, deviation(wanted - stream)
    _start_from_principal_directions(attention, source, colour)
    proj.weight.normal_(std=0.02)
    if proj.bias is not None:
        proj.bias.copy_((wanted - stream).flatten(0, -2).mean(0) / scale)
    _descend(attention, local, white, scale, stream, wanted)
    scale_rows(proj, scale)
    qkv.weight.copy_(qkv.weight @ whiten)
    if qkv.bias is not None:
        qkv.bias.sub_(qkv.weight @ mean)


def _start_from_principal_directions(attention: Any, source: Any, colour: Tensor) -> None:
    """Each head takes a source head's strongest query-key pairs, and the strongest values that no head has yet."""
    width, heads = attention.head_dim, attention.num_heads
    q, k, v = (source.qkv.weight @ colour).cpu().unflatten(0, (3, source.num_heads, -1))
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
def _descend(attention: Any, local: Any, white: Tensor, scale: Tensor, stream: Tensor, wanted: Tensor) -> None:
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
    """Corrects an MLP's last layer for what the new attention got wrong. Returns the stream after the MLP.

    Args:
        layer: The last layer, with any layer scale folded in.
        hidden: Gives its input from the stream.
        stream: The student's, before the MLP.
        wanted: The teacher's, after it.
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
    """Gives each output's weights this root mean square. Returns the layer scale that undoes it."""
    scale = layer.weight.flatten(1).square().mean(1).sqrt().clamp_min(1e-12) / size
    scale_rows(layer, 1 / scale)
    return scale


@torch.no_grad()
def scale_rows(layer: Any, scale: Tensor) -> None:
    layer.weight.mul_(scale.view(-1, *[1] * (layer.weight.dim() - 1)))
    if layer.bias is not None:
        layer.bias.mul_(scale)
