import json
import random

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import TINY, flags, picture

import normvit
from normvit.recipes.settings import Settings
from normvit.tasks.classification.augmentation import ImageAugmentation
from normvit_runtime.preprocessing import Preprocessing


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    root = tmp_path_factory.mktemp("strips")
    for index in range(10):
        picture(root / "ab"[index % 2] / f"{index}.png", seed=index, size=(96, 24))
    return root


def marked(size):
    """Black, with its top left corner white."""
    image = Image.new("RGB", size)
    image.paste("white", (0, 0, size[0] // 4, size[1] // 4))
    return image


@pytest.mark.parametrize(("resize", "white"), [("crop", 0), ("squash", 64), ("pad", 16)])
def test_only_a_crop_hides_the_ends(resize, white):
    steps = Preprocessing(size=32, resize=resize)
    assert (np.array(steps.resized(marked((128, 32))))[..., 0] > 200).sum() == white
    assert steps.resized(Image.new("RGB", (1, 5000))).size == (32, 32)


@pytest.mark.parametrize("resize", ["crop", "squash"])
@pytest.mark.parametrize(
    ("given", "corners"), [({}, {0}), ({"vflip": 0.5}, {0, 2}), ({"quarter_turns": True}, {0, 1, 2, 3})]
)
def test_flips_and_turns(resize, given, corners):
    random.seed(0)
    augment = ImageAugmentation(Preprocessing(size=16, resize=resize), Settings(hflip=0, crop_scale=1, **given))
    assert {int(augment(marked((32, 32)), 0)[0][::15, ::15, 0].argmax()) for _ in range(30)} == corners


def test_check_and_train_warn_of_a_crop(cli, strips, colours):
    assert "hide about 75%" in normvit.check(strips)["notes"][-1]
    assert not any("crop" in note for note in normvit.check(colours)["notes"])
    assert "--resize squash" in cli("train", strips, "--dry-run", *flags(**TINY))[2]


@pytest.mark.parametrize("resize", ["squash", "pad"])
def test_the_choice_stays_with_the_model_and_timm_agrees(cli, refused, strips, tmp_path, resize):
    normvit.train(strips, tmp_path, **TINY | {"epochs": 1}, resize=resize)
    image, ours = marked((96, 24)), normvit.load(tmp_path).pipeline
    theirs = timm.create_model(f"local-dir:{tmp_path}/best")
    wanted = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(image)
    torch.testing.assert_close(torch.from_numpy(ours.as_batch(ours.prepare(image))[0]), wanted, atol=0.02, rtol=0)
    assert normvit.load(tmp_path, img_size=40).task.pipeline.prepare(image).shape == (40, 40, 3)
    assert json.loads(cli("evaluate", tmp_path, strips, "--img-size", 40, "--json")[1])["count"] == 2
    assert "--tile means nothing" in refused("predict", tmp_path, strips, "--tile", 64)
