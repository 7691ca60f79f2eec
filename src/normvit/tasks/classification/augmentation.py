"""Random changes to an image that keep its class."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torch import Tensor

from normvit.data.batches.preprocessing import SMALLEST_REDUCTION, Preprocessing
from normvit.errors import NormvitError
from normvit.recipes.settings import Settings


class ClassificationAugmentation:
    """timm's crop, flip, RandAugment, erasing, Mixup and CutMix. Targets come out as smoothed probabilities."""

    def __init__(self, preprocessing: Preprocessing, classes: int, settings: Settings) -> None:
        self.preprocessing, self.classes, self.smoothing = preprocessing, classes, settings.label_smoothing
        self.min_side: int | None = max(SMALLEST_REDUCTION, int(preprocessing.size / settings.crop_scale**0.5))
        try:
            self.geometry, self.colour, _ = create_transform(
                preprocessing.size,
                is_training=True,
                scale=(settings.crop_scale, 1.0),
                hflip=settings.hflip,
                color_jitter=None,  # type: ignore[arg-type]
                auto_augment=settings.rand_augment,
                interpolation=preprocessing.interpolation,
                mean=preprocessing.mean,
                separate=True,
            )
        except (AssertionError, ValueError) as error:
            raise NormvitError(f"--rand-augment {settings.rand_augment} is not like rand-m9-mstd0.5-inc1.") from error
        self.erase = RandomErasing(settings.random_erasing, mode="pixel", device="cpu")
        self.mix = None
        if settings.mixup or settings.cutmix:
            self.mix = Mixup(settings.mixup, settings.cutmix, label_smoothing=self.smoothing, num_classes=classes)

    def __call__(self, image: Image.Image, target: int) -> tuple[np.ndarray, int]:
        return np.asarray(self.colour(self.geometry(image))), target

    def collate(self, samples: list[tuple[np.ndarray, int]]) -> tuple[Tensor, Tensor]:
        count = len(samples)
        if self.mix is not None and count % 2:
            # timm pairs each image with its mirror in the batch, and needs an even count.
            samples = [*samples, samples[-1]]
        images = self.erase(self.preprocessing.stack([pixels for pixels, _ in samples]))
        labels = torch.tensor([label for _, label in samples])
        if self.mix is None:
            return images, F.one_hot(labels, self.classes) * (1.0 - self.smoothing) + self.smoothing / self.classes
        images, targets = self.mix(images, labels)
        return images[:count], targets[:count]
