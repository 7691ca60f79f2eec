"""The weights that ship in the package."""

import hashlib
import socket
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from samples import TINY_VIBID, last_state
from sklearn.datasets import load_sample_images

import normvit
from normvit.models import bundled
from normvit.runs.folder import RunFolder
from normvit_runtime.preprocessing import Preprocessing

FOLDER = Path(bundled.__file__).parent
NAMES = [f"{name}.{tag}" for name, tags in bundled.TAGS.items() for tag in tags]


def saved(name):
    return safetensors.torch.load_file(FOLDER / f"{name}.{bundled.TAGS[name][0]}.safetensors")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")


def test_the_files_are_small_and_are_those_that_the_model_card_names():
    files, card = [FOLDER / f"{name}.safetensors" for name in NAMES], (FOLDER / "README.md").read_text()
    assert sum(file.stat().st_size for file in files) < 10_000_000
    for file in files:
        assert hashlib.sha256(file.read_bytes()).hexdigest()[:16] in card
        assert {x.dtype for x in safetensors.torch.load_file(file).values() if x.is_floating_point()} == {torch.float16}


@pytest.mark.parametrize("name", bundled.TAGS)
def test_timm_loads_them_in_every_shape(name):
    conv = timm.get_pretrained_cfg(name).first_conv
    first, images = saved(name)[f"{conv}.weight"].float(), torch.randn(2, 3, 64, 96)
    plain = timm.create_model(name, pretrained=True).eval()
    assert torch.equal(plain.get_submodule(conv).weight, first) and plain(images).shape == (2, plain.num_features)
    for classes in (5, 1000):
        model = timm.create_model(name, pretrained=True, num_classes=classes).eval()
        assert model(images).shape == (2, classes)
        assert torch.equal(model.forward_features(images), plain.forward_features(images))
    maps = timm.create_model(name, pretrained=True, features_only=True).eval()(images)
    assert torch.equal(maps[-1], plain.forward_features(images))
    grey = timm.create_model(name, pretrained=True, in_chans=1, global_pool="avg")
    torch.testing.assert_close(grey.get_submodule(conv).weight, first.sum(1, keepdim=True))
    with pytest.raises(RuntimeError, match="Missing key"):
        timm.create_model(name, pretrained=True, **{"depth": 7} if "vibid" in name else {"depths": (3, 2, 4, 2)})


@pytest.mark.parametrize("name", bundled.TAGS)
def test_without_pretrained_a_nano_is_what_it_was(name):
    model = timm.create_model(name)
    assert model.num_classes == 1000 and model.pretrained_cfg["input_size"] == (3, 224, 224)


@pytest.mark.parametrize("name", bundled.TAGS)
def test_their_features_know_a_scene_in_grey_and_mirrored(name):
    """Random weights see little but colour, and fail this."""
    model, crops = timm.create_model(name, pretrained=True).eval(), Preprocessing(size=bundled.SIZE)
    photos = [normvit.read_image(path) for path in load_sample_images().filenames]
    greys = [photo.convert("L").convert("RGB").transpose(0) for photo in photos]
    with torch.no_grad():
        colour, grey = (
            model(torch.from_numpy(crops.stack([crops.centre_crop(x) for x in each]))) for each in (photos, greys)
        )
    similarity = torch.cosine_similarity(colour[:, None], grey[None], dim=2)
    assert similarity.diagonal().min() > similarity.flip(0).diagonal().max() + 0.2


def test_with_no_model_named_every_task_starts_from_them(colours, dense_data, tmp_path):
    for head in (None, "semantic-fpn", "retinanet"):
        run = tmp_path / str(head)
        normvit.train(dense_data.get(head, colours), run, head=head, steps=1, lr=0, img_size=64, tensorboard=False)
        name = RunFolder(run).read_config().card.architecture
        key = f"{timm.get_pretrained_cfg(name).first_conv}.weight"
        (first,) = (x for own, x in last_state(run)["weights"].items() if own.endswith(key))
        assert torch.equal(first, saved(name)[key].float())


def test_a_named_model_or_no_pretrained_starts_from_scratch(cli, refused, colours):
    for words in (["--model", "vibid_nano"], ["--no-pretrained"]):
        _, out, err = cli("train", colours, "--dry-run", *words)
        assert '"pretrained": false' in out and "from scratch" in err
        # Whoever has turned pretrained weights down gets no tip about them.
        assert ("bundled" in err) == ("--no-pretrained" not in words)
    assert "dinov2-small" in cli("train", colours, "--dry-run", "--model", "vibid_nano", "--pretrained")[2]
    # A default run has just been offered DINOv2 as its teacher.
    assert "\ntip " not in cli("train", colours, "--dry-run")[2]
    assert not normvit.train(colours, dry_run=True, model_args=TINY_VIBID)["pretrained"]
    assert "do not fit" in refused("train", colours, "--out", "x", "--pretrained", "--model-args", '{"depth": 1}')


def test_tiny_images_keep_a_grid_of_tokens(cli, colours):
    assert "stem_stride=4" in cli("train", colours, "--dry-run", "--img-size", 32)[2]
