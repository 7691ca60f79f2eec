import shutil

import numpy as np
import pytest
from layout_writers import HEIGHT, WIDTH, encoded, photos, write
from PIL import Image
from scenes import DENSE

import normvit
from normvit_runtime.tasks.segmentation.prediction import PixelClasses

STRIPES = np.tile(np.arange(WIDTH) * 3 // WIDTH, (HEIGHT, 1))


def test_a_model_of_colour_masks_reads_back_what_it_writes(tmp_path):
    colours, data, run = np.array([(0, 0, 90), (0, 200, 0), (200, 0, 0)], np.uint8), tmp_path / "data", tmp_path / "run"
    for n in range(4):
        write(photos(data, f"images/{n}.png") / f"masks/{n}.png", encoded(colours[STRIPES]))
    normvit.train(data, run, **DENSE | {"epochs": 1})
    normvit.load(run).predict(data / "images", out=tmp_path / "out")
    written = Image.open(tmp_path / "out/masks/0.png")
    assert written.mode == "P" and (np.asarray(written.convert("RGB")) == colours[np.asarray(written)]).all()
    shutil.copytree(tmp_path / "out/masks", data / "masks", dirs_exist_ok=True)
    assert normvit.evaluate(run, data, split="all")["miou"] == pytest.approx(1)


def test_index_masks_stay_plain_and_too_many_colours_are_rgb():
    plain = PixelClasses(list("abc"), [0, 5, 9], STRIPES).images()["mask"]
    assert plain.mode == "L" and np.unique(plain).tolist() == [0, 5, 9]
    many = PixelClasses(list("abc"), [0, 5, 299], STRIPES, tuple(range(300))).images()["mask"]
    assert many.getpixel((WIDTH - 1, 0)) == (0, 1, 43)
