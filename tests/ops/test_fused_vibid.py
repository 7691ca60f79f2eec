"""ViBid's fused branches and stem against its own layers in float64."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from equations import assert_matches, assert_near, flat_gradients, fused_steps, randomized
from torch import nn

import normvit
from normvit.engine.machine import kept_for_backward
from normvit.models.vibid_blocks import Block, ClassBlock, Stem


def block(dim, drop_path=0.0):
    return randomized(Block(dim, {"num_heads": 2, "attn_dim": 12, "kind": "binorm"}, True, 1.0, drop_path))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(2, 5, 1, 3), (3, 37, 7, 5), (2, 64, 13, 11)])
def test_block(kernels, shape, training):
    layers, x = block(shape[1]).train(training), torch.randn(shape) * 2 + 0.5
    assert_matches(layers, x, tolerance=5e-5)
    assert fused_steps(layers(x)) == 3


@pytest.mark.parametrize("training", [True, False])
def test_stem_and_its_running_statistics(kernels, training):
    stem, x = randomized(Stem(3, 40, 8, (24, 24))).train(training), torch.randn(3, 3, 37, 24) + 1
    assert_matches(stem, x)
    twin = copy.deepcopy(stem)
    assert fused_steps(stem(x)) == 4
    with normvit.backend("reference"):
        twin(x)
    torch.testing.assert_close(stem.state_dict(), twin.state_dict())


def test_gelu_and_its_slope_over_the_whole_line(kernels):
    x = torch.cat([torch.linspace(-12, 12, 20001), torch.tensor([-1e30, 1e30, -300, 300, 0])]).view(-1, 7)
    y, slope, exact = torch.empty_like(x), torch.empty_like(x), x.double().requires_grad_()
    kernels.affine_backward(torch.ones_like(x), x, None, None, None, True, slope, y, torch.empty(2, 7))
    F.gelu(exact).sum().backward()
    torch.testing.assert_close(y.double(), F.gelu(exact), atol=2e-6, rtol=2e-7)
    torch.testing.assert_close(slope.double(), exact.grad, atol=5e-6, rtol=0)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("frozen", ["nothing", "body", "affine", "norm"])
def test_stochastic_depth_frozen_parts_and_a_scale_of_zero(frozen, autocast):
    layers, x = block(24, drop_path=0.4), torch.randn(8, 24, 4, 5)
    nn.init.zeros_(layers.mlp.affine.alpha)
    for name, parameter in layers.named_parameters():
        parameter.requires_grad_(f".{frozen}." not in name)
    twin, outputs = copy.deepcopy(layers), []
    for each, backend in ((layers, "cpu"), (twin, "reference")):
        torch.manual_seed(1)
        with normvit.backend(backend), torch.autocast("cpu", enabled=autocast and backend == "cpu"):
            outputs.append(each(x))
        outputs[-1].square().sum().backward()
    tolerance = 2e-2 if autocast else 2e-5
    assert_near(*outputs, tolerance)
    assert_near(flat_gradients(layers), flat_gradients(twin), tolerance)
    torch.testing.assert_close(layers.state_dict(), twin.state_dict(), atol=tolerance, rtol=0)


CHANGES = {
    "hook": lambda b: b.mlp.body[1].register_forward_hook(lambda *call: call[2] * 2),
    "tanh": lambda b: setattr(b.mlp.body[1], "approximate", "tanh"),
    "forward": lambda b: setattr(b.mlp.body[1], "forward", torch.tanh),
    "no bias": lambda b: setattr(b.attn.body.proj, "bias", None),
    "filter without bias": lambda b: setattr(b.local.body.conv1, "bias", None),
    "padding": lambda b: setattr(b.local.body.conv2, "padding_mode", "circular"),
    "full convolution": lambda b: setattr(b.local.body, "conv1", nn.Conv2d(8, 8, 3, padding=1)),
    "weight norm": lambda b: nn.utils.parametrizations.weight_norm(b.mlp.body[0]),
    "plain average": lambda b: setattr(b.local.body.bn, "momentum", None),
    "other norm": lambda b: setattr(b.mlp, "norm", nn.RMSNorm(8, 1e-6)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_branch_that_a_user_changed_runs_layer_by_layer(change):
    layers, x = block(8), torch.randn(2, 8, 4, 5)
    CHANGES[change](layers)
    assert_matches(layers, x)
    assert fused_steps(layers(x)) == 2


def test_the_same_bits_at_any_thread_count():
    model, x = timm.create_model("vibid_nano", depth=1, num_classes=3), torch.randn(9, 128, 12, 12)
    found, threads = [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            local = copy.deepcopy(model.stages[0])
            local.attn = local.mlp = None  # PyTorch's matrix products may depend on the count.
            local(x).square().sum().backward()
            found.append(flat_gradients(local))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*found)


def test_vibid_keeps_less_than_deit():
    x = torch.randn(1, 3, 224, 224)
    ours, theirs = (kept_for_backward(timm.create_model(name), x) for name in ("vibid_s", "deit_small_patch16_224"))
    assert ours / theirs < 0.9


def test_a_hook_in_a_class_block_sees_one_shape_with_and_without_gradients(kernels):
    layers, shapes = ClassBlock(32, {"num_heads": 2, "attn_dim": 16, "kind": "binorm"}, 1.0), []
    token, patches = torch.randn(2, 1, 32), torch.randn(2, 5, 32)
    layers.mlp.body.register_forward_hook(lambda _, inputs, output: shapes.append(output.shape))
    layers(token, patches)
    with torch.no_grad():
        layers(token, patches)
    assert shapes == [token.shape] * 2
