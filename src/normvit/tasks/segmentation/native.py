"""Describes Semantic FPN as native steps, for a .nvt file."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normvit.data.batches.windows import padded_to_stride
from normvit.exporting import agreement, backbones
from normvit.exporting.native import NativeExporter
from normvit.exporting.network import Network
from normvit.inference.native import Call
from normvit.ops.matching import match
from normvit.tasks.segmentation.semantic_fpn import pixel_logits
from normvit_runtime.backends.native import NativeBackend


class NativeSegmenterExporter(NativeExporter):
    """Exports a segmenter whose logits have its image's size."""

    def describe(self, network: Network) -> Call:
        model, width = self.model, self.model.classifier.in_channels
        maps = _pyramid(network, model.fpn, backbones.feature_maps(network, model.levels))
        total = network.steps(maps[0], _convolution(model.branches[0][0]))
        for x, branch in zip(maps[1:], model.branches[1:], strict=True):
            # Images are padded to the coarsest stride, so each level is exactly twice the size of the next.
            parts = [part for layers in branch for part in (*_convolution(layers), Call("enlarge", width))]
            total = network.add_resized(total, network.steps(x, parts[:-1]))
        return Call("logits", network.steps(total, [network.linear(network.packer.read(model.classifier))]))

    def network_input(self, images: Tensor) -> Tensor:
        return padded_to_stride(images)

    def error(self, backend: NativeBackend, pixels: np.ndarray, images: Tensor) -> float:
        return agreement.logits_error(torch.from_numpy(backend(pixels)["logits"]), pixel_logits(self.model, images))


def _pyramid(network: Network, fpn: Any, inputs: list[int]) -> list[int]:
    """Add torchvision's `FeaturePyramidNetwork`, and return its maps."""
    maps = [network.steps(x, lateral) for x, lateral in zip(inputs, fpn.inner_blocks, strict=True)]
    for level in reversed(range(len(maps) - 1)):
        maps[level] = network.add_resized(maps[level], maps[level + 1], "nearest")
    return [network.steps(x, layers) for x, layers in zip(maps, fpn.layer_blocks, strict=True)]


def _convolution(layers: Any) -> list[Any]:
    norm = match(layers[1], nn.GroupNorm)
    return [layers[0], Call("group_norm_relu", norm.weight, norm.bias, norm.num_groups, norm.eps)]
