"""Ridge regression and whitening, for fitting linear layers in closed form."""

from collections.abc import Iterable

import torch
from torch import Tensor


def regress(pairs: Iterable[tuple[Tensor, Tensor]], ridge: float) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the ridge regression from each pair's first tensor to its second.

    Args:
        pairs: Inputs (..., I) and outputs (..., O), a batch at a time.
        ridge: The penalty on the weights, as a share of the inputs' mean variance.
    """
    count = 0
    sums: list[Tensor] = []
    for inputs, outputs in pairs:
        x, y = inputs.flatten(0, -2).float(), outputs.flatten(0, -2).float()
        if not count:
            # Sums around a point near the mean keep their precision.
            origin = x.mean(0)
        x = x - origin
        moments = [x.sum(0), y.sum(0), x.T @ x, x.T @ y]
        sums = [total + moment for total, moment in zip(sums, moments, strict=True)] if count else moments
        count += len(x)
    mean_x, mean_y, xx, xy = (total.cpu().double() / count for total in sums)
    covariance = xx - mean_x.outer(mean_x)
    covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-10)
    weight = torch.linalg.solve(covariance, xy - mean_x.outer(mean_y)).T
    return weight.to(origin), (mean_y - weight @ (mean_x + origin.cpu())).to(origin)


def whitening(x: Tensor, damping: float) -> tuple[Tensor, Tensor]:
    """Return the symmetric matrix that decorrelates the channels of a centred `x`, and its inverse.

    Args:
        x: (..., C).
        damping: The share of the mean variance that is added to every direction, so that none is blown up.
    """
    x = x.flatten(0, -2)
    variances, axes = torch.linalg.eigh((x.T @ x).cpu().double() / len(x))
    deviations = (variances.clamp_min(0) + damping * variances.mean() + 1e-10).sqrt()
    return ((axes / deviations) @ axes.T).to(x), ((axes * deviations) @ axes.T).to(x)
