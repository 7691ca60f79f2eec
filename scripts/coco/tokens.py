"""Caches DINOv2's tokens of the training photos, for train.py: python scripts/coco/tokens.py DATA"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import normvit
from normvit.weights.teachers import open_teacher

FILE = "tokens.npz"
# Each photo is squashed to a square of this many tokens a side.
_GRID, _PATCH = 18, 14
# The principal components that are kept, and the photos that they are found on.
_COMPONENTS, _SAMPLE = 128, 200


@torch.no_grad()
def main(data: Path) -> None:
    teacher, side = open_teacher("facebook/dinov2-small", _GRID * _PATCH), _GRID * _PATCH
    model, photos = normvit.optimize(teacher.model, precision="int8"), sorted((data / "pretraining/train").iterdir())

    def tokens_of(photo: Path) -> Tensor:
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((side, side), Image.Resampling.BICUBIC))
        return model.forward_features(torch.from_numpy(teacher.preprocessing.stack([pixels])))[0, -(_GRID**2) :].float()

    sample = torch.cat([tokens_of(photo) for photo in photos[:: len(photos) // _SAMPLE]])
    mean, axes = sample.mean(0), torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -_COMPONENTS:]
    tokens = torch.stack([((tokens_of(photo) - mean) @ axes).half() for photo in photos])
    np.savez(data / FILE, ids=[int(photo.stem) for photo in photos], tokens=tokens.unflatten(1, (_GRID, _GRID)).numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
