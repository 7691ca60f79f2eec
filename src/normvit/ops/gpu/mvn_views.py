"""Helpers of MVN's forward and backward Triton kernels, over N samples, P positions and C channels.

The batch and instance views normalize x to (x - pivot + offset) * rstd. The pivot is the instance mean rounded to
float32: subtracting it first is exact where the mean dwarfs the spread.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, spans

# Tiles of the passes over x, and of the small steps between them.
TILE = {"BLOCK_P": 32, "BLOCK_C": 64}
SMALL = {"BLOCK_N": 32, "BLOCK_C": 16}
_MAX_SPANS = 64


def sizes(x: Tensor) -> tuple[int, int, int]:
    """Return the samples N, positions P and channels C of (N, ..., C)."""
    return len(x), x.numel() // (len(x) * x.shape[-1]), x.shape[-1]


def pooled_epsilons(eps: list[float]) -> tuple[float, float, float]:
    """Return the eps of the batch view and of the instance view, and the relative eps, as `pooled` takes them."""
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
    """Return the pivot, then the offset and rstd of the batch view and of the instance view, in float64."""
    mean = tl.load(instance + n * 2 * C + c, mask, 0.0)
    variance = tl.load(instance + (n * 2 + 1) * C + c, mask, 1.0)
    pivot = mean.to(tl.float32).to(tl.float64)
    offset_bn = pivot - tl.load(batch + c, c < C, 0.0)
    variance_bn, floor = tl.load(batch + C + c, c < C, 1.0) + eps_bn, eps_relative * (variance + offset_bn * offset_bn)
    rstd_bn = 1.0 / tl.sqrt(tl.where(floor > variance_bn, floor, variance_bn))
    # Over one position the instance view is 0.
    return pivot, offset_bn, rstd_bn, pivot - mean, tl.where(P > 1, 1.0 / tl.sqrt(variance + eps_in), 0.0)


@triton.jit
def gain(parameters: tl.tensor, view: tl.constexpr, c: tl.tensor, C: tl.int64) -> tl.tensor:
    """Return alpha * weight of view 0 (batch), 1 (layer) or 2 (instance)."""
    return tl.load(parameters + view * C + c, c < C, 0.0) * tl.load(parameters + 3 * C + c, c < C, 0.0)


@triton.jit
def layer_statistics(layer_stats: tl.tensor, row: tl.tensor, mask: tl.tensor) -> Any:
    """Return the pivot, rstd and shift that give each position's layer view as (x - pivot) * rstd + shift."""
    pivot = tl.load(layer_stats + 3 * row, mask, 0.0)
    rstd = tl.load(layer_stats + 3 * row + 1, mask, 0.0)
    return pivot[:, None], rstd[:, None], tl.load(layer_stats + 3 * row + 2, mask, 0.0)[:, None]
