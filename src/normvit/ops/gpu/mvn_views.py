"""Helpers of MVN's forward and backward Triton kernels, over N samples, P positions and C channels.

The batch and instance views normalize x to (x - pivot + offset) * rstd. The pivot is the instance mean rounded to
float32: subtracting it first is exact where the mean dwarfs the spread.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program_tile, spans

# Tiles of the passes over x, and of the small steps between them.
TILE = {"BLOCK_P": 32, "BLOCK_C": 64}
SMALL = {"BLOCK_N": 32, "BLOCK_C": 16}
_MAX_SPANS = 64


def sizes(x: Tensor) -> tuple[int, int, int]:
    """Return the samples N, positions P and channels C of (N, ..., C)."""
    return len(x), x.numel() // (len(x) * x.shape[-1]), x.shape[-1]


def pooled_epsilons(eps: list[float]) -> tuple[float, float, float]:
    """Return the batch norm's eps, the instance norm's eps, and the relative eps that caps the batch norm."""
    return eps[0], eps[2], eps[3] if len(eps) > 3 else 0.0


def position_spans(N: int, P: int, C: int) -> tuple[int, int, int]:
    """Split a sum over positions. Return the number of programs, the spans in each sample, and a span's length."""
    columns = N * ceil_div(C, TILE["BLOCK_C"])
    S, span = spans(P, TILE["BLOCK_P"], columns, _MAX_SPANS)
    return columns * S, S, span


@triton.jit
def pooled(
    instance: tl.tensor,
    batch: tl.tensor,
    n: tl.tensor,
    c: tl.tensor,
    mask: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    eps_bn: float,
    eps_in: float,
    eps_relative: float,
) -> Any:
    """Return, in float64, what writes MVN's batch and instance norms as (x - pivot + offset) * rstd.

    These are the pivot, which is the sample's mean rounded to float32, then each norm's offset and rstd.
    """
    mean = tl.load(instance + n * 2 * C + c, mask, 0.0)
    variance = tl.load(instance + (n * 2 + 1) * C + c, mask, 1.0)
    pivot = mean.to(tl.float32).to(tl.float64)
    offset_bn = pivot - tl.load(batch + c, c < C, 0.0)
    variance_bn, floor = tl.load(batch + C + c, c < C, 1.0) + eps_bn, eps_relative * (variance + offset_bn * offset_bn)
    rstd_bn = 1.0 / tl.sqrt(tl.where(floor > variance_bn, floor, variance_bn))
    # Over one position the instance view is 0.
    return pivot, offset_bn, rstd_bn, pivot - mean, tl.where(P > 1, 1.0 / tl.sqrt(variance + eps_in), 0.0)


@triton.jit
def _fold(
    parameters: tl.tensor,
    instance: tl.tensor,
    batch: tl.tensor,
    sums: tl.tensor,
    batch_sums: tl.tensor,
    coefficients: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    eps_bn: float,
    eps_in: float,
    eps_relative: float,
    BLOCK_C: tl.constexpr,
) -> None:
    """Store MVN's combined batch and instance norm coefficients for one sample and one tile of channels."""
    n, c = program_tile(C, BLOCK_C)
    views = pooled(instance, batch, n, c, c < C, P, C, eps_bn, eps_in, eps_relative)
    pivot, offset_bn, rstd_bn, offset_in, rstd_in = views
    weight = tl.load(parameters + 3 * C + c, c < C, 0.0)
    scale_bn = tl.load(parameters + c, c < C, 0.0) * weight * rstd_bn
    scale_in = tl.load(parameters + 2 * C + c, c < C, 0.0) * weight * rstd_in
    coefficients += n * 5 * C + c
    if sums is None:
        shift = scale_bn * offset_bn + scale_in * offset_in + tl.load(parameters + 4 * C + c, c < C, 0.0)
    else:
        slope = -scale_in * rstd_in * tl.load(sums + (n * 2 + 1) * C + c, c < C, 0.0) / P
        shift = slope * offset_in - scale_in * tl.load(sums + n * 2 * C + c, c < C, 0.0) / P
        if batch_sums is not None:
            count = tl.load(batch + 2 * C + c, c < C, 1.0)
            slope_bn = -scale_bn * rstd_bn * tl.load(batch_sums + C + c, c < C, 0.0) / count
            shift += slope_bn * offset_bn - scale_bn * tl.load(batch_sums + c, c < C, 0.0) / count
            slope += slope_bn
        tl.store(coefficients + 4 * C, slope, c < C)
    tl.store(coefficients, pivot, c < C)
    tl.store(coefficients + C, scale_bn + scale_in, c < C)
    tl.store(coefficients + 2 * C, shift, c < C)
    tl.store(coefficients + 3 * C, tl.load(parameters + C + c, c < C, 0.0) * weight, c < C)


def fold(x: Tensor, parameters: Tensor, instance: Tensor, batch: Tensor, eps: list[float], *sums: Any) -> Tensor:
    """Combine MVN's batch and instance norms into (N, 5, C) coefficients: pivot, scale, shift, layer gain, slope.

    In forward, the norms and the bias are (x - pivot) * scale + shift. In backward, which passes the samples' and the
    batch's `sums`, their gradient is g * scale + (x - pivot) * slope + shift.
    """
    (N, P, C), BLOCK_C = sizes(x), TILE["BLOCK_C"]
    coefficients = x.new_empty((N, 5, C), dtype=torch.float32)
    tensors = (parameters, instance, batch, *(sums or (None, None)), coefficients)
    launch(_fold, N * ceil_div(C, BLOCK_C), *tensors, P, C, *pooled_epsilons(eps), BLOCK_C=BLOCK_C)
    return coefficients


@triton.jit
def layer_statistics(layer_stats: tl.tensor, row: tl.tensor, mask: tl.tensor) -> Any:
    """Return the pivot, rstd and shift that give each position's layer norm as (x - pivot) * rstd + shift."""
    pivot = tl.load(layer_stats + 3 * row, mask, 0.0)
    rstd = tl.load(layer_stats + 3 * row + 1, mask, 0.0)
    return pivot[:, None], rstd[:, None], tl.load(layer_stats + 3 * row + 2, mask, 0.0)[:, None]
