"""A model that its user has changed keeps its outputs, and the parts that were not changed are still fused."""

import copy

import pytest
import timm
import torch
from equations import assert_near, randomized
from torch import nn
from torch.nn.utils import parametrize, prune

import normvit
from normvit.exporting.folding import folded
from normvit.inference.native import Fused
from normvit.models import MVFormer, ViBid

MODELS = {
    "mvformer_nano": {"dims": [8, 16, 16, 16], "depths": [1, 1, 1, 1]},
    "vibid_nano": {"dim": 16, "attn_dim": 8, "num_heads": 2, "depth": 2, "img_size": 48},
}


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


def hook(module):
    module.register_forward_hook(lambda _, __, y: 1.5 * y)


def pre_hook(module):
    module.register_forward_pre_hook(lambda _, inputs: (inputs[0].flip(0), *inputs[1:]))


def subclass(module):
    kind = type(module)
    module.__class__ = type("Mine", (kind,), {"forward": lambda *inputs: 1.5 * kind.forward(*inputs)})


def new_forward(module):
    forward = copy.deepcopy(module).forward
    module.forward = lambda *inputs: 1.5 * forward(*inputs)


def parametrized(module):
    parametrize.register_parametrization(module, "weight", Doubled())


def pruned(module):
    prune.l1_unstructured(module, "weight", 0.5)


def with_bias(module):
    module.bias = nn.Parameter(torch.randn(len(module.weight)))


def setting(**values):
    return lambda module: vars(module).update(values)


def without(*names):
    return lambda module: [setattr(module, name, None) for name in names]


def dilated(conv):
    conv.dilation, conv.padding = (2, 2), tuple(2 * side for side in conv.padding)


def one_scale(residual):
    residual.scale = nn.Parameter(torch.tensor([0.5]))


def replaced(name, make):
    return lambda module: setattr(module, name, make())


CHANGES = {
    "hook": (nn.Module, hook),
    "pre-hook": (nn.Module, pre_hook),
    "subclass": (nn.Module, subclass),
    "forward": (nn.Module, new_forward),
    "parametrization": (nn.Linear | nn.Conv2d | nn.LayerNorm | normvit.MultiViewNorm, parametrized),
    "pruning": (nn.Linear | nn.Conv2d, pruned),
    "bias": (nn.Linear | nn.Conv2d | nn.LayerNorm, with_bias),
    "no bias": (nn.Linear | nn.Conv2d, without("bias")),
    "no affine": (nn.LayerNorm | nn.BatchNorm2d, without("weight", "bias")),
    "no statistics": (nn.BatchNorm2d, without("running_mean", "running_var")),
    "dilation": (nn.Conv2d, dilated),
    "padding": (nn.Conv2d, setting(padding_mode="replicate")),
    "tanh": (nn.GELU, setting(approximate="tanh")),
    "eps": (nn.LayerNorm | nn.BatchNorm2d | normvit.MultiViewNorm, setting(eps=0.3)),
    "rms": (normvit.MultiViewNorm, setting(layer_groups=-1)),
    "softmax": (normvit.BiNormAttention, setting(kind="softmax")),
    "one scale": (normvit.models.mvformer_blocks.Residual, one_scale),
    "activation": (normvit.models.mvformer_blocks.Mlp, replaced("act", nn.GELU)),
    "no activation": (normvit.MultiViewTokenMixer, replaced("act1", nn.Identity)),
    "no norm": (normvit.models.vibid_blocks.Branch, replaced("norm", nn.Identity)),
    "longer": (nn.Sequential, lambda sequence: sequence.append(Doubled())),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    torch.manual_seed(0)
    return randomized(timm.create_model(request.param, num_classes=5, **MODELS[request.param])).eval()


def places(model, kind):
    """One module for each role: the last of those with the same type and the same last two names."""
    found = {
        (type(module), *[word for word in name.split(".") if not word.isdigit()][-2:]): name
        for name, module in model.named_modules()
        if isinstance(module, kind) and name and not isinstance(module, nn.ModuleDict | nn.ModuleList)
    }
    return found.values()


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_to_every_kind_of_layer(model, change):
    (kind, apply), x = CHANGES[change], torch.randn(2, 3, 48, 48)
    # One check notices all four changes that fit any module, so the last three need not be tried everywhere.
    for name in list(places(model, kind))[:: 5 if change in ("pre-hook", "subclass", "forward") else 1]:
        changed = copy.deepcopy(model)
        apply(changed.get_submodule(name))
        with torch.no_grad(), normvit.backend("reference"):
            wanted = changed(x)
        fast = normvit.optimize(changed)
        assert_near(fast(x), wanted, 2e-5, name)
        if isinstance(model, MVFormer) and change in ("bias", "forward", "activation", "no activation", "rms"):
            assert_near(folded(changed)(x), wanted, 2e-5, name)
        assert any(isinstance(module, Fused) for module in fast.modules()), name


def test_a_subclass_may_reach_into_its_parts():
    class Mine(ViBid):
        def forward(self, x):
            return self.stages[0].mlp(self.stem.convs(x).permute(0, 2, 3, 1))

    model, x = Mine(**MODELS["vibid_nano"]).eval(), torch.randn(1, 3, 32, 32)
    assert_near(normvit.optimize(model)(x), model(x))


def test_a_hook_on_every_module_sees_them_all(model):
    x = torch.randn(1, 3, 32, 32)
    with nn.modules.module.register_module_forward_hook(lambda m, _, y: 2 * y if type(m) is nn.LayerNorm else y):
        assert_near(normvit.optimize(model)(x), model(x))
