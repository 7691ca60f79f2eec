"""Fitting BiNorm models to a ViT, block by block."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from samples import small_vit

import normvit
from normvit.adapt.least_squares import regress
from normvit.adapt.stem_fit import fit_stem
from normvit.adapt.vit import _STATISTICS_IMAGES, fit_binorm, fit_vibid, is_standard_vit, unexplained


def smooth_images(count, side=32):
    """Like photos, and unlike noise, they vary in few directions."""
    return F.interpolate(torch.randn(count, 3, side // 16, side // 16), side, mode="bilinear")


def small_vibid(**arguments):
    size = {"depth": 2, "dim": 32, "attn_dim": 16, "num_heads": 2, "img_size": 32, "global_pool": "avg"}
    return timm.create_model("vibid_s", **size | arguments).eval()


def test_regression_recovers_a_layer_from_batches_far_from_zero():
    x, layer = torch.randn(200, 5) + 1000, torch.nn.Linear(5, 3).double()
    y = layer(x.double()).detach()
    weight, bias = regress(zip(x.split(64), (y - y.mean(0)).split(64), strict=True), 0)
    torch.testing.assert_close(weight, layer.weight.float(), atol=1e-4, rtol=0)
    torch.testing.assert_close(F.linear(x, weight, bias), (y - y.mean(0)).float(), atol=1e-2, rtol=0)


@pytest.mark.parametrize("training", [False, True])
def test_the_stem_computes_a_linear_patch_embedding(training):
    convs, embed, images = small_vibid(dim=256).stem.convs, torch.nn.Conv2d(3, 256, 16, 16), smooth_images(160)
    with torch.no_grad():
        fit_stem(convs, images[:128], embed(images[:128]).permute(0, 2, 3, 1))
        seen = images[:128] if training else images[128:]
        assert (convs.train(training)(seen) - embed(seen)).std() < 0.01 * embed(seen).std()


@pytest.mark.parametrize("local_convs", [True, False])
def test_a_fitted_vibid_follows_its_vit_on_new_images(local_convs):
    vit, vibid, images = small_vit(embed_dim=64), small_vibid(dim=64, local_convs=local_convs), smooth_images(1064)
    smaller = F.interpolate(images, 28, mode="bicubic", antialias=True)
    reported = list(fit_vibid(vibid, vit, images[:1000], smaller[:1000]))
    with torch.no_grad():
        wanted = vit.forward_intermediates(smaller[1000:], 1)[1][0].permute(0, 2, 3, 1)
        error = unexplained(vibid.forward_features(images[1000:]).permute(0, 2, 3, 1), wanted)
        # The statistics that it keeps are true ones, so training with those of a batch starts from the same model.
        stored, own = (
            vibid.train(mode).forward_features(images[:_STATISTICS_IMAGES]).movedim(1, -1) for mode in (False, True)
        )
        assert unexplained(own, stored) < 1e-3
    assert len(reported) == 2 and error < 0.3 and error == pytest.approx(reported[-1], rel=0.3)
    assert torch.equal(vibid.stages[1].mlp.body[0].weight, vit.blocks[1].mlp.fc1.weight)


@pytest.mark.parametrize("arguments", [{}, {"init_values": 0, "qkv_bias": False}])
def test_fitted_binorm_is_far_nearer_the_original_than_a_plain_swap(arguments):
    original, images = small_vit(**arguments), smooth_images(1064, 28)
    fitted, swapped = copy.deepcopy(original), normvit.retrofit(copy.deepcopy(original), attention="binorm")
    reported = list(fit_binorm(fitted, images[:1000]))
    with torch.no_grad():
        found, plain, wanted = (model.forward_features(images[1000:]) for model in (fitted, swapped, original))
    assert unexplained(found, wanted) < 0.5 * unexplained(plain, wanted)
    with torch.no_grad():
        streams = (model.forward_features(images[:_STATISTICS_IMAGES]) for model in (fitted, original))
        assert unexplained(*streams) == pytest.approx(reported[-1], rel=1e-3)
    assert is_standard_vit(original) and not is_standard_vit(fitted)
    swapped.load_state_dict(fitted.state_dict())
