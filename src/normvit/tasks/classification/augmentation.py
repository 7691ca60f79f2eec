"""The training augmentation of classifiers."""

import math
import random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torch import Tensor

from normvit.data.batches.auto_augment import keep_images_visible
from normvit.data.batches.color import jitter
from normvit.recipes.settings import Settings
from normvit_runtime.errors import NormvitError
from normvit_runtime.preprocessing import SMALLEST_REDUCTION, Preprocessing


class ImageAugmentation:
    """Random crops, flips, turns, RandAugment and erasing. A subclass collates its own kind of labels."""

    def __init__(self, preprocessing: Preprocessing, settings: Settings) -> None:
        self.preprocessing, self.settings = preprocessing, settings
        self.min_side: int | None = max(SMALLEST_REDUCTION, int(preprocessing.size / settings.crop_scale**0.5))
        try:
            self.crop, self.colour, _ = create_transform(
                preprocessing.size,
                is_training=True,
                scale=(settings.crop_scale, 1.0),
                hflip=settings.hflip,
                vflip=settings.vflip,
                color_jitter=None,  # type: ignore[arg-type]
                auto_augment=settings.rand_augment,
                interpolation=preprocessing.interpolation,
                mean=preprocessing.mean,
                separate=True,
            )
        except (AssertionError, ValueError) as error:
            raise NormvitError(f"--rand-augment {settings.rand_augment} is not like rand-m9-mstd0.5-inc1.") from error
        keep_images_visible(self.colour)
        self.jitter = jitter(settings)
        self.erase = RandomErasing(settings.random_erasing, mode="pixel", device="cpu")

    def __call__(self, image: Image.Image, target: Any) -> tuple[np.ndarray, Any]:
        square = self.crop(image) if self.preprocessing.resize == "crop" else self._keeping_shape(image)
        if self.settings.quarter_turns:
            square = square.rotate(90 * random.randrange(4))
        return np.asarray(self.colour(self.jitter(square))), target

    def _keeping_shape(self, image: Image.Image) -> Image.Image:
        """Take a random crop of about the image's own aspect ratio, squash or pad it to a square, and flip it."""
        shares = (random.uniform(math.sqrt(self.settings.crop_scale), 1) for _ in image.size)
        width, height = (math.ceil(side * share) for side, share in zip(image.size, shares, strict=True))
        left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
        square = self.preprocessing.resized(image.crop((left, top, left + width, top + height)))
        if random.random() < self.settings.hflip:
            square = square.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if random.random() < self.settings.vflip:
            square = square.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return square

    @property
    def mixes(self) -> bool:
        return bool(self.settings.mixup or self.settings.cutmix)

    def mixed(
        self, images: list[np.ndarray], labels: list[int], classes: int, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Return the batch after erasing, Mixup and CutMix, and each image's smoothed class probabilities."""
        count = len(images)
        if self.mixes and count % 2:
            # timm pairs each image with its mirror in the batch, and needs an even count.
            images, labels = [*images, images[-1]], [*labels, labels[-1]]
        batch = self.erase(torch.from_numpy(self.preprocessing.stack(images)))
        if not self.mixes:
            return batch, F.one_hot(torch.tensor(labels), classes) * (1.0 - smoothing) + smoothing / classes
        mix = Mixup(self.settings.mixup, self.settings.cutmix, label_smoothing=smoothing, num_classes=classes)
        batch, shares = mix(batch, torch.tensor(labels))
        return batch[:count], shares[:count]

    def mixed_with_shares(self, images: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return the batch as `mixed` does, and a matrix of how much of each image went into each mixed one."""
        return self.mixed(images, list(range(len(images))), len(images), 0.0)

    def smoothed(self, probabilities: Tensor) -> Tensor:
        """Return the loss's targets for a batch of class probabilities."""
        raise NotImplementedError


class ClassificationAugmentation(ImageAugmentation):
    """The augmentation for single labels. Targets are smoothed probabilities, scaled by any class `weights`."""

    def __init__(
        self, preprocessing: Preprocessing, classes: int, settings: Settings, weights: np.ndarray | None = None
    ) -> None:
        super().__init__(preprocessing, settings)
        self.classes, self.weights = classes, None if weights is None else torch.from_numpy(weights).float()

    def collate(self, samples: list[tuple[np.ndarray, int]]) -> tuple[Tensor, Tensor]:
        smoothing = self.settings.label_smoothing
        images, targets = self.mixed([x for x, _ in samples], [label for _, label in samples], self.classes, smoothing)
        if self.weights is None:
            return images, targets
        # Cross-entropy's own `weight` would also weigh the smoothing, and so pull every image to the rarest class.
        unsmoothed = (targets - smoothing / self.classes) / (1 - smoothing)
        return images, targets * (unsmoothed @ self.weights)[:, None]

    def smoothed(self, probabilities: Tensor) -> Tensor:
        targets = probabilities * (1 - self.settings.label_smoothing) + self.settings.label_smoothing / self.classes
        return targets if self.weights is None else targets * (probabilities @ self.weights)[:, None]
