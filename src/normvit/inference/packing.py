"""Packs the weights of linear layers and convolutions for the native kernels, in float32 or int8."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from normvit.inference import int8
from normvit.inference.native import Call, Workspace, library
from normvit.ops.description import bias_of

# A hidden layer or a patch with more inputs than this is computed in slices, to stay in a core's cache.
_MAX_INPUTS = 512
# A convolution on an image's few colour channels has few weights, and loses the most in int8.
_MIN_INT8_CHANNELS = 8
# A typical layer's outputs are off by about 1% of their spread in int8.
_MAX_NOISE = 0.025


@dataclass(frozen=True)
class LinearWeights:
    """A linear layer's (outputs, inputs) weight, its bias, and any (tokens, inputs) sampled in calibration."""

    weight: Tensor
    bias: Tensor
    samples: Tensor | None

    def scaled(self, scale: Tensor, shift: Tensor | float = 0.0) -> "LinearWeights":
        """Return the layer with a scale and a shift of each output channel folded in."""
        return replace(self, weight=self.weight * scale[:, None], bias=self.bias * scale + shift)

    def split_inputs(self, size: int) -> list["LinearWeights"]:
        """Split the layer into layers of `size` inputs each, whose outputs add up to its own."""
        return [
            LinearWeights(
                self.weight[:, first : first + size],
                self.bias * (first == 0),
                None if self.samples is None else self.samples[:, first : first + size],
            )
            for first in range(0, self.weight.shape[1], size)
        ]


@dataclass(frozen=True)
class Packer:
    """Packs layers' weights for the C++ kernels, in float32 or int8, and holds calibration samples and a workspace."""

    is_int8: bool = False
    samples: dict[nn.Module, Tensor] = field(default_factory=dict)
    workspace: Workspace = field(default_factory=Workspace)
    # The largest int8 weight, if not the one that suits this CPU.
    largest_weight: int | None = None

    def read(self, layer: Any) -> LinearWeights:
        """Return a Linear's weights, or a Conv2d's as a linear layer on patches of (rows, columns, channels)."""
        weight = layer.weight.movedim(1, -1).flatten(1)
        return LinearWeights(weight, bias_of(layer), self.samples.get(layer))

    def linear(self, weights: LinearWeights, centre: bool = True) -> Call:
        """Return the call that builds a native linear layer. `centre` is as in `int8.quantize`."""
        return self.split_outputs(weights, len(weights.weight), centre)[0]

    def split_outputs(self, weights: LinearWeights, size: int, centre: bool = True) -> list[Call]:
        """Return native layers of `size` outputs each, which quantize their common input in the same way."""
        if not self.is_int8:
            parts = zip(weights.weight.split(size), weights.bias.split(size), strict=True)
            return [Call("float_linear", packed(weight), bias) for weight, bias in parts]
        codes, bias, weight_scale, *smoothing = _rounded(weights, centre, self.largest_weight)
        slices = zip(codes.split(size), bias.split(size), weight_scale.split(size), strict=True)
        return [Call("int8_linear", packed(part), *rest, *smoothing) for part, *rest in slices]

    def int8_if_accurate(self, weights: LinearWeights) -> "Packer":
        """Return this int8 weight packer if quantizing the layer adds little noise, or else a float32 packer."""
        if self.is_int8 and weights.samples is not None:
            noise = int8.relative_noise(weights.weight, weights.samples, _rounded(weights, True, self.largest_weight))
            return self if noise <= _MAX_NOISE else Packer()
        return Packer()

    def conv(self, conv: Any, weights: LinearWeights, activation: str = "none") -> Call:
        """Return the call that builds a C++ convolution with these weights and `conv`'s size, stride and padding."""
        size, inputs = conv.kernel_size[0], weights.weight.shape[1]
        packer = self if conv.in_channels >= _MIN_INT8_CHANNELS else Packer()
        counts = (count for count in range(1, size) if size % count == 0 and inputs <= count * _MAX_INPUTS)
        parts = weights.split_inputs(inputs // next(counts, size))
        return Call("conv", [packer.linear(part) for part in parts], size, conv.stride[0], conv.padding[0], activation)

    def mlp_slices(self, first: LinearWeights, second: LinearWeights) -> list[list[Call]]:
        """Return an MLP as pairs of layers, each for one slice of its hidden channels."""
        slices = zip(self.split_outputs(first, _MAX_INPUTS), second.split_inputs(_MAX_INPUTS), strict=True)
        return [[widen, self.linear(narrow, centre=False)] for widen, narrow in slices]


def _rounded(weights: LinearWeights, centre: bool, largest: int | None) -> int8.Int8Weights:
    largest = largest or (127 if library().has_vnni else library().largest_weight_without_vnni)
    return int8.quantize(weights.weight, weights.bias, weights.samples, centre, largest)


def packed(weight: Tensor) -> Tensor:
    """Return an (outputs, inputs) weight rearranged into the order in which the kernels read it."""
    weight = weight.detach().contiguous()
    result = weight.new_empty(library().packed_shape(to_dlpack(weight)))
    library().pack(to_dlpack(weight), to_dlpack(result))
    return result
