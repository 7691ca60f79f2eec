"""Makes ViBid's four convolutions compute a ViT's linear patch embedding, in closed form.

gelu(z) - gelu(-z) = z, so a pair of channels with opposite signs carries one number through unchanged. Each
convolution reads 2 x 2 positions and keeps those of their principal components that the embedding needs most.
"""

from typing import Any

import torch
from torch import Tensor

from normvit.adapt.least_squares import regress, whitening

STRIDE = 16


def _merged(x: Tensor, side: int = 2) -> Tensor:
    """Merge each side x side square of (N, H, W, C) into one position with more channels."""
    return x.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3)


@torch.no_grad()
def fit_stem(layers: Any, images: Tensor, embedded: Tensor) -> None:
    """Set the weights of a stem's convolutions and BatchNorms, so that it maps `images` to `embedded`.

    Args:
        layers: The stem's `convs`.
        images: (N, 3, H, W), with sides that 16 divides.
        embedded: What the stem should give, (N, H / 16, W / 16, C).
    """
    x = images.permute(0, 2, 3, 1)
    # From a patch's positions to the embedding: (C, rows, columns, channels).
    readout = regress([(_merged(x, STRIDE), embedded)], 1e-4)[0].unflatten(1, (STRIDE, STRIDE, -1))
    for index in range(3):
        x, readout = _merged(x), _merged(readout)
        mean = x.mean((0, 1, 2))
        whiten, unwhiten = whitening(x - mean, 1e-4)
        needs = (readout @ unwhiten).flatten(0, 2)
        conv, norm = layers[3 * index], layers[3 * index + 1]
        axes = torch.linalg.eigh((needs.T @ needs).cpu())[1].flip(1)[:, : conv.out_channels // 2].to(x)
        filters = (whiten @ axes).T
        x, readout = (x - mean) @ filters.T, readout @ unwhiten @ axes
        variance = x.var((0, 1, 2))
        _set_filters(conv, torch.cat([filters, -filters]), paired=index > 0)
        _subtract_mean_only(norm, torch.cat([filters @ mean, -filters @ mean]), variance.repeat(2))
    x = _merged(x)
    filters, bias = regress([(x, embedded)], 1e-4)
    found = (x @ filters.T).flatten(0, 2)
    _set_filters(layers[9], filters, paired=True)
    _subtract_mean_only(layers[10], found.mean(0), found.var(0))
    layers[10].bias.copy_(found.mean(0) + bias)


def _set_filters(conv: Any, filters: Tensor, paired: bool) -> None:
    """Write 2 x 2 filters into the last rows and columns of a 3 x 3 convolution, which never lie on the padding."""
    filters = filters.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)
    filters = torch.cat([filters, -filters], 1) if paired else filters
    conv.weight.zero_()[: len(filters), : filters.shape[1], 1:, 1:] = filters


def _subtract_mean_only(norm: Any, mean: Tensor, variance: Tensor) -> None:
    """Set a BatchNorm to subtract this mean and leave the scale alone, in training as in eval mode."""
    norm.reset_parameters()
    norm.running_mean[: len(mean)], norm.running_var[: len(mean)] = mean, variance
    norm.weight.copy_((norm.running_var + norm.eps).sqrt())
