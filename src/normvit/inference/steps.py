"""Turns a block's list of layers (see `ops.description`) into the calls that build its C++ inference steps."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.inference.native import Call, library
from normvit.inference.packing import LinearWeights, Packer
from normvit.ops import description
from normvit.ops.description import Branch, bias_of
from normvit.ops.matching import require


def native_step(part: Any, packer: Packer) -> Call:
    """Return the call that builds a convolution, residual branch, class pooling or norm in C++, or raise CannotFuse."""
    match part:
        case description.Conv(conv, None, activation):
            return packer.conv(conv, packer.read(conv), activation)
        case description.Conv(conv, bn, activation):
            # This is ViBid's stem. No residual goes around it, and one that was fitted to a ViT rounds badly.
            weights = packer.read(conv).scaled(*_scale_and_shift(bn))
            return packer.int8_if_accurate(weights).conv(conv, weights, activation)
        case description.ClassPool(token, blocks):
            return Call("class_pool", token.flatten(), [_class_block(*block, packer) for block in blocks])
        case description.EmbedTokens():
            return Call("embed_tokens", *part)
        case description.TokenMean():
            return Call("token_mean", *part)
        case Branch():
            require(type(part.body) in _BRANCH_STEPS)
            return _BRANCH_STEPS[type(part.body)](part, packer)
    return Call("normalize", _norm(part))


def _norm(norm: Any) -> Call:
    if isinstance(norm, nn.LayerNorm):
        ones = torch.ones(norm.normalized_shape, dtype=torch.float32, device="cpu")
        gain, bias = ones if norm.weight is None else norm.weight, 0 * ones if norm.bias is None else norm.bias
        return Call("layer_norm", gain, bias, norm.eps)
    require(norm.layer_groups == 0)
    mvn = norm.folded()
    layer_view = Call("layer_norm", mvn.layer_gain, mvn.bias, norm.layer_eps)
    batch_view = mvn.batch_gain, mvn.batch_mean, mvn.inverse_limit
    return Call("multi_view_norm", layer_view, mvn.instance_gain, norm.eps, *batch_view)


def _scale_and_shift(bn: Any) -> tuple[Tensor, Tensor]:
    """Return what a BatchNorm in eval mode multiplies each channel by, and what it then adds."""
    scale = torch.rsqrt(bn.running_var + bn.eps) * (1 if bn.weight is None else bn.weight)
    return scale, (0 if bn.bias is None else bn.bias) - bn.running_mean * scale


def _residual_scale(branch: Branch) -> Tensor:
    return torch.ones_like(bias_of(branch.body.second)) if branch.residual_scale is None else branch.residual_scale


def _mixer(branch: Branch, packer: Packer) -> Call:
    mixer, panel = branch.body, library().panel
    root, sign = mixer.folded_scale()

    def padded(x: Tensor) -> Tensor:
        """Pad each group of channels, along the last axis, to a multiple of the kernels' panel width."""
        return torch.cat([F.pad(group, (0, -group.shape[-1] % panel)) for group in x.split(mixer.widths, -1)], -1)

    first, second = packer.read(mixer.first).scaled(root), packer.read(mixer.second)
    widen = packer.linear(replace(first, weight=padded(first.weight.T).T, bias=padded(first.bias)))
    samples = None if second.samples is None else padded(sign * second.samples)
    narrow = packer.linear(LinearWeights(padded(sign * second.weight), second.bias, samples))
    filters = [
        [Call("filter", F.pad(conv.weight[:, 0], (0, 0, 0, 0, 0, -conv.out_channels % panel))) for conv in group]
        for group in mixer.filters
    ]
    shift = sign * mixer.bias[0]
    return Call("token_mixer", _norm(branch.norm), widen, shift, filters, narrow, _residual_scale(branch))


def _star_relu_mlp(branch: Branch, packer: Packer) -> Call:
    # With StarReLU's scalars folded away, the second layer's input has one sign and exact zeros, which suits int8.
    first, (weight, bias) = packer.read(branch.body.first), branch.body.folded_second()
    hidden = None if first.samples is None else F.linear(first.samples, first.weight, first.bias).relu().square()
    layers = packer.mlp_slices(first, LinearWeights(weight, bias, hidden))
    return Call("mlp", _norm(branch.norm), layers, "squared_relu", _residual_scale(branch))


def _gelu_mlp(branch: Branch, packer: Packer) -> Call:
    first, second = map(packer.read, branch.body)
    layers = packer.mlp_slices(first, second.scaled(branch.alpha, branch.beta))
    return Call("mlp", _norm(branch.norm), layers, "gelu", _residual_scale(branch))


def _local_convs(branch: Branch, _: Packer) -> Call:
    # BatchNorm cannot fold into a filter that pads with zeros, so the step applies it after GELU.
    first, bn, second = branch.body
    before = Call("filter", first.weight[:, 0]), bias_of(first)
    taps, bias = second.weight[:, 0] * branch.alpha[:, None, None], bias_of(second) * branch.alpha + branch.beta
    return Call("local_convs", _norm(branch.norm), *before, *_scale_and_shift(bn), Call("filter", taps), bias)


def _attention_weights(branch: Branch, qkv: LinearWeights, packer: Packer) -> Call:
    body = branch.body
    require(body.kind in ("binorm", "none", "softmax"))
    layers = packer.linear(qkv), packer.linear(packer.read(body.projection).scaled(branch.alpha, branch.beta))
    return Call("attention_weights", _norm(branch.norm), *layers, body.heads, body.kind)


def _attention(branch: Branch, packer: Packer) -> Call:
    return Call("attention", _attention_weights(branch, packer.read(branch.body.qkv), packer))


def _class_block(attention: Branch, mlp: Branch, packer: Packer) -> Call:
    # The class token's attention stays in float32, as its rounding errors would not average out over many tokens.
    q, kv = packer.read(attention.body.q), packer.read(attention.body.kv)
    qkv = LinearWeights(torch.cat([q.weight, kv.weight]), torch.cat([q.bias, kv.bias]), None)
    # In float32 its MLP would be a third of a nano's file. One token an image is too few to calibrate that on.
    own_mlp = _gelu_mlp(mlp, replace(packer, samples={}))
    return Call("class_block", _attention_weights(attention, qkv, Packer()), packer.linear(kv), own_mlp)


_BRANCH_STEPS = {
    description.Mixer: _mixer,
    description.StarReluMlp: _star_relu_mlp,
    description.GeluMlp: _gelu_mlp,
    description.LocalConvs: _local_convs,
    description.Attention: _attention,
}
