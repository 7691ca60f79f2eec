"""MVN forward: one pass for the moments, a small merge, and one pass to apply them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program
from normvit.ops.gpu.mvn_views import SMALL, TILE, gain, pooled, position_spans, sizes


@triton.jit
def _sums(
    x: tl.tensor, partial: tl.tensor, P: int, C: int, S: int, span: int, BP: tl.constexpr, BC: tl.constexpr
) -> None:
    """Of d and d^2 over one span of positions, where d is x less its value at the sample's first position."""
    part = program() // tl.cdiv(C, BC)
    c = program() % tl.cdiv(C, BC) * BC + tl.arange(0, BC)
    x += part // S * P * C
    origin = tl.load(x + c, c < C, 0.0).to(tl.float32)
    first, second = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.float32)
    for start in range(0, span, BP):
        p = part % S * span + start + tl.arange(0, BP)
        inside = (p < P)[:, None] & (c < C)[None, :]
        d = tl.load(x + p[:, None] * C + c[None, :], inside, 0.0).to(tl.float32) - origin[None, :]
        d = tl.where(inside, d, 0.0)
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
    N: int,
    P: int,
    C: int,
    S: int,
    BN: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    channels = program() * BC + tl.arange(0, BC)
    c = channels[None, :]
    means, squares = tl.zeros((BN, BC), tl.float64), tl.zeros((BN, BC), tl.float64)
    for start in range(0, N, BN):
        n = (start + tl.arange(0, BN)).to(tl.int64)[:, None]
        inside = (n < N) & (c < C)
        first, second = tl.zeros((BN, BC), tl.float64), tl.zeros((BN, BC), tl.float64)
        for s in range(S):
            first += tl.load(partial + (n * S + s) * 2 * C + c, inside, 0.0).to(tl.float64)
            second += tl.load(partial + ((n * S + s) * 2 + 1) * C + c, inside, 0.0).to(tl.float64)
        mean = tl.load(x + n * P * C + c, inside, 0.0).to(tl.float32).to(tl.float64) + first / P
        variance = second / P - (first / P) * (first / P)
        variance = tl.where(variance < 0, 0.0, variance)
        tl.store(instance + n * 2 * C + c, mean, inside)
        tl.store(instance + (n * 2 + 1) * C + c, variance, inside)
        means += mean
        squares += variance + mean * mean
    centre = tl.sum(means, 0) / N
    spread = tl.sum(squares, 0) / N - centre * centre
    tl.store(batch + channels, centre, channels < C)
    tl.store(batch + C + channels, tl.where(spread < 0, 0.0, spread), channels < C)
    tl.store(batch + 2 * C + channels, (tl.zeros((BC,), tl.float64) + N) * P, channels < C)


@triton.jit
def _fold(
    parameters: tl.tensor,
    instance: tl.tensor,
    batch: tl.tensor,
    folded: tl.tensor,
    P: int,
    C: int,
    eps_bn: float,
    eps_in: float,
    BC: tl.constexpr,
) -> None:
    """The batch view, the instance view and the bias as (x - pivot) * scale + shift."""
    n = program() // tl.cdiv(C, BC)
    c = program() % tl.cdiv(C, BC) * BC + tl.arange(0, BC)
    pivot, offset_bn, rstd_bn, offset_in, rstd_in = pooled(instance, batch, n, c, c < C, P, C, eps_bn, eps_in)
    scale_bn, scale_in = gain(parameters, 0, c, C) * rstd_bn, gain(parameters, 2, c, C) * rstd_in
    shift = scale_bn * offset_bn + scale_in * offset_in + tl.load(parameters + 4 * C + c, c < C, 0.0)
    folded += n * 4 * C + c
    tl.store(folded, pivot, c < C)
    tl.store(folded + C, scale_bn + scale_in, c < C)
    tl.store(folded + 2 * C, shift, c < C)
    tl.store(folded + 3 * C, gain(parameters, 1, c, C), c < C)


@triton.jit
def _apply(
    x: tl.tensor,
    folded: tl.tensor,
    rows: tl.tensor,
    y: tl.tensor,
    P: int,
    C: int,
    eps_ln: float,
    CENTRED: tl.constexpr,
    BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    n = program() // tl.cdiv(P, BP)
    p = program() % tl.cdiv(P, BP) * BP + tl.arange(0, BP)
    row = n * P + p
    origin = tl.zeros((BP,), tl.float32)
    if CENTRED:
        origin = tl.load(x + row * C, p < P, 0.0).to(tl.float32)
    first, second = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.float32)
    for start in range(0, C, BC):
        c = start + tl.arange(0, BC)[None, :]
        inside = (p < P)[:, None] & (c < C)
        d = tl.where(inside, tl.load(x + row[:, None] * C + c, inside, 0.0).to(tl.float32) - origin[:, None], 0.0)
        first += d
        second += d * d
    mean = tl.zeros((BP,), tl.float32)
    if CENTRED:
        mean = tl.sum(first, 1) / C
    variance = tl.sum(second, 1) / C - mean * mean
    rstd = 1.0 / tl.sqrt(tl.where(variance < 0, 0.0, variance) + eps_ln)
    tl.store(rows + 3 * row, origin, p < P)
    tl.store(rows + 3 * row + 1, rstd, p < P)
    tl.store(rows + 3 * row + 2, -mean * rstd, p < P)
    folded += n * 4 * C
    # The tile is still in cache, so this second reading costs no memory traffic.
    for start in range(0, C, BC):
        c = start + tl.arange(0, BC)[None, :]
        inside = (p < P)[:, None] & (c < C)
        values = tl.load(x + row[:, None] * C + c, inside, 0.0).to(tl.float32)
        layer = (values - origin[:, None] - mean[:, None]) * rstd[:, None]
        mixed = (values - tl.load(folded + c, c < C, 0.0)) * tl.load(folded + C + c, c < C, 0.0)
        mixed += tl.load(folded + 2 * C + c, c < C, 0.0) + layer * tl.load(folded + 3 * C + c, c < C, 0.0)
        tl.store(y + row[:, None] * C + c, mixed, inside)


@triton.jit
def _track(batch: tl.tensor, mean: tl.tensor, variance: tl.tensor, C: int, momentum: float, BC: tl.constexpr) -> None:
    c = program() * BC + tl.arange(0, BC)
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
    launch(_merge, ceil_div(C, SMALL["BC"]), x, partial, instance, batch, N, P, C, S, **SMALL)


def mvn_apply(
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    rows: Tensor,
    y: Tensor,
) -> None:
    """The layer view is LayerNorm at groups 0 and RMSNorm at -1."""
    N, P, C = sizes(x)
    folded, BC = rows.new_empty((N, 4, C)), TILE["BC"]
    launch(_fold, N * ceil_div(C, BC), parameters, instance, batch, folded, P, C, eps[0], eps[2], BC=BC)
    launch(_apply, N * ceil_div(P, TILE["BP"]), x, folded, rows, y, P, C, eps[1], CENTRED=groups == 0, **TILE)


def mvn_track(batch: Tensor, momentum: float, mean: Tensor, variance: Tensor) -> None:
    launch(_track, ceil_div(len(mean), TILE["BC"]), batch, mean, variance, len(mean), float(momentum), BC=TILE["BC"])
