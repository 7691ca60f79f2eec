import copy

import pytest
import timm
import torch
import torchvision
from samples import small_convformer
from torch import nn

import normvit
from normvit.adapt.surgery import RetrofitError

MODELS = {
    "swin": lambda: timm.create_model("swin_tiny_patch4_window7_224", embed_dim=12, depths=(2, 2, 1, 1), img_size=64),
    "convformer": small_convformer,
    "convnext": lambda: timm.create_model("test_convnext"),
    "poolformer": lambda: timm.create_model("poolformer_s12"),
    "resnet": lambda: timm.create_model("test_resnet"),
    "deit": lambda: timm.create_model("deit_tiny_distilled_patch16_224", depth=2, img_size=64),
    "fused activation": lambda: timm.create_model("test_efficientnet"),
    "group norm": lambda: timm.create_model("test_efficientnet_gn"),
    "torchvision frozen": lambda: torchvision.models.resnet18(norm_layer=torchvision.ops.FrozenBatchNorm2d),
    "torchvision vit": lambda: torchvision.models.VisionTransformer(64, 16, 2, 2, 16, 32),
    "torchvision convnext": lambda: torchvision.models.ConvNeXt(
        [torchvision.models.convnext.CNBlockConfig(8, None, 2)]
    ),
}


def as_if_trained(model):
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and (tensor.dim() <= 1 or "head" in name or "layer_scale" in name):
                tensor.add_(0.2 * torch.rand_like(tensor))
    return model


def mvns(model):
    return {name: part for name, part in model.named_modules() if isinstance(part, normvit.MultiViewNorm)}


@pytest.mark.parametrize("family", MODELS)
def test_outputs_do_not_change_and_the_new_views_learn(family):
    model, x = as_if_trained(MODELS[family]()).eval(), torch.randn(3, 3, 64, 64)
    original = copy.deepcopy(model)
    assert normvit.retrofit(model, norm="mvn", calibration=[x]) is model and not model.training
    assert model.retrofit_report.replaced.keys() == mvns(model).keys() != set()
    for training in (False, True):
        found, wanted = (torch.manual_seed(1) and each.train(training)(x) for each in (model, original))
        torch.testing.assert_close(found, wanted, atol=1e-4 * wanted.abs().max().item(), rtol=0)
    found.square().sum().backward()
    assert next(iter(mvns(model).values())).alpha_in.grad.abs().sum() > 0


def test_swins_two_norms_both_count_and_norms_after_pooling_are_left():
    assert {"layers.0.blocks.0.norm1", "layers.0.blocks.0.norm2"} <= mvns(normvit.retrofit(MODELS["swin"]())).keys()
    report = normvit.retrofit(MODELS["convnext"]()).retrofit_report
    assert "skipped head.norm: it follows pooling" in str(report)


def test_layout_is_established_where_every_side_is_alike():
    model = nn.Sequential(nn.LayerNorm(6), nn.BatchNorm2d(6), timm.layers.LayerNorm2d(6), nn.LayerNorm([6, 6]))
    report = normvit.retrofit(model, example=torch.randn(1, 6, 6, 6)).retrofit_report
    assert [layout for layout, _ in report.plan.values()] == ["channels last", "channels first", "channels first"]
    assert list(report.skipped) == ["3"]


def test_calibration_measures_the_new_statistics_and_keeps_the_old():
    model, x = nn.Sequential(nn.BatchNorm2d(3), nn.GroupNorm(1, 3)), 2 * torch.randn(8, 3, 9, 9) + 5
    normvit.calibrate(normvit.retrofit(model), [(x, "labels")])
    assert model.training and (model[0].bn.running_mean == 0).all()
    torch.testing.assert_close(model[1].bn.running_mean, x.mean((0, 2, 3)), atol=1e-3, rtol=0)


def test_the_papers_start():
    model = normvit.retrofit(MODELS["resnet"](), init="paper")
    assert all((p == 1).all() for name, p in model.named_parameters() if "alpha_" in name)


def test_nothing_to_replace():
    with pytest.raises(RetrofitError, match="Nothing to replace"):
        normvit.retrofit(nn.Sequential(nn.Conv2d(3, 4, 1)))
    with pytest.raises(RetrofitError, match="no attention"):
        normvit.retrofit(MODELS["resnet"](), attention="binorm")


def test_binorm_keeps_the_projections():
    model = MODELS["deit"]().eval()
    before, x = copy.deepcopy(model.state_dict()), torch.randn(2, 5, 192)
    attention = normvit.retrofit(model, attention="binorm").blocks[0].attn
    torch.testing.assert_close(model.state_dict(), before)
    heads = attention.qkv(x).view(2, 5, 3, 3, 64).permute(2, 0, 3, 1, 4)
    torch.testing.assert_close(
        attention(x), attention.proj(normvit.binorm_attention(*heads).transpose(1, 2).flatten(2))
    )
