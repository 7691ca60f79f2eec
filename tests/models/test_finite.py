"""Running statistics that do not fit an image never overflow a model, and those that fit are used as they are."""

import math

import pytest
import timm
import torch
from equations import assert_near
from samples import small_convformer
from timm.utils import freeze

import normvit
from normvit.exporting import agreement, tracing
from normvit.exporting.folding import folded
from normvit.inference.native import library

# As deep as mvformer_s. Narrow layers need larger weights to amplify as much as the paper's widths do.
DEEP = {"dims": [16, 16, 16, 16], "depths": [1, 12, 6, 1]}


def images(side=64):
    """Blotches like a photo's, then black, white, the mean grey, pure red, a checkerboard and saturated noise."""
    colours = torch.tensor([[-2.1, -2, -1.8], [2.2, 2.4, 2.6], [0, 0, 0], [2.2, -2, -1.8]])
    flat = colours[:, :, None, None].expand(4, 3, side, side)
    checkerboard = ((torch.arange(side)[:, None] + torch.arange(side)) % 2 * 4.4 - 2.1).expand(1, 3, side, side)
    noise = 2.2 * torch.randn(1, 3, side, side).sign()
    return torch.cat([agreement.trial_images(1, side, side), flat, checkerboard, noise])


def amplified(model, gain=5):
    for name, parameter in model.named_parameters():
        if ".blocks." in name and parameter.dim() > 1:
            parameter.data *= gain
    return model


def without_limits(model):
    for module in model.modules():
        if isinstance(module, normvit.MultiViewNorm):
            module.batch_view_limit = math.inf
    return model


@pytest.mark.parametrize("name", ["mvformer_s", pytest.param("mvformer_b", marks=pytest.mark.slow)])
def test_a_new_model_of_the_papers_size(name):
    model, x = timm.create_model(name).eval().requires_grad_(False), images(128)[:1]
    assert model(x).isfinite().all() and normvit.optimize(model)(x).isfinite().all()
    assert not without_limits(model)(x).isfinite().all()


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_every_way_to_run_it_agrees_before_the_statistics_have_settled(kernels, steps):
    model, x = amplified(timm.create_model("mvformer_s", num_classes=5, **DEEP)).requires_grad_(False), images()
    for _ in range(steps):
        model(x)
    with normvit.backend("reference"):
        wanted = model.eval()(x[:1])
    for run in (model, normvit.optimize(model), folded(model)):
        found = run(x)
        assert found.isfinite().all()
        assert_near(found[:1], wanted, 1e-3)
    if library().has_int8:
        assert normvit.optimize(model, "int8", [x])(x).isfinite().all()
    assert not without_limits(model)(x).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast(backend, dtype):
    model, x = amplified(timm.create_model("mvformer_s", num_classes=5, **DEEP), 10).eval(), images(32)
    with torch.no_grad():
        assert max(y.abs().max() for y in model.forward_intermediates(x)[1]) > torch.finfo(torch.float16).max
        with torch.autocast("cpu", dtype):
            assert model(x).isfinite().all()


def test_its_torchscript():
    model, x = amplified(timm.create_model("mvformer_s", num_classes=5, **DEEP)).eval(), images()[:1]
    assert_near(torch.jit.script(model)(x), model(x), 1e-3)


def test_a_model_that_a_user_builds_from_the_layers(backend):
    def block():
        norm, widen, narrow = normvit.MultiViewNorm(16), torch.nn.Linear(16, 64), torch.nn.Linear(64, 16)
        return norm, widen, normvit.StarReLU(scale=4), narrow

    model = torch.nn.Sequential(*(layer for _ in range(16) for layer in block())).eval()
    x = torch.randn(2, 8, 8, 16)
    assert model(x).isfinite().all()
    assert not without_limits(model)(x).isfinite().all()


def test_its_onnx_graph():
    model, x = amplified(timm.create_model("mvformer_s", num_classes=5, **DEEP)).eval(), images()
    graph = tracing.logits_graph(folded(model), x[:2], (0,), by_trace=True).SerializeToString()
    found = agreement.run(graph, x)["logits"]
    assert found.isfinite().all()
    assert_near(found[:1], model(x[:1]), 1e-3)


@pytest.mark.parametrize("hold", [torch.nn.Module.eval, lambda model: freeze(model) or model.requires_grad_()])
def test_its_features_and_gradients_with_frozen_statistics(backend, hold):
    model = hold(amplified(timm.create_model("mvformer_s", features_only=True, **DEEP)))
    maps = model(images()[:1])
    torch.nn.functional.layer_norm(maps[-1], maps[-1].shape[1:]).relu().mean().backward()
    assert all(x.isfinite().all() for x in [*maps, *(p.grad for p in model.parameters())])


def test_a_retrofit_with_the_papers_alphas():
    model, x = amplified(small_convformer(**DEEP)).eval().requires_grad_(False), images()
    assert normvit.retrofit(model, init="paper", example=x[:1])(x).isfinite().all()
    assert not without_limits(model)(x).isfinite().all()


def test_a_retrofitted_batch_norm_is_limited_only_from_the_papers_start():
    def make():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4)).eval()

    model, x = make(), 1e4 * images()
    wanted, paper, loaded = model(x), normvit.retrofit(make(), init="paper"), normvit.retrofit(make())
    loaded.load_state_dict(normvit.retrofit(model).state_dict())
    assert_near(model(x), wanted)
    assert_near(loaded(x), wanted)
    loaded.load_state_dict(paper.state_dict())
    assert torch.equal(loaded(x), paper(x)) and paper(x).abs().max() < 1e3 < wanted.abs().max()


@pytest.mark.parametrize("name", ["mvformer_nano", "vibid_nano"])
def test_trained_weights_are_finite_and_never_reach_the_limit(name):
    model, x = timm.create_model(name, pretrained=True).eval().requires_grad_(False), images()
    found = model(x)
    assert found.isfinite().all()
    for calibration in (None, [x[:1]], [x[3:4]]) if library().has_int8 else ():
        assert normvit.optimize(model, "int8", calibration)(x).isfinite().all()
    assert torch.equal(without_limits(model)(x), found)
