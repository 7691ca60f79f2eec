"""MVN's backward Triton kernels: one pass for the sums, a small merge, and one pass for the input's gradient."""

import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program, program_tile
from normvit.ops.gpu.mvn_views import (
    SMALL,
    TILE,
    fold,
    layer_statistics,
    pooled,
    pooled_epsilons,
    position_spans,
    sizes,
)


@triton.jit
def _sums(
    grad: tl.tensor,
    x: tl.tensor,
    instance: tl.tensor,
    layer_stats: tl.tensor,
    partial: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    S: tl.int64,
    span: tl.int64,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Store the sums of grad, grad * (x - the sample's mean) and grad * LN(x) over one range of positions."""
    part, c = program_tile(C, BLOCK_C)
    pivot = tl.load(instance + part // S * 2 * C + c, c < C, 0.0).to(tl.float32)
    zeros = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    sum_g, centred, layer = zeros, zeros, zeros
    for start in range(0, span, BLOCK_P):
        p = part % S * span + start + tl.arange(0, BLOCK_P)
        row = part // S * P + p
        at, mask = row[:, None] * C + c[None, :], (p < P)[:, None] & (c < C)[None, :]
        g, values = tl.load(grad + at, mask, 0.0).to(tl.float32), tl.load(x + at, mask, 0.0).to(tl.float32)
        origin, rstd, shift = layer_statistics(layer_stats, row, p < P)
        sum_g += g
        centred += g * (values - pivot[None, :])
        layer += g * ((values - origin) * rstd + shift)
    partial += part * 3 * C + c
    tl.store(partial, tl.sum(sum_g, 0), c < C)
    tl.store(partial + C, tl.sum(centred, 0), c < C)
    tl.store(partial + 2 * C, tl.sum(layer, 0), c < C)


@triton.jit
def _merge(
    partial: tl.tensor,
    parameters: tl.tensor,
    instance: tl.tensor,
    batch: tl.tensor,
    sums: tl.tensor,
    batch_sums: tl.tensor,
    grad_parameters: tl.tensor,
    N: tl.int64,
    P: tl.int64,
    C: tl.int64,
    S: tl.int64,
    eps_bn: float,
    eps_in: float,
    eps_relative: float,
    BLOCK_N: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Add up the partial sums for each sample and for the batch, and store the parameters' gradients."""
    channels = program() * BLOCK_C + tl.arange(0, BLOCK_C)
    c = channels[None, :]
    zeros = tl.zeros((BLOCK_N, BLOCK_C), tl.float64)
    all_g, all_bn, all_ln, all_in = zeros, zeros, zeros, zeros
    for start in range(0, N, BLOCK_N):
        n = (start + tl.arange(0, BLOCK_N)).to(tl.int64)[:, None]
        mask = (n < N) & (c < C)
        sum_g, centred = zeros, zeros
        for s in range(S):
            at = partial + (n * S + s) * 3 * C + c
            sum_g += tl.load(at, mask, 0.0).to(tl.float64)
            centred += tl.load(at + C, mask, 0.0).to(tl.float64)
            all_ln += tl.load(at + 2 * C, mask, 0.0).to(tl.float64)
        views = pooled(instance, batch, n, c, mask, P, C, eps_bn, eps_in, eps_relative)
        _, offset_bn, rstd_bn, offset_in, rstd_in = views
        by_instance = (centred + offset_in * sum_g) * rstd_in
        tl.store(sums + n * 2 * C + c, sum_g, mask)
        tl.store(sums + (n * 2 + 1) * C + c, by_instance, mask)
        all_g += sum_g
        all_bn += (centred + offset_bn * sum_g) * rstd_bn
        all_in += by_instance
    valid = channels < C
    total, by_bn, by_ln, by_in = tl.sum(all_g, 0), tl.sum(all_bn, 0), tl.sum(all_ln, 0), tl.sum(all_in, 0)
    tl.store(batch_sums + channels, total, valid)
    tl.store(batch_sums + C + channels, by_bn, valid)
    parameters += channels
    grad_parameters += channels
    weight = tl.load(parameters + 3 * C, valid, 0.0)
    by_weight = by_bn * tl.load(parameters, valid, 0.0) + by_ln * tl.load(parameters + C, valid, 0.0)
    tl.store(grad_parameters, by_bn * weight, valid)
    tl.store(grad_parameters + C, by_ln * weight, valid)
    tl.store(grad_parameters + 2 * C, by_in * weight, valid)
    tl.store(grad_parameters + 3 * C, by_weight + by_in * tl.load(parameters + 2 * C, valid, 0.0), valid)
    tl.store(grad_parameters + 4 * C, total, valid)


@triton.jit
def _input_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    coefficients: tl.tensor,
    layer_stats: tl.tensor,
    grad_x: tl.tensor,
    P: tl.int64,
    C: tl.int64,
    CENTRED: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Store the gradient of x for one tile of positions."""
    n, p = program_tile(P, BLOCK_P)
    row = n * P + p
    coefficients += n * 5 * C
    origin, rstd, shift = layer_statistics(layer_stats, row, p < P)
    sum_g, by_layer = tl.zeros((BLOCK_P, BLOCK_C), tl.float32), tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for start in range(0, C, BLOCK_C):
        c = start + tl.arange(0, BLOCK_C)[None, :]
        at, mask = row[:, None] * C + c, (p < P)[:, None] & (c < C)
        scaled = tl.load(grad + at, mask, 0.0).to(tl.float32) * tl.load(coefficients + 3 * C + c, c < C, 0.0)
        if CENTRED:
            sum_g += scaled
        by_layer += scaled * ((tl.load(x + at, mask, 0.0).to(tl.float32) - origin) * rstd + shift)
    mean, along = tl.sum(sum_g, 1)[:, None] / C, tl.sum(by_layer, 1)[:, None] / C
    for start in range(0, C, BLOCK_C):
        c = start + tl.arange(0, BLOCK_C)[None, :]
        at, mask = row[:, None] * C + c, (p < P)[:, None] & (c < C)
        g, values = tl.load(grad + at, mask, 0.0).to(tl.float32), tl.load(x + at, mask, 0.0).to(tl.float32)
        result = rstd * (
            g * tl.load(coefficients + 3 * C + c, c < C, 0.0) - mean - ((values - origin) * rstd + shift) * along
        )
        result += (values - tl.load(coefficients + c, c < C, 0.0)) * tl.load(coefficients + 4 * C + c, c < C, 0.0)
        result += g * tl.load(coefficients + C + c, c < C, 0.0) + tl.load(coefficients + 2 * C + c, c < C, 0.0)
        tl.store(grad_x + at, result, mask)


def mvn_gradient_sums(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    layer_stats: Tensor,
    sums: Tensor,
    batch_sums: Tensor,
    grad_parameters: Tensor,
) -> None:
    N, P, C = sizes(x)
    programs, S, span = position_spans(N, P, C)
    partial = layer_stats.new_empty((N, S, 3, C))
    launch(_sums, programs, grad, x, instance, layer_stats, partial, P, C, S, span, **TILE)
    tensors = (partial, parameters, instance, batch, sums, batch_sums, grad_parameters)
    launch(_merge, ceil_div(C, SMALL["BLOCK_C"]), *tensors, N, P, C, S, *pooled_epsilons(eps), **SMALL)


def mvn_input_gradient(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    layer_stats: Tensor,
    sums: Tensor,
    batch_sums: Tensor | None,
    grad_x: Tensor,
) -> None:
    """Write MVN's gradient of x. `batch_sums` is None if its batch norm used running statistics."""
    N, P, C = sizes(x)
    coefficients = fold(x, parameters, instance, batch, eps, sums, batch_sums)
    programs = N * ceil_div(P, TILE["BLOCK_P"])
    launch(_input_gradient, programs, grad, x, coefficients, layer_stats, grad_x, P, C, CENTRED=groups == 0, **TILE)
