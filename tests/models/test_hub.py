"""Models that are named by where their weights are."""

import shutil

import pytest
import timm
import torch
from samples import TINY, last_state
from scenes import DENSE

import normvit
from normvit.models import dinov2, timm_models

DINO = "facebook/dinov2-small"


@pytest.fixture(scope="module")
def dino():
    try:
        return timm_models.create(DINO, True, 0.0, img_size=112).eval()
    except normvit.NormvitError as error:
        pytest.skip(str(error))


def test_dinov2_gives_the_tokens_that_transformers_gives(dino):
    oracle = pytest.importorskip("transformers").AutoModel.from_pretrained(DINO).eval()
    # The two libraries resample positions differently, so the oracle is given ours.
    oracle.embeddings.interpolate_pos_encoding = lambda *_: dino.pos_embed
    whole = dinov2.download(DINO)["pos_embed"]
    assert torch.equal(whole, oracle.embeddings.position_embeddings)
    images = torch.randn(2, 3, 112, 112)
    with torch.no_grad():
        torch.testing.assert_close(dino.forward_features(images), oracle(images).last_hidden_state, atol=1e-3, rtol=0)


def test_dinov2_is_a_backbone_whose_run_opens_without_the_hub(dino, dense_data, tmp_path, monkeypatch):
    settings = DENSE | {"model": DINO, "model_args": {}, "steps": 1}
    del settings["epochs"]
    normvit.train(dense_data["semantic-fpn"], tmp_path, **settings)
    monkeypatch.delattr(dinov2, "download")
    levels = normvit.load(tmp_path).model.levels
    assert torch.equal(levels.body.blocks[0].mlp.fc1.weight, dino.blocks[0].mlp.fc1.weight)
    assert [x.shape[2:] for x in levels(torch.zeros(1, 3, 64, 96))] == [(64 // s, 96 // s) for s in (4, 8, 16, 32)]


@pytest.mark.parametrize("size", ["base", "large"])
def test_the_larger_dinov2s_have_the_size_of_transformers(size):
    transformers = pytest.importorskip("transformers")
    width, depth = {"base": (768, 12), "large": (1024, 24)}[size]
    config = transformers.Dinov2Config(
        hidden_size=width, num_hidden_layers=depth, num_attention_heads=width // 64, image_size=518
    )
    with torch.device("meta"):
        theirs = transformers.Dinov2Model(config)
        ours = timm_models.create(f"facebook/dinov2-{size}", False, 0.0)
    # Ours has no mask token.
    assert sum(x.numel() for x in ours.parameters()) == theirs.num_parameters() - width
    assert ours.blocks[0].attn.num_heads == config.num_attention_heads


def test_a_local_dir_is_a_model_and_a_teacher_and_is_not_needed_afterwards(colours, tmp_path):
    source = timm.create_model("test_resnet", channels=(8, 8, 16, 16))
    timm.models._hub.save_for_hf(source, tmp_path / "hub", model_args={"channels": [8, 8, 16, 16]})
    name = f"local-dir:{tmp_path / 'hub'}"
    normvit.train(colours, tmp_path / "run", **TINY | {"model": name, "model_args": {}, "lr": 0}, teacher=name)
    shutil.rmtree(tmp_path / "hub")
    assert torch.equal(last_state(tmp_path / "run")["weights"]["layer4.0.conv1.weight"], source.layer4[0].conv1.weight)
    assert len(normvit.load(tmp_path / "run").predict(colours / "val")) == 9


def test_a_teacher_that_cannot_be_downloaded_is_named(refused, colours, tmp_path, monkeypatch):
    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr(dinov2, "hf_hub_download", offline)
    message = refused("pretrain", colours, "--out", tmp_path / "run", "--model", "vibid_nano")
    assert DINO in message and "no route" in message and not (tmp_path / "run").exists()
