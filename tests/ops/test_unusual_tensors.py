"""Tensors whose values are not simply their memory give the reference's result, forward and backward."""

import copy
import os

import pytest
import torch
from equations import assert_near, randomized
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import normvit
from normvit.models import mvformer_blocks, vibid_blocks
from normvit.ops.tensors import is_readable

SHAPE = (2, 3, 4, 8)
ATTENTION = {"num_heads": 2, "attn_dim": 8, "kind": "binorm"}


class Attention(nn.Module):
    """The input as each of q, k and v in turn, beside ordinary tensors."""

    def __init__(self):
        super().__init__()
        self.other = nn.Parameter(torch.randn(SHAPE))

    def forward(self, x):
        w = self.other
        return sum(normvit.binorm_attention(*qkv) for qkv in [(x, w, w), (w, x, w), (w, w, x)])


class ChannelsLast(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


LAYERS = {
    "mvn": lambda: normvit.MultiViewNorm(8),
    "star_relu": normvit.StarReLU,
    "binorm": Attention,
    "mixer": lambda: normvit.MultiViewTokenMixer(8),
    "mlp": lambda: nn.Sequential(normvit.MultiViewNorm(8), mvformer_blocks.Mlp(8)),
    "mvformer": lambda: mvformer_blocks.Block(8, normvit.MultiViewTokenMixer(8), normvit.MultiViewNorm, True, 0.0),
    "stem": lambda: ChannelsLast(vibid_blocks.Stem(8, 8, 1, (3, 4))),
    "vibid": lambda: ChannelsLast(vibid_blocks.Block(8, ATTENTION, True, 1.0, 0.0)),
}
ON_TRITON = ("mvn", "star_relu", "binorm")


class Tagged(torch.Tensor):
    pass


UNUSUAL = {
    "zero": lambda x: torch._efficientzerotensor(x.shape),
    "expanded": lambda x: x[:1, :, :1, :1].expand(x.shape),
    "negated": torch._neg_view,
    "conjugated": lambda x: torch.complex(x, x).conj().imag,
    "subclass": lambda x: x.as_subclass(Tagged),
    "wrapper": lambda x: TwoTensor(x, x.clone()),
}


def values(x):
    if isinstance(x, TwoTensor):
        return x.a
    return torch.zeros(x.shape) if x._is_zerotensor() else x.as_subclass(torch.Tensor).resolve_neg().clone()


@pytest.fixture(params=LAYERS)
def layer(request):
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if interpreted and request.param not in ON_TRITON:
        pytest.skip("this layer has no Triton kernel of its own")
    with normvit.backend("triton" if interpreted else "cpu"):
        yield randomized(LAYERS[request.param]())


def gradients(layer, x, grad):
    x = x.clone().requires_grad_()
    return torch.cat([values(g).flatten() for g in torch.autograd.grad(layer(x), [x, *layer.parameters()], grad)])


@pytest.mark.parametrize("kind", UNUSUAL)
def test_as_input_and_as_gradient(layer, kind):
    x, unusual = torch.randn(SHAPE), UNUSUAL[kind](torch.randn(SHAPE))
    with normvit.backend("reference"):
        exact = copy.deepcopy(layer).double()
        wanted = gradients(exact, x.double(), values(unusual).double()), exact.eval()(values(unusual).double())
    assert_near(gradients(layer, x, unusual), wanted[0], 1e-4)
    assert_near(values(layer.eval()(unusual)), wanted[1], 1e-4)


def test_the_gradient_of_a_sign_is_zero(layer):
    x = torch.randn(SHAPE, requires_grad=True)
    layer(x).sgn().sum().backward()
    assert not x.grad.any()


def test_meta_tensors_give_shapes(layer):
    x = torch.empty(SHAPE, device="meta", requires_grad=True)
    layer.to("meta")(x).sum().backward()
    assert x.grad.shape == SHAPE


def test_batched_gradients(layer):
    x, grads = torch.randn(SHAPE, requires_grad=True), torch.randn(3, *SHAPE)
    y = layer(x)

    def pull_back(grad, **options):
        return torch.autograd.grad(y, [x, *layer.parameters()], grad, retain_graph=True, **options)

    wanted = torch.stack([torch.cat([g.flatten() for g in pull_back(grad)]) for grad in grads])
    for found in (pull_back(grads, is_grads_batched=True), torch.vmap(pull_back)(grads)):
        assert_near(torch.cat([g.flatten(1) for g in found], 1), wanted, 1e-4)


def test_jacobians(layer):
    x, grad = torch.randn(SHAPE), torch.randn(SHAPE)
    wanted = gradients(layer.eval(), x, grad)[: x.numel()]
    for jacobian in (
        torch.autograd.functional.jacobian(layer, x, vectorize=True),
        torch.autograd.functional.jacobian(layer, x, vectorize=True, strategy="forward-mode"),
        torch.func.jacrev(layer)(x),
        torch.func.jacfwd(layer)(x),
    ):
        assert_near(grad.flatten() @ jacobian.reshape(x.numel(), -1), wanted, 1e-4)
    assert_near(torch.vmap(layer)(torch.stack([x, grad]))[1], layer(grad), 1e-4)


@pytest.mark.parametrize("kind", ["zero", "negated", "wrapper", "meta", "freed"])
def test_a_kernel_called_directly_refuses(kernels, kind):
    x = {**UNUSUAL, "meta": lambda x: x.to("meta"), "freed": lambda x: x}[kind](torch.randn(SHAPE))
    if kind == "freed":
        x.untyped_storage().resize_(0)
    assert not is_readable(x)
    with pytest.raises(ValueError, match="own memory"):
        kernels.star_relu_forward(x, torch.ones(2), torch.empty(SHAPE))
