import numpy as np
import pytest
from PIL import Image
from timm.data.auto_augment import rotate, shear_x, shear_y, translate_x_rel, translate_y_rel

from normvit.data.batches.warp import Warpable


@pytest.mark.parametrize("resample", [Image.Resampling.BICUBIC, Image.Resampling.BILINEAR])
@pytest.mark.parametrize("size", [(37, 23), (1, 1)])
@pytest.mark.parametrize(
    ("operation", "level"),
    [
        (rotate, 21.3),
        (rotate, -8.1),
        (shear_x, 0.213),
        (shear_y, -0.271),
        (translate_x_rel, 0.31),
        (translate_y_rel, -2),
    ],
)
def test_colours_are_within_one_level_of_pillows(kernels, operation, level, size, resample):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    found, wanted = (
        np.asarray(operation(each, level, resample=resample, fillcolor=(124, 116, 104)), int)
        for each in (Warpable(image), image)
    )
    assert np.abs(found - wanted).max() <= 1
    assert abs((found - wanted).mean()) < 0.05
