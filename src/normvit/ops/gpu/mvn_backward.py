"""MVN backward: one pass for the sums, a small merge, and one pass for the input's gradient."""

import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program
from normvit.ops.gpu.mvn_views import SMALL, TILE, gain, layer_statistics, pooled, position_spans, sizes


@triton.jit
def _sums(
    grad: tl.tensor,
    x: tl.tensor,
    instance: tl.tensor,
    rows: tl.tensor,
    partial: tl.tensor,
    P: int,
    C: int,
    S: int,
    span: int,
    BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Of g, g * (x - pivot) and g * layer view, over one span of positions."""
    part = program() // tl.cdiv(C, BC)
    c = program() % tl.cdiv(C, BC) * BC + tl.arange(0, BC)
    pivot = tl.load(instance + part // S * 2 * C + c, c < C, 0.0).to(tl.float32)
    plain, centred, layer = (
        tl.zeros((BP, BC), tl.float32),
        tl.zeros((BP, BC), tl.float32),
        tl.zeros((BP, BC), tl.float32),
    )
    for start in range(0, span, BP):
        p = part % S * span + start + tl.arange(0, BP)
        row = part // S * P + p
        at, inside = row[:, None] * C + c[None, :], (p < P)[:, None] & (c < C)[None, :]
        g, values = tl.load(grad + at, inside, 0.0).to(tl.float32), tl.load(x + at, inside, 0.0).to(tl.float32)
        origin, rstd, shift = layer_statistics(rows, row, p < P)
        plain += g
        centred += g * (values - pivot[None, :])
        layer += g * ((values - origin) * rstd + shift)
    partial += part * 3 * C + c
    tl.store(partial, tl.sum(plain, 0), c < C)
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
    N: int,
    P: int,
    C: int,
    S: int,
    eps_bn: float,
    eps_in: float,
    BN: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Sums of g and of g * view: for each sample's instance view, and over the batch for every view."""
    channels = program() * BC + tl.arange(0, BC)
    c = channels[None, :]
    all_plain, all_bn = tl.zeros((BN, BC), tl.float64), tl.zeros((BN, BC), tl.float64)
    all_ln, all_in = tl.zeros((BN, BC), tl.float64), tl.zeros((BN, BC), tl.float64)
    for start in range(0, N, BN):
        n = (start + tl.arange(0, BN)).to(tl.int64)[:, None]
        inside = (n < N) & (c < C)
        plain, centred = tl.zeros((BN, BC), tl.float64), tl.zeros((BN, BC), tl.float64)
        for s in range(S):
            at = partial + (n * S + s) * 3 * C + c
            plain += tl.load(at, inside, 0.0).to(tl.float64)
            centred += tl.load(at + C, inside, 0.0).to(tl.float64)
            all_ln += tl.load(at + 2 * C, inside, 0.0).to(tl.float64)
        _, offset_bn, rstd_bn, offset_in, rstd_in = pooled(instance, batch, n, c, inside, P, C, eps_bn, eps_in)
        by_instance = (centred + offset_in * plain) * rstd_in
        tl.store(sums + n * 2 * C + c, plain, inside)
        tl.store(sums + (n * 2 + 1) * C + c, by_instance, inside)
        all_plain += plain
        all_bn += (centred + offset_bn * plain) * rstd_bn
        all_in += by_instance
    valid = channels < C
    total, by_bn, by_ln, by_in = tl.sum(all_plain, 0), tl.sum(all_bn, 0), tl.sum(all_ln, 0), tl.sum(all_in, 0)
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
def _fold(
    parameters: tl.tensor,
    instance: tl.tensor,
    batch: tl.tensor,
    sums: tl.tensor,
    batch_sums: tl.tensor,
    folded: tl.tensor,
    P: int,
    C: int,
    eps_bn: float,
    eps_in: float,
    FIXED: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """The batch and instance views' part of the gradient as g * scale + (x - pivot) * slope + shift."""
    n = program() // tl.cdiv(C, BC)
    c = program() % tl.cdiv(C, BC) * BC + tl.arange(0, BC)
    pivot, offset_bn, rstd_bn, offset_in, rstd_in = pooled(instance, batch, n, c, c < C, P, C, eps_bn, eps_in)
    scale_bn, scale_in = gain(parameters, 0, c, C) * rstd_bn, gain(parameters, 2, c, C) * rstd_in
    slope = -scale_in * rstd_in * tl.load(sums + (n * 2 + 1) * C + c, c < C, 0.0) / P
    shift = slope * offset_in - scale_in * tl.load(sums + n * 2 * C + c, c < C, 0.0) / P
    if not FIXED:
        count = tl.load(batch + 2 * C + c, c < C, 1.0)
        slope_bn = -scale_bn * rstd_bn * tl.load(batch_sums + C + c, c < C, 0.0) / count
        shift += slope_bn * offset_bn - scale_bn * tl.load(batch_sums + c, c < C, 0.0) / count
        slope += slope_bn
    folded += n * 5 * C + c
    tl.store(folded, pivot, c < C)
    tl.store(folded + C, scale_bn + scale_in, c < C)
    tl.store(folded + 2 * C, slope, c < C)
    tl.store(folded + 3 * C, shift, c < C)
    tl.store(folded + 4 * C, gain(parameters, 1, c, C), c < C)


@triton.jit
def _input_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    folded: tl.tensor,
    rows: tl.tensor,
    grad_x: tl.tensor,
    P: int,
    C: int,
    CENTRED: tl.constexpr,
    BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    n = program() // tl.cdiv(P, BP)
    p = program() % tl.cdiv(P, BP) * BP + tl.arange(0, BP)
    row = n * P + p
    folded += n * 5 * C
    origin, rstd, shift = layer_statistics(rows, row, p < P)
    plain, by_layer = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.float32)
    for start in range(0, C, BC):
        c = start + tl.arange(0, BC)[None, :]
        at, inside = row[:, None] * C + c, (p < P)[:, None] & (c < C)
        scaled = tl.load(grad + at, inside, 0.0).to(tl.float32) * tl.load(folded + 4 * C + c, c < C, 0.0)
        if CENTRED:
            plain += scaled
        by_layer += scaled * ((tl.load(x + at, inside, 0.0).to(tl.float32) - origin) * rstd + shift)
    mean, along = tl.sum(plain, 1)[:, None] / C, tl.sum(by_layer, 1)[:, None] / C
    for start in range(0, C, BC):
        c = start + tl.arange(0, BC)[None, :]
        at, inside = row[:, None] * C + c, (p < P)[:, None] & (c < C)
        g, values = tl.load(grad + at, inside, 0.0).to(tl.float32), tl.load(x + at, inside, 0.0).to(tl.float32)
        result = rstd * (
            g * tl.load(folded + 4 * C + c, c < C, 0.0) - mean - ((values - origin) * rstd + shift) * along
        )
        result += (values - tl.load(folded + c, c < C, 0.0)) * tl.load(folded + 2 * C + c, c < C, 0.0)
        result += g * tl.load(folded + C + c, c < C, 0.0) + tl.load(folded + 3 * C + c, c < C, 0.0)
        tl.store(grad_x + at, result, inside)


def mvn_gradient_sums(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    rows: Tensor,
    sums: Tensor,
    batch_sums: Tensor,
    grad_parameters: Tensor,
) -> None:
    N, P, C = sizes(x)
    programs, S, span = position_spans(N, P, C)
    partial = rows.new_empty((N, S, 3, C))
    launch(_sums, programs, grad, x, instance, rows, partial, P, C, S, span, **TILE)
    tensors = (partial, parameters, instance, batch, sums, batch_sums, grad_parameters)
    launch(_merge, ceil_div(C, SMALL["BC"]), *tensors, N, P, C, S, eps[0], eps[2], **SMALL)


def mvn_input_gradient(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    instance: Tensor,
    batch: Tensor,
    eps: list[float],
    groups: int,
    rows: Tensor,
    sums: Tensor,
    batch_sums: Tensor | None,
    grad_x: Tensor,
) -> None:
    """`batch_sums` is None where the batch view ran on stored statistics."""
    N, P, C = sizes(x)
    folded, BC = rows.new_empty((N, 5, C)), TILE["BC"]
    tensors = (parameters, instance, batch, sums, batch if batch_sums is None else batch_sums, folded)
    launch(_fold, N * ceil_div(C, BC), *tensors, P, C, eps[0], eps[2], FIXED=batch_sums is None, BC=BC)
    programs = N * ceil_div(P, TILE["BP"])
    launch(_input_gradient, programs, grad, x, folded, rows, grad_x, P, C, CENTRED=groups == 0, **TILE)
