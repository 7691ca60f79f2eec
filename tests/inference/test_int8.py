import pickle

import pytest
import timm
import torch
from equations import randomized

import normvit
from normvit.inference import int8
from normvit.inference.native import Fused, library
from normvit.ops import cpu

pytestmark = pytest.mark.skipif(not library().has_int8, reason="this CPU has no int8 kernels")

ODD = {
    "mvformer_nano": {"dims": [10, 18, 36, 150], "depths": [1, 1, 1, 1]},
    "vibid_nano": {"depth": 2, "dim": 150, "attn_dim": 63, "num_heads": 3},
}


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def small(name="vibid_nano"):
    return randomized(timm.create_model(name, **ODD[name]), 0.05).eval().requires_grad_(False)


@pytest.mark.parametrize("name", ODD)
def test_int8_is_near_float_in_every_build(kernels, name):
    model, x = small(name), torch.randn(3, 3, 45, 70)
    if kernels.instruction_set == "portable":
        with pytest.raises(normvit.NormvitError, match="AVX2"):
            normvit.optimize(model, "int8")
        return
    fast = normvit.optimize(model, "int8", [(torch.randn(4, 3, 64, 64), torch.zeros(4))])
    assert 1e-4 < error(fast.forward_features(x), model.forward_features(x)) < 0.03
    assert error(fast(x), model(x)) < 0.03
    assert torch.equal(pickle.loads(pickle.dumps(fast))(x), fast(x))


def test_weights_rounded_for_vnni_run_without_it(monkeypatch):
    model, x = small(), torch.randn(2, 3, 48, 48)
    saved = pickle.dumps(normvit.optimize(model, "int8"))
    monkeypatch.setattr(library(), "has_vnni", False)
    assert error(pickle.loads(saved).forward_features(x), model.forward_features(x)) < 0.03


def test_outlier_channels_move_into_the_weights():
    model, x = small(), torch.randn(2, 3, 64, 64)
    wanted = model.forward_features(x)
    # The same function, with a few of each MLP's inputs a hundred times the others, and far from zero.
    for branch in (block.mlp for block in model.stages):
        branch.norm.weight[:3] *= 100
        branch.norm.bias[:3] = 100 * branch.norm.bias[:3] + 300
        branch.body[0].weight[:, :3] /= 100
        branch.body[0].bias -= 300 * branch.body[0].weight[:, :3].sum(1)
    assert error(normvit.optimize(model, "int8", torch.randn(4, 3, 64, 64)).forward_features(x), wanted) < 0.015
    assert error(normvit.optimize(model, "int8").forward_features(x), wanted) > 0.05


def test_the_stem_is_rounded_only_where_calibration_shows_that_it_bears_it():
    def rounded_weights(calibration):
        stem = normvit.optimize(model, "int8", calibration).stem
        return sum(tensor.numel() for tensor in stem.parameters() if tensor.dtype == torch.int8)

    model, x = small(), torch.randn(4, 3, 64, 64)
    assert rounded_weights(None) == 0
    before = rounded_weights(x)
    # Two channels that nearly cancel, as a least-squares fit leaves them.
    first, norm, _, second = model.stem.convs[:4]
    for tensor in (first.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor[1] = tensor[0]
    second.weight[:, 0] += 300 * (large := torch.randn_like(second.weight[:, 0]))
    second.weight[:, 1] -= 300 * large
    assert 0 < rounded_weights(x) <= before - second.weight.numel()


@pytest.mark.parametrize("centre", [True, False])
def test_rounding_keeps_the_mean_and_survives_dead_channels(centre):
    weight, bias, samples = torch.randn(9, 20), torch.randn(9), torch.rand(100, 20) * torch.logspace(-2, 2, 20)
    weight[0], weight[:, 1], samples[:, 2] = 0, 0, 0
    rounded = int8.quantize(weight, bias, samples, centre, 64)
    found = (samples * rounded.input_scale + rounded.input_shift) @ (
        rounded.codes.T * rounded.weight_scale
    ) + rounded.bias
    assert rounded.codes.abs().max() == 64 and error(found, samples @ weight.T + bias) < 0.01
    assert error(found.mean(0), (samples @ weight.T + bias).mean(0)) < 1e-5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda: (small(), "int4"), "fp32, bf16 or int8"),
        (lambda: (small(), "fp32", []), "is for int8"),
        (lambda: (small(), "int8", []), "no image"),
        (lambda: (small(), "int8", ["cat.jpg"]), "not str"),
        (lambda: (small(), "int8", [torch.full((1, 3, 32, 32), torch.nan)]), "NaN"),
        (lambda: (small().to("meta"), "int8"), "on meta"),
        (lambda: (small().half(), "int8"), "in float32"),
        (lambda: (normvit.optimize(small()), "int8"), "optimized already"),
        (lambda: (timm.create_model("test_vit", qk_norm=True), "int8"), "No layer of this VisionTransformer"),
        (lambda: (timm.create_model("test_resnet"), "int8"), "export RUN --int8"),
    ],
)
def test_what_int8_cannot_do_is_refused(arguments, words):
    with pytest.raises(normvit.NormvitError, match=words):
        normvit.optimize(*arguments())


def test_int8_needs_the_kernels(monkeypatch):
    with normvit.backend("reference"), pytest.raises(normvit.NormvitError, match="NORMVIT_BACKEND"):
        normvit.optimize(small(), "int8")
    monkeypatch.setattr(cpu, "kernels", None)
    with pytest.raises(normvit.NormvitError, match="needs the CPU kernels, but"):
        normvit.optimize(small(), "int8")


def test_calibration_takes_floats_of_any_width():
    model, images = timm.create_model("vibid_nano", depth=1, dim=16), torch.randn(2, 3, 16, 16)
    assert torch.equal(*(normvit.optimize(model, "int8", [batch])(images) for batch in (images, images.double())))


def test_calibration_reads_only_the_start_of_a_loader():
    batches = iter(torch.randn(40, 1, 3, 16, 16))
    normvit.optimize(timm.create_model("vibid_nano", depth=1, dim=16), "int8", batches)
    assert len(list(batches)) == 8


def test_blocks_that_stay_in_float_are_named(caplog):
    model = small()
    normvit.optimize(model, "int8")
    model.stages[1].register_forward_hook(lambda *_: None)
    normvit.optimize(model)
    assert not caplog.messages
    normvit.optimize(model, "int8")
    assert "1 of this ViBid's blocks in float32: stages.1." in caplog.text


def test_a_block_that_the_kernels_refuse_leaves_the_rest_of_its_stage_fused(caplog):
    model = timm.create_model("mvformer_nano", dims=[16] * 4, depths=[1, 1, 2, 1])
    model.stages[2].blocks[0].res_scale1.scale = torch.nn.Parameter(torch.ones(1))
    stage = normvit.optimize(model, "int8").stages[2]
    assert [isinstance(part, Fused) for part in (stage.downsample, *stage.blocks)] == [True, False, True]
    assert "in float32: stages.2.blocks.0." in caplog.text


@pytest.mark.parametrize(("classes", "pool"), [(5, "avg"), (600, "avg"), (5, "")])
def test_a_wide_head_is_rounded_too_unless_it_is_hooked(classes, pool):
    torch.manual_seed(0)
    arguments = {"dims": (16, 16, 16, 384), "depths": (1, 1, 1, 1), "global_pool": pool}
    model, x = timm.create_model("mvformer_nano", num_classes=classes, **arguments).eval(), torch.randn(3, 3, 64, 64)
    fast = normvit.optimize(model, "int8")
    assert torch.int8 in {weights.dtype for weights in fast.head.parameters()}
    wanted = model(x).detach()
    assert fast(x).shape == wanted.shape
    assert (fast(x) - wanted).norm() < 0.06 * wanted.norm()
    assert fast(x[:0]).shape == wanted[:0].shape
    model.head.fc.fc2.register_forward_hook(lambda *arguments: 0 * arguments[-1])
    assert not normvit.optimize(model, "int8")(x).any()
