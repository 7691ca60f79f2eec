"""Defaults for data in which nearly everything is normal."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import picture

import normvit
from normvit.recipes.settings import Settings
from normvit.tasks.classification.augmentation import ImageAugmentation
from normvit.tasks.segmentation.augmentation import SegmentationAugmentation
from normvit_runtime.preprocessing import Preprocessing


def folders(root, counts, size=(128, 120)):
    for label, count in enumerate(counts):
        for index in range(count):
            picture(root / f"class{label}" / f"{index}.png", seed=100 * label + index, size=size)
    return root


def masks(root, flaw, side=320):
    (root / "masks").mkdir()
    for index in range(5):
        picture(root / "images" / f"{index}.png", seed=index, size=(side, side // 2))
        mask = np.zeros((side // 2, side), np.uint8)
        mask[:flaw, :flaw] = 1
        Image.fromarray(mask).save(root / "masks" / f"{index}.png")
    return root


def chosen(data, *names, **settings):
    found = normvit.train(data, dry_run=True, device="cpu", **settings)
    return [found[name] for name in names]


CLASSIFIER = ("model", "model_args", "img_size", "vflip", "resize")


def test_a_mostly_normal_set_is_searched_for_flaws(tmp_path):
    data = folders(tmp_path, [17, 4], (200, 150))
    assert chosen(data, *CLASSIFIER) == ["mvformer_nano", {"global_pool": "max"}, 192, 0.5, "squash"]
    assert chosen(data, "rand_augment", "vflip", "img_size", vflip=0, img_size=96) == [None, 0, 96]
    assert chosen(data, "vflip", "model", hflip=0, model_args={"drop_rate": 0.1}) == [0, "mvformer_nano"]
    assert chosen(data, "model", model_args={"stem_stride": 8}) == ["vibid_nano"]


def test_photos_of_many_things_are_not_inspected_however_imbalanced(real_data, tmp_path):
    for name, count in (("roses", 20), ("tulips", 4)):
        (tmp_path / name).mkdir()
        for photo in sorted((real_data("flowers") / "train" / name).iterdir())[:count]:
            shutil.copy(photo, tmp_path / name)
    assert chosen(tmp_path, *CLASSIFIER) == ["vibid_nano", {}, 128, 0, "crop"]


def test_a_nano_from_ones_own_weights_keeps_the_released_rate(tmp_path):
    data, weights = folders(tmp_path / "data", [4, 4]), tmp_path / "weights.pth"
    torch.save(timm.create_model("vibid_nano").state_dict(), weights)
    same = {"model": "vibid_nano", "optimizer": "muon", "batch_size": 32}
    assert chosen(data, "lr", weights=str(weights), **same) == [2e-4]
    assert chosen(data, "lr", pretrained=True, **same) == [1.5e-3]
    assert chosen(data, "lr", pretrained=True, **same | {"model": "mvformer_nano"}) == [7e-4]


@pytest.mark.parametrize("start", [{"pretrained": False}, {"model": "vibid_nano"}])
def test_a_model_from_scratch_keeps_its_recipe(tmp_path, start):
    data = folders(tmp_path, [17, 4])
    assert chosen(data, *CLASSIFIER, "color_jitter", **start) == ["vibid_nano", {}, 96, 0, "squash", 0]


def test_one_rare_class_among_common_ones_is_no_flaw(tmp_path):
    assert chosen(folders(tmp_path, [8, 8, 2]), *CLASSIFIER) == ["vibid_nano", {}, 128, 0, "crop"]


@pytest.mark.parametrize(
    ("flaw", "side", "given", "tile"),
    [
        (8, 320, {}, 128),
        (8, 320, {"balance": None}, 128),
        (8, 320, {"tile": None}, None),
        (8, 320, {"img_size": 256}, None),
        (8, 320, {"model": "mvformer_nano"}, None),
        (8, 160, {}, None),
        (100, 320, {}, None),
    ],
)
def test_sparse_masks_are_learned_in_tiles(tmp_path, flaw, side, given, tile):
    assert chosen(masks(tmp_path, flaw, side), "tile", **given) == [tile]


@pytest.mark.parametrize(("share", "least", "most"), [(0, 100, 100), (0.4, 60, 140)])
def test_color_jitter_changes_the_lighting_within_its_share(share, least, most):
    torch.manual_seed(0)
    steps, settings = Preprocessing(size=16, mean=(0, 0, 0), std=(1 / 255,) * 3), Settings(color_jitter=share)
    image, mask = Image.new("RGB", (16, 16), (100,) * 3), np.ones((16, 16), np.int16)
    for augment in (ImageAugmentation(steps, settings), SegmentationAugmentation(steps, settings)):
        greys = [round(float(augment(image, mask)[0][0, 0, 0])) for _ in range(100)]
        assert (min(greys), max(greys)) == pytest.approx((least, most), abs=10 * share)


def test_muon_never_runs_on_frozen_statistics_unasked(tmp_path):
    assert chosen(masks(tmp_path, 8), "optimizer", "batch_stats") == ["muon", "sync"]
