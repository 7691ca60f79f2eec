import copy
import os
import subprocess
import sys

import pytest
import timm
import torch
from equations import assert_near, fused_steps, randomized

import normvit
from normvit.ops import cpu


def fused_ops(model, x):
    with torch.profiler.profile() as profile:
        model(x)
    return {event.name for event in profile.events() if event.name.startswith("normvit::")}


def test_the_kernels_are_the_default():
    x, mvformer = torch.randn(1, 3, 32, 32), timm.create_model("mvformer_nano")
    with torch.no_grad():
        assert fused_ops(mvformer, x) == {"normvit::mvn", "normvit::star_relu", "normvit::depthwise"}
        assert fused_ops(timm.create_model("vibid_nano"), x) == {"normvit::binorm", "normvit::depthwise"}
    with normvit.backend("reference"):
        assert not fused_ops(mvformer, x)


def test_auto_leaves_vibid_to_pytorch_in_the_portable_build(monkeypatch):
    monkeypatch.setattr(cpu, "kernels", cpu.load("portable"))
    model, x = timm.create_model("vibid_nano", depth=1).eval(), torch.randn(1, 3, 32, 32)
    with normvit.backend("reference"):
        wanted = model(x)
    with normvit.backend("cpu"):
        assert fused_steps(model(x))
    assert torch.equal(model(x), wanted) and not fused_steps(model(x))


def test_auto_falls_back_where_a_named_backend_raises(monkeypatch):
    layer, x = normvit.StarReLU(), torch.ones(2)
    assert layer(x.double()).tolist() == [1, 1]
    with normvit.backend("cpu"), pytest.raises(RuntimeError, match="float64"):
        layer(x.double())
    monkeypatch.setattr(cpu, "kernels", None)
    assert layer(x).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="unavailable"), normvit.backend("cpu"):
        layer(x)
    with pytest.raises(normvit.NormvitError, match="Unknown backend"), normvit.backend("fast"):
        layer(x)


def test_the_environment_picks_the_backend_and_the_build():
    code = "from normvit.ops import cpu, dispatch; print(dispatch.requested(), cpu.kernels.instruction_set)"
    env = os.environ | {"NORMVIT_BACKEND": "reference", "NORMVIT_ISA": "portable"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == [
        "reference",
        "portable",
    ]


def test_custom_ops_pass_opcheck():
    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    x = leaf(2, 3, 4, 6)
    for name, arguments in {
        "mvn": (x, leaf(5, 6), None, [1e-5] * 3, 0, ""),
        "star_relu": (x, leaf(2)),
        "depthwise": (x, leaf(2 * 9 + 4 * 10), leaf(3, 6), [2, 3, 3, 0, 4, 5, 1, 5], "squared_relu"),
        "binorm": (x, leaf(2, 5, 4, 6), leaf(2, 5, 4, 3)),
    }.items():
        assert set(torch.library.opcheck(getattr(torch.ops.normvit, name), (*arguments, "cpu")).values()) == {"SUCCESS"}


@pytest.mark.parametrize("arguments", [("mvformer_nano", {"depths": [1, 1, 1, 1]}), ("vibid_nano", {"depth": 1})])
def test_gradient_penalties_and_function_transforms(arguments):
    model = randomized(timm.create_model(arguments[0], num_classes=3, **arguments[1]), 0.1).eval()
    twin, x = copy.deepcopy(model).double(), torch.randn(2, 3, 48, 48)
    for each, image in ((model, x.clone()), (twin, x.double())):
        (slope,) = torch.autograd.grad(each(image.requires_grad_()).square().sum(), image, create_graph=True)
        slope.square().sum().backward()
    assert_near(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, twin)), 1e-3)
    assert_near(torch.func.grad(lambda image: model(image).square().sum())(x), slope, 1e-3)
