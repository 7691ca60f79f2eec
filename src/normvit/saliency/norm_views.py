"""MVN's learned mix, and an image as each of its views sees it."""

import numpy as np
import torch
from torch import Tensor, nn

from normvit.layers import MultiViewNorm
from normvit.layers.mvn import VIEWS


def mean_alphas(model: nn.Module) -> dict[str, list[float]]:
    """alpha_bn, alpha_ln and alpha_in of each block, averaged over its channels and its MVN layers."""
    blocks: dict[str, list[Tensor]] = {}
    for name, module in model.named_modules():
        if isinstance(module, MultiViewNorm):
            block = name.partition("levels.body.")[2] or name
            blocks.setdefault(block.rpartition(".")[0] or block, []).append(module.stacked_parameters()[:3].mean(1))
    return {name: torch.stack(rows).mean(0).tolist() for name, rows in blocks.items()}


def normalized_views(pixels: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...]) -> dict[str, np.ndarray]:
    """Of (H, W, 3) bytes. The batch view takes the data's statistics, as a model does outside training."""
    x = pixels / 255.0

    def over(axes: int | tuple[int, int]) -> np.ndarray:
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    return dict(zip(VIEWS, ((x - mean) / std, over(2), over((0, 1))), strict=True))


def mixed(views: dict[str, np.ndarray], alphas: list[float]) -> tuple[np.ndarray, list[float]]:
    """The views in the ratio of the alphas, and that ratio."""
    shares = np.array(alphas) / max(np.abs(alphas).sum(), 1e-12)
    return np.tensordot(shares, np.stack(list(views.values())), 1), shares.tolist()
