"""MVN's forward Triton kernels: one pass for the moments, a small merge, and one pass to apply them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program, program_tile
from normvit.ops.gpu.mvn_views import SMALL, TILE, fold, position_spans, sizes


@triton.jit
def _sums(
    x: tl.tensor,
    partial: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    S: tl.int64,
    span: tl.int64,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Store the sums of d and d^2 over one span of positions, where d is x minus the sample's first position."""
    part, c = program_tile(C, BLOCK_C)
    x += part // S * P * C
    origin = tl.load(x + c, c < C, 0.0).to(tl.float32)
    first, second = tl.zeros((BLOCK_P, BLOCK_C), tl.float32), tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for start in range(0, span, BLOCK_P):
        p = part % S * span + start + tl.arange(0, BLOCK_P)
        mask = (p < P)[:, None] & (c < C)[None, :]
        d = tl.load(x + p[:, None] * C + c[None, :], mask, 0.0).to(tl.float32) - origin[None, :]
        d = tl.where(mask, d, 0.0)
        first += d
        second += d * d
    tl.store(partial + part * 2 * C + c, tl.sum(first, 0), c < C)
    tl.store(partial + (part * 2 + 1) * C + c, tl.sum(second, 0), c < C)


@triton.jit
def _merge(
    x: tl.tensor,
    partial: tl.tensor,
    instance: tl.tensor,
    batch: tl.tensor,
    N: tl.int64,
    P: tl.int64,
    C: tl.int64,
    S: tl.int64,
    BLOCK_N: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Merge the spans' sums into each sample's (mean, variance), and the batch's (mean, variance, count)."""
    channels = program() * BLOCK_C + tl.arange(0, BLOCK_C)
    c = channels[None, :]
    means, squares = tl.zeros((BLOCK_N, BLOCK_C), tl.float64), tl.zeros((BLOCK_N, BLOCK_C), tl.float64)
    for start in range(0, N, BLOCK_N):
        n = (start + tl.arange(0, BLOCK_N)).to(tl.int64)[:, None]
        mask = (n < N) & (c < C)
        first, second = tl.zeros((BLOCK_N, BLOCK_C), tl.float64), tl.zeros((BLOCK_N, BLOCK_C), tl.float64)
        for s in range(S):
            first += tl.load(partial + (n * S + s) * 2 * C + c, mask, 0.0).to(tl.float64)
            second += tl.load(partial + ((n * S + s) * 2 + 1) * C + c, mask, 0.0).to(tl.float64)
        mean = tl.load(x + n * P * C + c, mask, 0.0).to(tl.float32).to(tl.float64) + first / P
        variance = second / P - (first / P) * (first / P)
        variance = tl.where(variance < 0, 0.0, variance)
        tl.store(instance + n * 2 * C + c, mean, mask)
        tl.store(instance + (n * 2 + 1) * C + c, variance, mask)
        means += mean
        squares += variance + mean * mean
    centre = tl.sum(means, 0) / N
    spread = tl.sum(squares, 0) / N - centre * centre
    tl.store(batch + channels, centre, channels < C)
    tl.store(batch + C + channels, tl.where(spread < 0, 0.0, spread), channels < C)
    tl.store(batch + 2 * C + channels, (tl.zeros((BLOCK_C,), tl.float64) + N) * P, channels < C)


@triton.jit
def _apply(
    x: tl.tensor,
    coefficients: tl.tensor,
    layer_stats: tl.tensor,
    y: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    eps_ln: float,
    CENTRED: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Store MVN's output for one tile of positions, and their layer norm statistics for backward."""
    n, p = program_tile(P, BLOCK_P)
    row = n * P + p
    origin = tl.zeros((BLOCK_P,), tl.float32)
    if CENTRED:
        origin = tl.load(x + row * C, p < P, 0.0).to(tl.float32)
    first, second = tl.zeros((BLOCK_P, BLOCK_C), tl.float32), tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for start in range(0, C, BLOCK_C):
        c = start + tl.arange(0, BLOCK_C)[None, :]
        mask = (p < P)[:, None] & (c < C)
        d = tl.where(mask, tl.load(x + row[:, None] * C + c, mask, 0.0).to(tl.float32) - origin[:, None], 0.0)
        first += d
        second += d * d
    mean = tl.zeros((BLOCK_P,), tl.float32)
    if CENTRED:
        mean = tl.sum(first, 1) / C
    variance = tl.sum(second, 1) / C - mean * mean
    rstd = 1.0 / tl.sqrt(tl.where(variance < 0, 0.0, variance) + eps_ln)
    tl.store(layer_stats + 3 * row, origin, p < P)
    tl.store(layer_stats + 3 * row + 1, rstd, p < P)
    tl.store(layer_stats + 3 * row + 2, -mean * rstd, p < P)
    coefficients += n * 5 * C
    # The tile is still in cache, so this second reading costs no memory traffic.
    for start in range(0, C, BLOCK_C):
        c = start + tl.arange(0, BLOCK_C)[None, :]
        mask = (p < P)[:, None] & (c < C)
        values = tl.load(x + row[:, None] * C + c, mask, 0.0).to(tl.float32)
        layer = (values - origin[:, None] - mean[:, None]) * rstd[:, None]
        mixed = (values - tl.load(coefficients + c, c < C, 0.0)) * tl.load(coefficients + C + c, c < C, 0.0)
        mixed += tl.load(coefficients + 2 * C + c, c < C, 0.0) + layer * tl.load(coefficients + 3 * C + c, c < C, 0.0)
        tl.store(y + row[:, None] * C + c, mixed, mask)


@triton.jit
def _track(
    batch: tl.tensor, mean: tl.tensor, variance: tl.tensor, C: tl.int64, momentum: float, BLOCK_C: tl.constexpr
) -> None:
    """Move the running mean and unbiased variance toward the batch's."""
    c = program() * BLOCK_C + tl.arange(0, BLOCK_C)
    count = tl.load(batch + 2 * C + c, c < C, 2.0)
    old_mean, old_variance = tl.load(mean + c, c < C, 0.0), tl.load(variance + c, c < C, 0.0)
    unbiased = tl.load(batch + C + c, c < C, 0.0) * count / (count - 1)
    tl.store(mean + c, old_mean + (tl.load(batch + c, c < C, 0.0) - old_mean) * momentum, c < C)
    tl.store(variance + c, old_variance + (unbiased - old_variance) * momentum, c < C)


def mvn_moments(x: Tensor, instance: Tensor, batch: Tensor) -> None:
    N, P, C = sizes(x)
    programs, S, span = position_spans(N, P, C)
    partial = x.new_empty((N, S, 2, C), dtype=torch.float32)
    launch(_sums, programs, x, partial, P, C, S, span, **TILE)
    launch(_merge, ceil_div(C, SMALL["BLOCK_C"]), x, partial, instance, batch, N, P, C, S, **SMALL)


def mvn_apply(
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    layer_stats: Tensor,
    y: Tensor,
) -> None:
    """Write MVN's output to y. Its layer norm is LayerNorm if `groups` is 0, and RMSNorm if it is -1."""
    N, P, C = sizes(x)
    coefficients = fold(x, parameters, instance, batch, eps)
    programs = N * ceil_div(P, TILE["BLOCK_P"])
    launch(_apply, programs, x, coefficients, layer_stats, y, P, C, eps[1], CENTRED=groups == 0, **TILE)


def mvn_track(batch: Tensor, momentum: float, mean: Tensor, variance: Tensor) -> None:
    C, BLOCK_C = len(mean), TILE["BLOCK_C"]
    launch(_track, ceil_div(C, BLOCK_C), batch, mean, variance, C, float(momentum), BLOCK_C=BLOCK_C)
