import copy
import subprocess
import sys

import pytest
import timm
import torch
from equations import assert_near, randomized
from timm.models import group_parameters
from timm.optim import create_optimizer_v2

import normvit

SMALL = {"mvformer_nano": {"depths": [1, 1, 1, 1]}, "vibid_nano": {"depth": 2}}


@pytest.fixture(params=list(SMALL))
def name(request):
    return request.param


@pytest.fixture
def model(name):
    return randomized(timm.create_model(name, num_classes=7, **SMALL[name]), 0.1)


@pytest.mark.parametrize(
    "imports", ["normvit, timm", "timm, normvit", "normvit.layers, timm.models", "normvit.models, timm"]
)
def test_registered_in_any_import_order(imports):
    code = f"import {imports}; print(len(timm.list_models(['mvformer*', 'vibid*'])))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "11"


@pytest.mark.parametrize("size", [(32, 32), (33, 71), (130, 17)])
def test_kernels_match_the_reference_at_any_size(model, size):
    x = torch.randn(3, 3, *size)
    twin = copy.deepcopy(model).double()
    ours, exact = model(x), twin(x.double())
    ours.square().sum().backward()
    exact.square().sum().backward()
    assert_near(ours, exact, 1e-4)
    assert_near(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, twin)), 1e-3)
    for found, wanted in zip(model.buffers(), twin.buffers(), strict=True):
        assert_near(found, wanted)


def test_heads(model):
    x, width = torch.randn(2, 3, 64, 96), model.num_features
    features = model.eval().forward_features(x)
    pooled = model.forward_head(features, pre_logits=True)
    model.reset_classifier(3)
    assert model(x).shape == (2, 3)
    model.reset_classifier(0)
    assert torch.equal(model(x), pooled)
    model.reset_classifier(0, "")
    assert model(x).shape == (2, width, *features.shape[2:])
    model.reset_classifier(4, "")
    assert model(x).shape == (2, 4, *features.shape[2:])
    assert not any(module.training for module in model.modules())


def test_factory_arguments(name):
    model = timm.create_model(name, in_chans=1, num_classes=0, dtype=torch.float64, stem_stride=2).eval()
    assert model(torch.randn(1, 1, 16, 16, dtype=torch.float64)).shape == (1, model.num_features)
    assert all(t.is_meta for t in timm.create_model(name, device="meta").state_dict().values())
    with pytest.raises(RuntimeError, match="No pretrained weights exist"):
        timm.create_model(f"{name}.untrained", pretrained=True)


@pytest.mark.parametrize("wrapper", [{}, {"feature_cls": "getter"}, {"feature_cls": "hook"}, {"feature_cls": "fx"}])
def test_features_only(name, wrapper):
    model = timm.create_model(name, features_only=True, **wrapper)
    maps = model(torch.randn(2, 3, 64, 96))
    info = zip(model.feature_info.channels(), model.feature_info.reduction(), strict=True)
    assert [tuple(y.shape) for y in maps] == [(2, c, 64 // r, 96 // r) for c, r in info]
    assert len(maps) == 4


def test_pruning_keeps_the_features_and_leaves_nothing_unused(model):
    x = torch.randn(2, 3, 64, 64)
    final, maps = model.eval().forward_intermediates(x)
    assert torch.equal(final, model.forward_features(x))
    model.prune_intermediate_layers([0])
    (pruned,) = model.forward_intermediates(x, [0], intermediates_only=True)
    assert torch.equal(pruned, maps[0])
    pruned.sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_optimizer_groups(model):
    assert len(group_parameters(model, model.group_matcher())) > len(model.stages)
    decayed = create_optimizer_v2(model, "adamw", weight_decay=0.05).param_groups[1]["params"]
    names = [name for name, p in model.named_parameters() if any(p is q for q in decayed)]
    assert names
    assert all(name.endswith(".weight") for name in names)
    assert model.no_weight_decay()


def test_checkpointing_changes_no_gradient_and_no_statistic(model, backend):
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 64, 64)
    twin.set_grad_checkpointing()
    for each in (model, twin):
        each(x).square().sum().backward()
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])


CAPTURES = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("capture", CAPTURES)
def test_capture(model, capture, training):
    x = torch.randn(2, 3, 64, 80)
    captured = CAPTURES[capture](copy.deepcopy(model).train(training), x)
    assert_near(captured(x), model.train(training)(x), 1e-4)
    assert "normvit.mvn" not in str(getattr(captured, "graph", ""))


@pytest.mark.parametrize("variant", timm.list_models(["mvformer*", "vibid*"]))
def test_timms_fx_extractor_gives_the_same_bits(variant):
    """As timm's own test_model_forward_fx, with one block a stage."""
    fewer = {"depth": 1} if variant.startswith("vibid") else {"depths": [1] * 4}
    model, x = timm.create_model(variant, num_classes=7, **fewer).eval(), torch.randn(1, 3, 128, 128)
    traced = timm.models.create_feature_extractor(model, ["head"])
    with torch.inference_mode():
        assert torch.equal(traced(x)["head"], model(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("compiler", "checkpointing"), [pytest.param("inductor", False, marks=pytest.mark.slow), ("aot_eager", True)]
)
def test_compiles_to_one_graph(model, compiler, checkpointing):
    torch.compiler.reset()
    twin = copy.deepcopy(model)
    twin.set_grad_checkpointing(checkpointing)
    compiled = torch.compile(twin, fullgraph=True, backend=compiler)
    # A second size makes the graph dynamic.
    for size in [(64, 64)] if compiler == "inductor" else [(64, 64), (48, 80)]:
        x = torch.randn(2, 3, *size)
        found, wanted = compiled(x), model(x)
        (found + wanted).square().sum().backward()
        assert_near(found, wanted, 1e-4)
    assert_near(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (twin, model)), 1e-3)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())


def test_bfloat16_autocast(model, backend):
    x = torch.randn(4, 3, 64, 64)
    with normvit.backend("reference"):
        wanted = copy.deepcopy(model)(x)
    with torch.autocast("cpu", torch.bfloat16):
        found = model(x)
    found.sum().backward()
    assert_near(found, wanted, 0.05)
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_one_32_pixel_image(model, backend, training):
    output = model.train(training)(torch.randn(1, 3, 32, 32))
    output.sum().backward()
    assert all(t.isfinite().all() for t in [output, *model.buffers(), *(p.grad for p in model.parameters())])
