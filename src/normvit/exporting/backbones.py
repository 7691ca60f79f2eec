"""Describes a classifier, or a backbone's feature maps, as native steps. Any other model raises `CannotFuse`."""

from typing import Any

import torch
from timm.layers import LayerNorm, LayerNorm2d
from timm.models.deit import VisionTransformerDistilled
from torch import nn

from normvit.exporting.network import IMAGE, Network, pointwise
from normvit.inference.native import Call
from normvit.inference.packing import LinearWeights, Packer
from normvit.models import MVFormer, ViBid, mvformer_blocks, vibid_blocks, vit
from normvit.models.pyramid import FeatureMaps
from normvit.ops.description import TokenMean, bias_of
from normvit.ops.matching import match, require

# A classifier's layers see one token an image, so their rounding errors do not average out. They are int8 only from
# this many weights on, where reading float32 takes as long as a whole block.
_MIN_INT8_WEIGHTS = 1 << 19


def classifier(network: Network, model: Any, size: int) -> int:
    """Add an MVFormer, a ViBid or a ViT for images of this side, and return the map of its logits."""
    if isinstance(model, VisionTransformerDistilled):
        return _distilled_deit(network, model, size)
    if not isinstance(model, MVFormer | ViBid):
        features = vit.describe_features(model, (size, size))
        return network.steps(IMAGE, [*features, _head_layer(network, model.head)])
    head = _mvformer_head if isinstance(model, MVFormer) else _vibid_head
    body = [part for stage in _stages(model) for part in stage]
    return network.steps(IMAGE, body + head(network, model))


def feature_maps(network: Network, levels: Any) -> list[int]:
    """Add a `FeatureMaps` around an MVFormer or a ViBid, and return its maps, finest first."""
    stages, x, maps, done = _stages(match(levels, FeatureMaps).body), IMAGE, list[int](), 0
    for index in levels.indices:
        x = network.steps(x, [part for stage in stages[done : index + 1] for part in stage])
        maps, done = [*maps, x], index + 1
    if not levels.resizers:
        return [network.steps(x, [match(norm, LayerNorm2d)]) for x, norm in zip(maps, levels.norms, strict=True)]
    return [
        network.steps(x, [*_resizer(network, resizer, levels.body.num_features), match(norm, LayerNorm2d)])
        for resizer, norm in zip(levels.resizers, levels.norms, strict=True)
    ]


def _distilled_deit(network: Network, model: Any, size: int) -> int:
    """Add a DeiT whose logits are the mean of its class token's and its distillation token's."""
    tokens = network.steps(
        IMAGE, [*vit.describe_tokens(model, (size, size)), match(model.norm, LayerNorm, nn.LayerNorm)]
    )
    halves = []
    for index, head in enumerate((model.head, model.head_dist)):
        halved = Packer().read(match(head, nn.Linear)).scaled(torch.full((model.num_classes,), 0.5))
        halves.append(network.steps(tokens, [TokenMean(model.embed_dim, index, 1), pointwise(Packer(), halved)]))
    return network.add_resized(halves[0], halves[1])


def _stages(model: Any) -> list[list[Any]]:
    """Return the parts of each stage. The first includes the stem."""
    stem = match(match(model, MVFormer, ViBid).stem, mvformer_blocks.Stem, vibid_blocks.Stem)
    if isinstance(model, ViBid):
        stem.append(Call("add_positions", model.stem.pos_embed[0].permute(1, 2, 0)))
    first, *others = (match(stage, mvformer_blocks.Stage, vibid_blocks.Block) for stage in model.stages)
    return [stem + first, *others]


def _mvformer_head(network: Network, model: Any) -> list[Any]:
    require(model.global_pool)
    mlp = match(model.head, mvformer_blocks.Head)
    pooled = [Call("global_pool", model.num_features, model.global_pool), match(model.head.norm, LayerNorm2d)]
    return [*pooled, _head_layer(network, mlp.fc1, "squared_relu"), mlp.norm, _head_layer(network, mlp.fc2)]


def _vibid_head(network: Network, model: Any) -> list[Any]:
    require(model.global_pool)
    head, pool = match(model.head, vibid_blocks.Head), [Call("global_pool", model.num_features, model.global_pool)]
    pool = pool if head.class_pool is None else match(head.class_pool, vibid_blocks.ClassPool)
    return [*pool, match(head.norm, nn.LayerNorm), _head_layer(network, head.fc)]


def _head_layer(network: Network, layer: Any, activation: str = "none") -> Call:
    is_large = match(layer, nn.Linear).weight.numel() >= _MIN_INT8_WEIGHTS
    # A few dozen images give it too few tokens to calibrate on.
    return pointwise(network.packer if is_large else Packer(), Packer().read(layer), activation)


def _resizer(network: Network, layers: Any, channels: int) -> list[Any]:
    """Return the parts that enlarge or pool a single-stride model's last map."""
    parts: list[Any] = []
    for layer in layers:
        if isinstance(layer, nn.ConvTranspose2d):
            # Its filter is 2 x 2 at a stride of 2, so each input pixel makes four outputs of its own.
            weight, samples = layer.weight.permute(2, 3, 1, 0).flatten(0, 2), network.packer.samples.get(layer)
            parts += [network.linear(LinearWeights(weight, bias_of(layer).repeat(4), samples))]
            parts, channels = [*parts, Call("pixel_shuffle", len(weight))], layer.out_channels
        elif isinstance(layer, nn.MaxPool2d):
            parts.append(Call("max_pool", channels, layer.kernel_size))
        else:
            parts.append(Call("activate", channels, "gelu") if type(layer) is nn.GELU else match(layer, LayerNorm2d))
    return parts
