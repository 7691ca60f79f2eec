"""Reads MVN's learned mixing weights, and applies its three norms (batch, layer, instance) to an image."""

import numpy as np
import torch
from torch import Tensor, nn

from normvit.layers import MultiViewNorm
from normvit.layers.mvn import VIEWS


def mean_alphas(model: nn.Module) -> dict[str, list[float]]:
    """Return each block's alpha_bn, alpha_ln and alpha_in, averaged over its channels and its MVN layers."""
    blocks: dict[str, list[Tensor]] = {}
    for name, module in model.named_modules():
        if isinstance(module, MultiViewNorm):
            block = name.partition("levels.body.")[2] or name
            blocks.setdefault(block.rpartition(".")[0] or block, []).append(module.stacked_parameters()[:3].mean(1))
    return {name: torch.stack(rows).mean(0).tolist() for name, rows in blocks.items()}


def normalized_views(pixels: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...]) -> dict[str, np.ndarray]:
    """Return (H, W, 3) bytes under each of the three norms. Batch norm uses the data set's mean and std."""
    x = pixels / 255.0

    def over(axes: int | tuple[int, int]) -> np.ndarray:
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    return dict(zip(VIEWS, ((x - mean) / std, over(2), over((0, 1))), strict=True))


def mixed(views: dict[str, np.ndarray], alphas: list[float]) -> tuple[np.ndarray, list[float]]:
    """Return the three normalized images blended by `alphas`, and the share that each got."""
    shares = np.array(alphas) / max(np.abs(alphas).sum(), 1e-12)
    return np.tensordot(shares, np.stack(list(views.values())), 1), shares.tolist()
