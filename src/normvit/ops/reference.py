"""Every operation in ordinary PyTorch, as the papers write it. The kernels are tested against these."""

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops.ranks import pool_moments


def at_least_float32(x: Tensor) -> Tensor:
    """Return x as float32, unless it is float64."""
    return x if x.dtype == torch.float64 else x.float()


def star_relu(x: Tensor, affine: Tensor) -> Tensor:
    """scale * relu(x)^2 + bias, with `affine` holding (scale, bias)."""
    return affine[0] * F.relu(x).square() + affine[1]


def moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance over these axes."""
    mean = x.mean(axes, keepdim=True)
    return mean, (x - mean).square().mean(axes, keepdim=True)


def layer_view(x: Tensor, eps: float, groups: int) -> Tensor:
    """Normalize (N, P, C) with no affine: LayerNorm if `groups` is 0, RMSNorm if it is -1, and else GroupNorm."""
    if groups == 0:
        return F.layer_norm(x, [x.shape[2]], eps=eps)
    if groups < 0:
        return x * torch.rsqrt(x.square().mean(2, keepdim=True) + eps)
    grouped = x.unflatten(2, [groups, x.shape[2] // groups])
    mean, variance = moments(grouped, [1, 3])
    return ((grouped - mean) * torch.rsqrt(variance + eps)).flatten(2)


def mvn(
    x: Tensor, parameters: Tensor, running: Tensor | None, eps: list[float], groups: int, group_name: str
) -> tuple[Tensor, Tensor]:
    """Return MVN of (N, ..., C), the paper's equations 3 to 6, and the batch's (mean, variance, count).

    `parameters` has the rows alpha_bn, alpha_ln, alpha_in, weight and bias. `eps` has one value for each view, and
    may have a fourth, the relative eps. The batch view's variance is then at least that share of each sample's mean
    squared deviation, which bounds the view. Like the running statistics, this floor is a constant in backward.
    `running` replaces the batch's mean and variance. `group_name` names a process group to pool them over.
    """
    positions = at_least_float32(x).unsqueeze(1).flatten(1, -2)
    if running is None:
        mean, variance = moments(positions, [0, 1])
        count = torch.ones_like(mean) * (positions.shape[0] * positions.shape[1])
        batch = torch.cat([mean, variance, count]).squeeze(1)
        if not torch.jit.is_scripting() and group_name != "":
            batch = pool_moments(batch, group_name)
    else:
        batch = torch.cat([running, torch.ones_like(running[:1])]).to(positions.dtype)
    mean, variance = moments(positions, [1])
    batch_variance = batch[1] + eps[0]
    if len(eps) > 3 and eps[3] > 0:
        batch_variance = torch.maximum(batch_variance, eps[3] * (variance + (mean - batch[0]).square()).detach())
    x_bn = (positions - batch[0]) * torch.rsqrt(batch_variance)
    x_ln = layer_view(positions, eps[1], groups)
    x_in = (positions - mean) * torch.rsqrt(variance + eps[2])
    y = (parameters[0] * x_bn + parameters[1] * x_ln + parameters[2] * x_in) * parameters[3] + parameters[4]
    return y.reshape(x.shape).to(x.dtype), batch


def depthwise(x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str) -> Tensor:
    """filters(scale * activation(x) + shift) + bias over (N, H, W, C), with `affine` holding those three rows.

    `layout` has four numbers for each group of channels: its width, its filter's rows and columns, and the length of a
    1 x k strip that follows, or 0. `taps` has the filters, flattened, in that order.
    """
    activated = F.relu(x).square() if activation == "squared_relu" else x
    groups = (affine[0] * activated + affine[1]).permute(0, 3, 1, 2).split(layout[::4], dim=1)
    mixed, at = [], 0
    for index, group in enumerate(groups):
        width, rows, cols, strip = layout[4 * index : 4 * index + 4]
        for size in [(rows, cols), (1, strip)] if strip else [(rows, cols)]:
            weight = taps[at : at + width * size[0] * size[1]].view(width, 1, *size)
            group, at = F.conv2d(group, weight, padding="same", groups=width), at + weight.numel()
        mixed.append(group)
    return (torch.cat(mixed, dim=1).permute(0, 2, 3, 1) + affine[2]).to(x.dtype)


def l2_normalize(x: Tensor, axis: int) -> Tensor:
    """Scale vectors to length 1. A zero vector stays zero and gets no gradient, where F.normalize gives 1e12."""
    squares = x.square().sum(axis, keepdim=True)
    return x * (torch.rsqrt(squares.clamp_min(1e-24)) * (squares > 1e-24))


def binorm(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """l2(q) @ l2(k^T v) over (..., tokens, d), in at least float32."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
        if not q.is_meta and torch.is_autocast_enabled(q.device.type):
            with torch.autocast(q.device.type, enabled=False):
                return binorm(q, k, v)
    context = at_least_float32(k).transpose(-2, -1) @ at_least_float32(v)
    return (l2_normalize(at_least_float32(q), -1) @ l2_normalize(context, -2)).to(q.dtype)


def binorm_tokens_first(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Return `binorm` of tensors in the kernels' order, (N, tokens, heads, d)."""
    return binorm(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)
