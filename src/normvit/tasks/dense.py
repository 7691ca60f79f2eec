"""What detection and segmentation share."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from normvit.tasks.card import Card


class Resized(NamedTuple):
    pixels: np.ndarray
    original: tuple[int, int]


class Dense:
    """Each image runs alone. In a batch, another image's padding would enter its instance statistics and sums."""

    enough: int | None = None
    inference_batch = 4

    def __init__(self, card: Card) -> None:
        self.card = card

    def prepare(self, image: Image.Image) -> Resized:
        size = self.card.preprocessing.fitted(image.size)
        return Resized(np.array(image.resize(size, Image.Resampling.BILINEAR)), image.size)

    def tensor(self, image: Resized, device: torch.device) -> Tensor:
        return self.card.preprocessing.normalize(torch.from_numpy(image.pixels).to(device))
