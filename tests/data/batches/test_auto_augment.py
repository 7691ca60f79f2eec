import numpy as np
import pytest
from PIL import Image

from normvit.data.batches.loader import seed_generators
from normvit.recipes.papers import RECIPES
from normvit.recipes.settings import Settings
from normvit.tasks.classification.augmentation import ClassificationAugmentation
from normvit_runtime.preprocessing import Preprocessing


@pytest.mark.parametrize("brightest", [100, 255])
@pytest.mark.parametrize("policy", [RECIPES["vibid_b"]["rand_augment"], "rand-m2", "rand-m30-mmax30-inc1", "v0"])
def test_no_operation_erases_the_image(policy, brightest):
    colour = ClassificationAugmentation(Preprocessing(size=16), 2, Settings(rand_augment=policy)).colour
    pixels = np.random.default_rng(0).integers(0, brightest, (16, 16, 3), np.uint8)
    seed_generators(0)
    changed = np.stack([colour(Image.fromarray(pixels)) for _ in range(300)])
    assert np.ptp(changed, axis=(1, 2)).any(1).all()
    assert (changed != pixels).any((1, 2, 3)).mean() > 0.4
