"""Turns layers' weights into the calls that make their native twins, in float32 or int8."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from normvit.inference import int8
from normvit.inference.native import Call, Workspace, library
from normvit.ops.description import bias_of

# A wider hidden layer, or a longer patch, goes a slice at a time, to stay in a core's cache.
_MOST_INPUTS = 512
# A convolution on colours holds few weights, and loses the most in int8.
_LEAST_INT8_CHANNELS = 8
# A typical layer's outputs are off by about 1% of their spread in int8.
_MOST_NOISE = 0.025


@dataclass(frozen=True)
class LinearWeights:
    """A linear layer: (outputs, inputs), (outputs,), and (tokens, inputs) that it saw in calibration."""

    weight: Tensor
    bias: Tensor
    samples: Tensor | None

    def scaled(self, scale: Tensor, shift: Tensor | float = 0.0) -> "LinearWeights":
        """With its output scaled and shifted, channel by channel."""
        return replace(self, weight=self.weight * scale[:, None], bias=self.bias * scale + shift)

    def split_inputs(self, size: int) -> list["LinearWeights"]:
        """Layers of `size` inputs each, whose outputs add up to this one's."""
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
    """What all the fused parts of one model share."""

    is_int8: bool = False
    samples: dict[nn.Module, Tensor] = field(default_factory=dict)
    workspace: Workspace = field(default_factory=Workspace)

    def read(self, layer: Any) -> LinearWeights:
        """A Linear, or a Conv2d as a linear layer on patches of (rows, columns, channels)."""
        weight = layer.weight.movedim(1, -1).flatten(1)
        return LinearWeights(weight, bias_of(layer), self.samples.get(layer))

    def linear(self, weights: LinearWeights, centre: bool = True) -> Call:
        return self.split_outputs(weights, len(weights.weight), centre)[0]

    def split_outputs(self, weights: LinearWeights, size: int, centre: bool = True) -> list[Call]:
        """Layers of `size` outputs each, which quantize their common input alike."""
        if not self.is_int8:
            parts = zip(weights.weight.split(size), weights.bias.split(size), strict=True)
            return [Call("float_linear", packed(weight), bias) for weight, bias in parts]
        codes, bias, weight_scale, *smoothing = _rounded(weights, centre)
        slices = zip(codes.split(size), bias.split(size), weight_scale.split(size), strict=True)
        return [Call("int8_linear", packed(part), *rest, *smoothing) for part, *rest in slices]

    def int8_if_accurate(self, weights: LinearWeights) -> "Packer":
        """This packer if calibration shows that the layer loses little in int8, and else one for float32."""
        if self.is_int8 and weights.samples is not None:
            noise = int8.relative_noise(weights.weight, weights.samples, _rounded(weights, centre=True))
            return self if noise <= _MOST_NOISE else Packer()
        return Packer()

    def conv(self, conv: Any, weights: LinearWeights, activation: str = "none") -> Call:
        """`weights` has the weights, with anything that was folded into them."""
        size, inputs = conv.kernel_size[0], weights.weight.shape[1]
        packer = self if conv.in_channels >= _LEAST_INT8_CHANNELS else Packer()
        parts = weights.split_inputs(inputs if inputs <= _MOST_INPUTS else inputs // size)
        return Call("conv", [packer.linear(part) for part in parts], size, conv.stride[0], conv.padding[0], activation)

    def mlp_slices(self, first: LinearWeights, second: LinearWeights) -> list[list[Call]]:
        """Return an MLP as pairs of layers, each for one slice of its hidden channels."""
        slices = zip(self.split_outputs(first, _MOST_INPUTS), second.split_inputs(_MOST_INPUTS), strict=True)
        return [[widen, self.linear(narrow, centre=False)] for widen, narrow in slices]


def _rounded(weights: LinearWeights, centre: bool) -> int8.Int8Weights:
    largest = 127 if library().has_vnni else library().largest_weight_without_vnni
    return int8.quantize(weights.weight, weights.bias, weights.samples, centre, largest)


def packed(weight: Tensor) -> Tensor:
    """An (outputs, inputs) weight in the order that the kernels read it."""
    weight = weight.detach().contiguous()
    result = weight.new_empty(library().packed_shape(to_dlpack(weight)))
    library().pack(to_dlpack(weight), to_dlpack(result))
    return result
