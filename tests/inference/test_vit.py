"""timm's vision transformers, and ViBid with softmax, on the native steps."""

import copy

import pytest
import timm
import torch
from equations import assert_near, randomized
from timm.layers import RmsNorm, SwiGLU
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import ResPostBlock, VisionTransformer
from torch import nn

import normvit
from normvit.inference.native import Fused, library
from normvit.inference.packing import Packer
from normvit.inference.steps import native_step
from normvit.inference.vit import FusedVitBlock
from normvit.models import vit
from normvit.ops.matching import CannotFuse

SIZES = {"img_size": (42, 70), "patch_size": 14, "embed_dim": 42, "num_heads": 2, "depth": 2, "num_classes": 5}
FUSED = {
    "deit": {},
    "dinov2": {"init_values": 0.5, "patch_size": 7, "drop_path_rate": 0.1},
    "registers": {
        "init_values": 0.5,
        "reg_tokens": 4,
        "no_embed_class": True,
        "img_size": 28,
        "dynamic_img_size": True,
    },
    "mean": {"global_pool": "avg", "qkv_bias": False, "proj_bias": False, "reg_tokens": 1},
    "no class token": {"global_pool": "avg", "class_token": False, "fc_norm": False, "pos_embed": "none"},
    "clip": {"pre_norm": True, "norm_layer": nn.LayerNorm, "embed_norm_layer": nn.LayerNorm},
}
UNFUSED = {
    "qk norm": {"qk_norm": True},
    "attention norm": {"scale_attn_norm": True},
    "mlp norm": {"scale_mlp_norm": True},
    "swiglu": {"mlp_layer": SwiGLU},
    "quick gelu": {"act_layer": "quick_gelu"},
    "tanh gelu": {"act_layer": "gelu_tanh"},
    "rms norm": {"norm_layer": RmsNorm},
    "post norm": {"block_fn": ResPostBlock},
}


def make(kind=VisionTransformer, **arguments):
    torch.manual_seed(0)
    return randomized(kind(**SIZES | arguments), 0.2).eval().requires_grad_(False)


def exact(model, x, **arguments):
    with normvit.backend("reference"), torch.no_grad():
        return copy.deepcopy(model).double()(x.double(), **arguments)


def fused_blocks(fast):
    return [isinstance(block, FusedVitBlock) for block in fast.blocks]


@pytest.mark.parametrize("variant", FUSED)
def test_a_vit_equals_float64_when_optimized_and_as_one_list_of_steps(kernels, variant):
    model, x, packer = make(**FUSED[variant]), torch.randn(3, 3, 42, 70), Packer()
    fast, wanted = normvit.optimize(model), exact(model, x)
    assert all(fused_blocks(fast)) and isinstance(fast.patch_embed.proj, Fused)
    assert_near(fast(x), wanted, 2e-5)
    steps = [native_step(part, packer) for part in vit.describe_features(model, (42, 70))]
    whole = Fused(steps, packer.workspace, channels_first=True)
    assert_near(model.head(whole(x).flatten(1)), wanted, 2e-5)
    with pytest.raises(ValueError, match="size that has positions"):
        whole(x[..., :42])


@pytest.mark.parametrize("variant", UNFUSED)
def test_other_blocks_are_left_to_pytorch(variant):
    model, x = make(**UNFUSED[variant]), torch.randn(2, 3, 42, 70)
    fast = normvit.optimize(model)
    assert not any(fused_blocks(fast))
    assert_near(fast(x), exact(model, x), 2e-5)
    with pytest.raises(CannotFuse):
        vit.describe_features(model, (42, 70))


@pytest.mark.parametrize("pool", ["map", "max", ""])
def test_other_pooling_has_no_list_of_steps(pool):
    with pytest.raises(CannotFuse):
        vit.describe_features(make(global_pool=pool), (42, 70))


def test_a_changed_block_is_left_and_the_next_is_fused(kernels):
    model, x = make(VisionTransformerDistilled, depth=4), torch.randn(2, 3, 42, 70)
    model.blocks[0].attn.scale, model.blocks[0].attn.fused_attn = 1.0, False
    model.blocks[1].attn.gate = nn.Linear(42, 42)
    model.blocks[2].mlp.drop1.register_forward_hook(lambda *arguments: 2 * arguments[-1])
    fast = normvit.optimize(model)
    assert fused_blocks(fast) == [False, False, False, True]
    assert_near(fast(x), exact(model, x), 2e-5)


def test_masks_and_intermediate_maps_keep_working():
    model, x = make(), torch.randn(2, 3, 42, 70)
    fast = normvit.optimize(model)
    for arguments in ({"attn_mask": torch.rand(16, 16) > 0.3}, {"is_causal": True}):
        assert_near(fast(x, **arguments), exact(model, x, **arguments), 2e-5)
    assert_near(fast.forward_intermediates(x)[1][0], model.forward_intermediates(x)[1][0], 2e-5)


@pytest.mark.parametrize("size", [(4, 4), (28, 36), (52, 44)])
def test_vibid_with_softmax_is_wholly_fused(kernels, size):
    sizes = {"depth": 1, "dim": 24, "attn_dim": 63, "num_heads": 3, "stem_stride": 4}
    model = randomized(timm.create_model("vibid_nano", attention="softmax", **sizes), 0.3).eval()
    fast, x = normvit.optimize(model), torch.randn(2, 3, *size)
    assert isinstance(fast.stages[0], Fused) and isinstance(fast.head.class_pool, Fused)
    assert_near(fast(x), exact(model, x), 5e-5)


@pytest.mark.skipif(not library().has_int8, reason="this CPU has no int8 kernels")
def test_a_massive_token_does_not_spoil_the_others_in_int8(caplog):
    model, x = make(init_values=0.5, reg_tokens=1, embed_dim=64), torch.randn(8, 3, 42, 70)
    model.reg_token[..., 3] = 1000
    fast, wanted = normvit.optimize(model, "int8", [x[:4]]), model.forward_features(x[4:])
    assert not caplog.messages and fast.blocks[0].int8_weights.any()
    assert torch.cosine_similarity(fast.forward_features(x[4:]), wanted, -1).min() > 0.998
    with pytest.raises(normvit.NormvitError, match="fp32"):
        fast(x, is_causal=True)
