"""Names and files that stand for published weights. Tests that need a download are skipped offline."""

import shutil

import pytest
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from samples import TINY, last_state, stopped

import normvit
from normvit.models import dinov2, timm_models
from normvit.runs.folder import RunFolder
from normvit.weights.starts import vit

SHORT = {"precision": "fp32", "tensorboard": False, "img_size": 28, "steps": 1, "lr": 0}
LAST_MLP = "blocks.11.mlp.fc2.weight"


def downloaded(repository, name):
    try:
        return hf_hub_download(repository, name)
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


@pytest.mark.parametrize(
    ("name", "more", "wanted"),
    [
        ("timm/resnet18.a1_in1k", {}, True),
        ("resnet18.a1_in1k", {}, True),
        ("vibid_nano.dinov2_v1", {}, True),
        ("resnet18.a1_in1k", {"pretrained": False}, False),
        ("resnet18", {}, False),
        ("vibid_nano.untrained", {}, False),
    ],
)
def test_a_tag_names_weights(colours, name, more, wanted):
    assert normvit.train(colours, dry_run=True, model=name, **more)["pretrained"] is wanted


@pytest.mark.parametrize("name", ["timm/vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_reg4_dinov2.lvd142m"])
def test_dinov2_has_its_defaults_under_timms_names_too(colours, name):
    found = normvit.train(colours, dry_run=True, model=name)
    assert (found["pretrained"], found["img_size"], found["freeze_stages"], found["lr"]) == (True, 112, 8, 1.4e-5)


def test_a_run_that_took_a_tagged_name_from_scratch_resumes_so(colours, tmp_path, monkeypatch):
    settings = TINY | {"model": "timm/test_resnet.r160_in1k", "model_args": {}, "img_size": 64}
    with monkeypatch.context() as as_released:
        as_released.setattr(timm_models, "names_weights", lambda _: False)
        stopped(4, normvit.train, colours, tmp_path, **settings)
    normvit.train(colours, tmp_path, **settings)
    config = RunFolder(tmp_path).read_config()
    assert (config.start, config.settings.pretrained, last_state(tmp_path)["step"]) == ("scratch", False, 6)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """DINOv2-S as the hub has it, and the same weights in the layout of Meta's .pth file."""
    root = tmp_path_factory.mktemp("dinov2")
    for folder in ("hub", "meta"):
        (root / folder).mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(downloaded("facebook/dinov2-small", name), root / "hub" / name)
    weights = dinov2.download("facebook/dinov2-small")
    torch.save(weights | {"mask_token": torch.zeros(1, 384)}, root / "meta/dinov2_vits14_pretrain.pth")
    return root


@pytest.fixture
def offline(files, monkeypatch):
    monkeypatch.delattr(dinov2, "hf_hub_download")
    monkeypatch.chdir(files)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "local-dir:hub", "teacher": "local-dir:meta", "teacher_size": 28},
        {"model": "facebook/dinov2-small", "weights": "hub/model.safetensors"},
        {"weights": "meta/dinov2_vits14_pretrain.pth"},
    ],
)
def test_dinov2_trains_offline_from_its_own_files(colours, offline, tmp_path, settings):
    normvit.train(colours, tmp_path, **SHORT, **settings)
    wanted = timm_models.create("local-dir:hub", True, 0.0, img_size=28).state_dict()
    found = normvit.load(tmp_path, last=True).model.state_dict()
    torch.testing.assert_close({name: found[name] for name in wanted}, wanted, rtol=0, atol=0)
    original = safetensors.torch.load_file("hub/model.safetensors")
    assert torch.equal(found[LAST_MLP], original["encoder.layer.11.mlp.fc2.weight"])
    assert RunFolder(tmp_path).read_config().settings.freeze_stages == 8


def test_vibid_is_converted_offline_from_dinov2s_file(colours, offline, tmp_path, monkeypatch):
    sources = []
    monkeypatch.setattr(vit, "fit_vibid", lambda _, source, *__: sources.append(source) or iter([0.0]))
    normvit.train(colours, tmp_path, **SHORT | {"img_size": 32}, model="vibid_s", weights="hub", teacher_weight=0)
    assert torch.equal(sources[0].state_dict()[LAST_MLP], dinov2.download("local-dir:meta")[LAST_MLP])


@pytest.mark.slow
def test_dinov2_base_is_a_model_and_a_teacher(colours, tmp_path):
    name = "facebook/dinov2-base"
    original = safetensors.torch.load_file(downloaded(name, "model.safetensors"))
    assert normvit.train(colours, tmp_path / "model", model=name, **SHORT | {"freeze_stages": 11})["top1"] == 1
    found = normvit.load(tmp_path / "model").model.state_dict()
    assert torch.equal(found[LAST_MLP], original["encoder.layer.11.mlp.fc2.weight"])
    normvit.train(colours, tmp_path / "student", **TINY | {"epochs": 1}, teacher=name, teacher_size=28)
    assert last_state(tmp_path / "student")["objective"]["projections.0.weight"].shape[0] == 768
