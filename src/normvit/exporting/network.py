"""Collects the native steps of a whole model, as the list of nodes that a .nvt file holds."""

from collections.abc import Iterable
from typing import Any, Literal

from torch import nn

from normvit.inference.native import Call
from normvit.inference.packing import LinearWeights, Packer
from normvit.inference.steps import native_step
from normvit.ops.description import Conv, match_square_conv

# The number of the map that holds the normalized image.
IMAGE = 0


class Network:
    """A list of nodes, each of which makes one map from earlier ones. Its methods return the new map's number."""

    def __init__(self, packer: Packer) -> None:
        self.packer, self.nodes = packer, list[Call]()

    def steps(self, x: int, parts: Iterable[Any]) -> int:
        """Add steps that run one after another: calls, convolutions, norms, or what a block's `describe` gives."""
        calls = [self._step(part) for part in parts]
        return self._added(Call("steps", x, calls)) if calls else x

    def add_resized(self, x: int, other: int, mode: Literal["nearest", "bilinear"] = "bilinear") -> int:
        """Add the sum of two maps, at the size of the first."""
        return self._added(Call("add_resized", x, other, mode))

    def linear(self, weights: LinearWeights, activation: str = "none") -> Call:
        """Return a linear layer as a step. No residual goes around it, so it is int8 only if that adds little noise."""
        return pointwise(self.packer.int8_if_accurate(weights), weights, activation)

    def _step(self, part: Any) -> Call:
        if isinstance(part, Call):
            return part
        return native_step(Conv(match_square_conv(part)) if isinstance(part, nn.Conv2d) else part, self.packer)

    def _added(self, node: Call) -> int:
        self.nodes.append(node)
        return len(self.nodes)


def pointwise(packer: Packer, weights: LinearWeights, activation: str = "none") -> Call:
    """Return the step that applies a linear layer to each pixel."""
    return Call("conv", [packer.linear(weights)], 1, 1, 0, activation)
