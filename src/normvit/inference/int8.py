"""Quantizes a layer's weights to int8, with SmoothQuant's scaling. The kernels quantize the inputs as they run."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_TOKEN_LEVELS = 255
# How much of a channel's size moves from the input to the weights, as in SmoothQuant (Xiao et al., 2023).
_STRENGTHS = (0.25, 0.5, 0.75)
# As kLargestRunSum in csrc/product/linear.h.
_LARGEST_RUN_SUM = 128
# The most by which rounding in runs may multiply the error of a layer's weights.
_MAX_RUN_NOISE = 1.25


class Int8Weights(NamedTuple):
    """A quantized layer: (x * input_scale + input_shift) @ (codes * weight_scale[:, None]).T + bias."""

    codes: Tensor
    bias: Tensor
    weight_scale: Tensor
    input_scale: Tensor
    input_shift: Tensor


def quantize(weight: Tensor, bias: Tensor, samples: Tensor | None, centre: bool, largest: int) -> Int8Weights:
    """Quantize a layer's weights to codes from -`largest` to `largest`, with one scale for each output.

    `samples` are (tokens, inputs) that the layer has seen. With `centre`, each input's mean moves into the bias. An
    input that is mostly zero is better left where it is, since the kernels keep zero exact.
    """
    mean = weight.new_zeros(weight.shape[1]) if samples is None else samples.mean(0)
    offset = mean if centre else torch.zeros_like(mean)
    divisor = torch.ones_like(mean) if samples is None else _best_divisor(weight, samples - offset, largest)
    smoothed = weight * divisor
    weight_scale = smoothed.abs().amax(1).clamp_min(1e-30) / largest
    exact = smoothed / weight_scale[:, None]
    codes = _rounded_in_runs(exact) if largest <= _LARGEST_RUN_SUM // 2 else exact.round()
    # The bias also cancels the shift that rounding gives the output's mean.
    bias = bias + weight @ mean - (codes @ ((mean - offset) / divisor)) * weight_scale
    return Int8Weights(codes.to(torch.int8), bias, weight_scale, 1 / divisor, -offset / divisor)


def _rounded_in_runs(exact: Tensor) -> Tensor:
    """Round weights so that CPUs without VNNI can add runs of eight products in 16 bits, which is a quarter faster.

    Of sixteen neighbouring inputs, the first two of every four are one run, and the rest are another. The few runs
    whose sum could overflow are rounded to multiples of 2 or 4, a factor that the kernels take out. A layer that
    has many such runs, as a narrow one does, is rounded as usual and takes the slower product.
    """
    inputs = exact.shape[1]
    runs = F.pad(exact, (0, -inputs % 16)).unflatten(1, (-1, 4, 2, 2))
    codes = runs.round()
    for factor in (2, 4):
        sums = torch.maximum(codes.relu().sum((2, 4), keepdim=True), (-codes).relu().sum((2, 4), keepdim=True))
        codes = torch.where(sums > _LARGEST_RUN_SUM * factor // 2, (runs / factor).round() * factor, codes)
    in_runs, nearest = codes.flatten(1)[:, :inputs], exact.round()
    return in_runs if (in_runs - exact).norm() <= _MAX_RUN_NOISE * (nearest - exact).norm() else nearest


def _best_divisor(weight: Tensor, samples: Tensor, largest: int) -> Tensor:
    """Return the factor for each input channel, moved from the input to the weights, that minimizes rounding noise."""
    sizes = weight.abs()
    input_size, weight_size = _floored(samples.abs().amax(0)), _floored(sizes.amax(0))
    input_power, weight_power = samples.square().mean(0), weight.square().sum(0)

    def noise(divisor: Tensor) -> float:
        token_steps = _token_steps(samples / divisor)
        weight_steps = (sizes * divisor).amax(1) / largest
        from_tokens = token_steps.square().mean() * (weight_power * divisor**2).sum()
        return float(from_tokens + weight_steps.square().sum() * (input_power / divisor**2).sum())

    candidates = [input_size**strength / weight_size ** (1 - strength) for strength in _STRENGTHS]
    return min([torch.ones_like(input_size), *candidates], key=noise)


def _floored(sizes: Tensor) -> Tensor:
    """Clamp each channel's magnitude to half the median or more, so that one quiet in calibration is not magnified."""
    active = sizes[sizes > 0]
    return sizes.clamp_min(active.median() / 2) if len(active) else torch.ones_like(sizes)


def relative_noise(weight: Tensor, samples: Tensor, rounded: Int8Weights) -> float:
    """Return the error that int8 adds to the layer's outputs, relative to their deviation over the samples."""
    tokens = samples * rounded.input_scale + rounded.input_shift
    steps = _token_steps(tokens).clamp_min(1e-30)[:, None]
    found = ((tokens / steps).round() * steps) @ rounded.codes.T.float() * rounded.weight_scale
    wanted = samples @ weight.T
    return float(((found - wanted).var(0, correction=0).sum() / wanted.var(0, correction=0).sum()).sqrt())


def _token_steps(tokens: Tensor) -> Tensor:
    """Return each token's quantization step: its range, with zero included, over the number of levels."""
    return (tokens.amax(1).clamp_min(0) - tokens.amin(1).clamp_max(0)) / _TOKEN_LEVELS
