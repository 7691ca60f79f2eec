"""Inference in bfloat16, against the same rounding in float64."""

import pickle

import numpy as np
import pytest
import timm
import tiny_models
import torch
import torch.nn.functional as F
from equations import assert_near, randomized
from samples import picture

import normvit
import normvit_runtime
from normvit.inference.native import Fused, Workspace, library
from normvit.inference.packing import Packer

needs_bfloat16 = pytest.mark.skipif(not library().has_bfloat16, reason="this CPU has no bfloat16 instructions")

MODELS = {
    "mvformer_nano": {"dims": [10, 18, 36, 150], "depths": [1, 1, 1, 1]},
    "vibid_nano": {"depth": 2, "dim": 150, "attn_dim": 63, "num_heads": 3},
    "deit_tiny_patch16_224": {"depth": 2, "img_size": (48, 64)},
}


@needs_bfloat16
@pytest.mark.parametrize("activation", ["none", "gelu"])
def test_the_product_is_that_of_the_rounded_factors(activation):
    shapes = [(tokens, 5 * tokens + outputs % 3, outputs) for tokens in range(1, 8) for outputs in (1, 17, 48, 64)]
    for tokens, inputs, outputs in [*shapes, (101, 511, 131)]:
        conv, x = torch.nn.Conv2d(inputs, outputs, 1).requires_grad_(False), 4 * torch.randn(1, inputs, 1, tokens)
        fused = Fused([Packer().conv(conv, Packer().read(conv), activation)], Workspace(), channels_first=True)
        fused.use_bfloat16()
        wanted = F.conv2d(x.bfloat16().double(), conv.weight.bfloat16().double(), conv.bias.double())
        if activation == "gelu":
            assert (fused(x) - F.gelu(wanted)).abs().max() < 2e-4
        else:
            assert_near(fused(x), wanted, 2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_near_float32_or_is_refused(kernels, name, caplog):
    model, x = randomized(timm.create_model(name, **MODELS[name]), 0.05).eval(), torch.randn(3, 3, 48, 64)
    if not library().has_bfloat16:
        with pytest.raises(normvit.NormvitError, match="AVX-512 BF16"):
            normvit.optimize(model, "bf16")
        return
    fast, wanted = normvit.optimize(model, "bf16"), model.forward_features(x).detach()
    assert 1e-5 < (fast.forward_features(x) - wanted).norm() / wanted.norm() < 0.01
    assert torch.equal(pickle.loads(pickle.dumps(fast))(x), fast(x)) and "leaves" not in caplog.text


@needs_bfloat16
def test_other_models_and_other_cpus_are_refused(monkeypatch):
    with pytest.raises(normvit.NormvitError, match="bf16 is for MVFormer"):
        normvit.optimize(timm.create_model("test_resnet"), "bf16")
    saved = pickle.dumps(normvit.optimize(timm.create_model("vibid_nano", depth=1), "bf16"))
    monkeypatch.setattr(library(), "has_bfloat16", False)
    with pytest.raises(normvit.NormvitError, match="AVX-512 BF16"):
        pickle.loads(saved)(torch.randn(1, 3, 32, 32))


@needs_bfloat16
def test_a_run_and_its_file(tmp_path, cli, monkeypatch):
    run, file = tiny_models.saved(tmp_path / "run", "vibid-multilabel"), tmp_path / "model.nvt"
    file.write_bytes(tiny_models.nvt("vibid-multilabel"))
    pixels = [np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)]

    def logits(model):
        return model.pipeline.outputs(model.backend, pixels)["logits"]

    wanted, from_file = logits(normvit.load(run)), normvit_runtime.load(file, precision="bf16")
    for model in (normvit.load(run, precision="bf16"), from_file, pickle.loads(pickle.dumps(from_file))):
        assert 1e-4 < np.abs(logits(model) - wanted).max() / np.abs(wanted).max() < 0.03
    for source in (run, file):
        assert cli("predict", source, picture(tmp_path / "a.png"), "--precision", "bf16")[0] == 0
    monkeypatch.setenv("NORMVIT_ISA", "portable")
    with pytest.raises(normvit.NormvitError, match="AVX-512 BF16"):
        normvit_runtime.load(file, precision="bf16")
