import copy

import equations
import pytest
import timm
import torch
from equations import assert_matches, assert_near, randomized
from timm.layers import convert_sync_batchnorm
from timm.utils import freeze, unfreeze
from torch import nn
from torch.utils.checkpoint import checkpoint

import normvit


@pytest.mark.parametrize("training", [True, False])
def test_the_reference_is_the_equation(training):
    with normvit.backend("reference"):
        assert_matches(randomized(normvit.MultiViewNorm(9)).train(training), torch.randn(3, 5, 4, 9), equations.mvn)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_are_batch_norms(backend, momentum):
    layer, bn = normvit.MultiViewNorm2d(6, momentum=momentum), nn.BatchNorm2d(6, momentum=momentum, affine=False)
    for _ in range(3):
        x = torch.randn(2, 6, 3, 2) * 3 + 1
        layer(x), bn(x)
    torch.testing.assert_close(layer.bn.state_dict(), bn.state_dict())


def test_a_single_view_is_that_norm(backend):
    x = torch.randn(3, 6, 4, 5)
    for view, plain in {"bn": nn.BatchNorm2d(6), "in": nn.InstanceNorm2d(6)}.items():
        assert_near(normvit.MultiViewNorm2d(6, views=[view])(x), plain(x))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("layer", [normvit.MultiViewNorm2d(8), normvit.StarReLU()])
def test_memory_format_is_kept(backend, layer, memory_format):
    x = torch.randn(2, 8, 5, 3).contiguous(memory_format=memory_format)
    assert layer(x).is_contiguous(memory_format=memory_format)


def test_an_in_place_activation_may_follow(backend):
    model = nn.Sequential(normvit.MultiViewNorm2d(8), nn.ReLU(inplace=True))
    assert_matches(model, torch.randn(2, 8, 5, 3).contiguous(memory_format=torch.channels_last))


def test_the_wrong_channel_count_is_named(backend):
    with pytest.raises(ValueError, match="has 8 channels"):
        normvit.MultiViewNorm(8)(torch.randn(2, 8, 5, 1))


def test_sync_conversion_freezing_and_unfreezing_keep_logits_and_alphas(backend):
    model, x = randomized(timm.create_model("mvformer_nano"), 0.1).eval(), torch.randn(2, 3, 48, 48)
    logits, alphas = model(x), {name: p.clone() for name, p in model.named_parameters() if "alpha" in name}
    for change in (nn.SyncBatchNorm.convert_sync_batchnorm, convert_sync_batchnorm, freeze, unfreeze):
        model = (change(model) or model).eval()
        assert_near(model(x), logits, 1e-6)
        torch.testing.assert_close({name: model.get_parameter(name) for name in alphas}, alphas)


def test_frozen_statistics_survive_a_training_step(backend):
    model = nn.Sequential(randomized(normvit.MultiViewNorm(5)))
    x = torch.randn(4, 3, 5, requires_grad=True)
    wanted = model.eval()(x)
    freeze(model)
    before = copy.deepcopy(model.state_dict())
    found = model.train()(x)
    found.sum().backward()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_near(found, wanted, 1e-6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_anyones_checkpointing_counts_a_batch_once(backend, reentrant):
    layer, twin, x = normvit.MultiViewNorm(5), normvit.MultiViewNorm(5), torch.randn(4, 3, 5, requires_grad=True)
    layer(x).sum().backward()
    checkpoint(lambda x: twin(x).square(), x, use_reentrant=reentrant).sum().backward()
    torch.testing.assert_close(twin.state_dict(), layer.state_dict(), rtol=0, atol=0)


def test_binorm_in_float16_with_4096_tokens_of_8(backend):
    q, eights = torch.randn(1, 2, 4096, 16), torch.full((1, 2, 4096, 16), 8.0)
    wanted = equations.binorm(q, eights, eights)
    assert_near(normvit.binorm_attention(q.half(), eights.half(), eights.half()), wanted, 2e-3)
    with torch.autocast("cpu", torch.float16):
        assert_near(normvit.binorm_attention(q, eights, eights), wanted)


def test_binorm_with_zero_queries_in_float16(backend):
    q, k, v = (x.half().requires_grad_() for x in (torch.zeros(1, 2, 5, 8), *torch.randn(2, 1, 2, 5, 8)))
    output = normvit.binorm_attention(q, k, v)
    output.sum().backward()
    assert not output.any()
    assert all(x.grad.isfinite().all() for x in (q, k, v))


def test_an_empty_branch_has_no_module():
    assert list(normvit.MultiViewTokenMixer(8, 1).filters) == ["local", "intermediate"]
    assert list(normvit.MultiViewTokenMixer(8, 4).filters) == ["intermediate", "global_"]


def test_hooks_inside_the_mixer_still_fire():
    mixer, seen = normvit.MultiViewTokenMixer(8), []
    for module in (mixer.filters["local"][0], mixer.pwconv2):
        module.register_forward_hook(lambda module, *_: seen.append(module))
    mixer(torch.randn(1, 4, 4, 8))
    assert len(seen) == 2
