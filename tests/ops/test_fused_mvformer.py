"""MVFormer's fused branches against its own layers in float64."""

import copy

import pytest
import timm
import torch
from equations import assert_matches, assert_near, flat_gradients, fused_steps, randomized
from torch import nn

import normvit
from normvit.engine.machine import kept_for_backward
from normvit.models.mvformer_blocks import Block, Downsample, bias_free_norm


def block(dim, res_scale=True, drop_path=0.0):
    return randomized(Block(dim, normvit.MultiViewTokenMixer(dim, 3), normvit.MultiViewNorm, res_scale, drop_path))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("shape", "res_scale"), [((2, 2, 3, 6), False), ((3, 9, 7, 37), True)])
def test_block(kernels, shape, res_scale, training):
    layers, x = block(shape[-1], res_scale).train(training), torch.randn(shape) * 2 + 0.5
    assert_matches(layers, x)
    assert fused_steps(layers(x)) == 2


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("frozen", ["nothing", "fc", "pwconv", "norm"])
@pytest.mark.parametrize("res_scale", [False, True])
def test_stochastic_depth_and_frozen_parts(res_scale, frozen, autocast):
    layers, x = block(24, res_scale, drop_path=0.4), torch.randn(8, 4, 5, 24).bfloat16()
    for name, parameter in layers.named_parameters():
        parameter.requires_grad_(frozen not in name)
    twin, outputs = copy.deepcopy(layers), []
    for each, backend, casts in ((layers, "cpu", autocast), (twin, "reference", False)):
        torch.manual_seed(1)
        with normvit.backend(backend), torch.autocast("cpu", enabled=casts):
            outputs.append(each(x if casts else x.float()))
        outputs[-1].float().square().sum().backward()
    tolerance = 3e-2 if autocast else 2e-5
    assert fused_steps(outputs[0]) == 2
    assert_near(*outputs, tolerance)
    assert_near(flat_gradients(layers), flat_gradients(twin), tolerance)
    torch.testing.assert_close(layers.state_dict(), twin.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_norm_before_a_convolution_under_autocast(kernels, dtype):
    layers, x = randomized(Downsample(21, 8)), torch.randn(2, 6, 7, 21).to(dtype).requires_grad_()
    exact, x64 = copy.deepcopy(layers).double(), x.detach().double().requires_grad_()
    with torch.autocast("cpu"):
        y = layers(x)
    with normvit.backend("reference"):
        wanted = exact(x64)
    (y.float().square().sum() + wanted.square().sum()).backward()
    assert fused_steps(y) == 1
    for found, right in ((y, wanted), (x.grad, x64.grad), (layers.norm.weight.grad, exact.norm.weight.grad)):
        assert_near(found, right, 2e-2)


CHANGES = {
    "hook": lambda b: b.norm1.register_forward_hook(lambda *call: call[2] * 2),
    "bias": lambda b: setattr(b.mlp, "fc1", nn.Linear(8, 32)),
    "filter with a bias": lambda b: setattr(b.token_mixer.filters["local"][0], "bias", nn.Parameter(torch.ones(4))),
    "dilation": lambda b: vars(b.token_mixer.filters["local"][0]).update(dilation=(2, 2), padding=(2, 2)),
    "third filter": lambda b: b.token_mixer.filters["global_"].append(nn.Conv2d(4, 4, 1, groups=4, bias=False)),
    "activation": lambda b: setattr(b.mlp, "act", nn.GELU()),
    "fewer views": lambda b: setattr(b, "norm2", normvit.MultiViewNorm(8, views=["bn", "ln"])),
    "plain average": lambda b: setattr(b.norm1.bn, "momentum", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_branch_that_a_user_changed_runs_layer_by_layer(change):
    # StarReLU's scalars get sums of signed terms. On an input where one nearly cancels, rounding alone would fail.
    layers, x = block(8), torch.randn(3, 4, 5, 8)
    CHANGES[change](layers)
    assert_matches(layers, x)
    assert fused_steps(layers(x)) == 1


def test_recomputing_saves_memory_and_changes_no_bit():
    x, kept, gradients = torch.randn(2, 3, 64, 64), [], []
    for recompute in (True, False):
        torch.manual_seed(0)
        model = timm.create_model("mvformer_nano", num_classes=3, recompute=recompute)
        kept.append(kept_for_backward(model, x))
        model(x).square().sum().backward()
        gradients.append(flat_gradients(model))
    assert torch.equal(*gradients)
    assert kept[0] < 0.75 * kept[1]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("res_scale", [False, True])
def test_block_with_layer_norms(kernels, res_scale, recompute):
    layers = randomized(Block(21, normvit.MultiViewTokenMixer(21, 1), bias_free_norm, res_scale, 0.0))
    layers.recompute, x = recompute, torch.randn(3, 9, 7, 21) * 2 + 0.5
    assert_matches(layers, x)
    assert fused_steps(layers(x)) == 2
