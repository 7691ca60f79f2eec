"""Describes the light detector as native steps, for a .nvt file. It follows `LightDetector.forward`."""

from typing import Any

from torch import nn

from normvit.exporting import backbones
from normvit.exporting.network import Network
from normvit.inference.native import Call
from normvit.inference.packing import LinearWeights, Packer
from normvit.models.mvformer_blocks import Block
from normvit.ops.matching import match
from normvit.tasks.detection.heads.head import DetectionHead
from normvit.tasks.detection.heads.light.network import STRIDES
from normvit_runtime.tasks.detection.pipeline import USUAL_FLOOR


def describe(network: Network, model: Any, head: DetectionHead) -> Call:
    """Add the detector's layers to the network, and return the head that turns its cells into objects."""

    def linear(x: int, layer: nn.Linear) -> int:
        return network.steps(x, [network.linear(network.packer.read(layer))])

    maps = list(map(linear, backbones.feature_maps(network, model.levels), model.laterals))
    for level in (2, 1, 0):
        x = network.add_resized(maps[level], maps[level + 1]) if level < 2 else maps[level]
        maps[level] = network.steps(x, match(model.top_down[level], Block))
    masks = _masks(network, model.masks, maps[0]) if model.masks else None
    for level, block in enumerate(model.bottom_up, 1):
        maps[level] = network.steps(network.add_resized(maps[level], maps[level - 1]), match(block, Block))
    features = [network.steps(x, [match(norm, nn.LayerNorm)]) for x, norm in zip(maps, model.norms, strict=True)]
    levels = [[x, linear(x, model.classes), stride] for x, stride in zip(features, STRIDES, strict=True)]
    # Boxes and masks are computed for a few cells only, so float32 costs little there.
    boxes = Packer().linear(Packer().read(model.boxes))
    return Call("objects", levels, boxes, USUAL_FLOOR, head.nms_iou, head.max_objects, masks)


def _masks(network: Network, masks: Any, finest: int) -> list[Any]:
    """Add the prototypes, and return their map, their stride and the layer that gives an object's weights."""
    count = masks.project.out_features // 4
    project = network.linear(_channels_last(network.packer.read(masks.project), count))
    parts = [*match(masks.block, Block), match(masks.norm, nn.LayerNorm), project, Call("pixel_shuffle", 4 * count)]
    # The grid that is added as it is comes first in the model, and last in the file.
    weights = _channels_last(Packer().read(masks.weights), count + 1, shift=-1)
    return [network.steps(finest, parts), STRIDES[0] // 2, Packer().linear(weights)]


def _channels_last(layer: LinearWeights, channels: int, shift: int = 0) -> LinearWeights:
    """Reorder a layer's outputs from (channels, pixels) to (pixels, channels), and roll the channels by `shift`."""
    weight, bias = (x.unflatten(0, (channels, -1)).roll(shift, 0).transpose(0, 1) for x in (layer.weight, layer.bias))
    return LinearWeights(weight.flatten(0, 1), bias.flatten(), layer.samples)
