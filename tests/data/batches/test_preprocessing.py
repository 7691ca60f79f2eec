import numpy as np
import torch
from torchvision.transforms.functional import normalize, to_tensor

from normvit_runtime.preprocessing import Preprocessing


def test_a_batch_is_normalized_as_torchvision_does():
    steps = Preprocessing(size=4, mean=(0.1, 0.2, 0.3), std=(0.6, 0.5, 0.4))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    torch.testing.assert_close(
        torch.from_numpy(steps.stack([pixels])[0]), normalize(to_tensor(pixels), steps.mean, steps.std)
    )
