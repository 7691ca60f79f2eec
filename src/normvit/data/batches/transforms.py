"""Preprocessing and augmentation for classification."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import BaseModel, Field
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, Mixup, create_transform, str_to_pil_interp
from timm.data.random_erasing import RandomErasing
from torch import Tensor

from normvit.errors import NormvitError
from normvit.recipes.settings import Settings

# Below this a reduced decode saves little, so such images are always read whole.
_SMALLEST_REDUCTION = 256


class Preprocessing(BaseModel):
    size: int = Field(ge=1, le=4096)
    short_side: int | None = Field(default=None, ge=1, le=4096)
    crop_pct: float = Field(default=1.0, gt=0, le=1)
    interpolation: str = "bicubic"
    mean: tuple[float, float, float] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, float, float] = IMAGENET_DEFAULT_STD

    @property
    def enough(self) -> int:
        return max(_SMALLEST_REDUCTION, int(2 * self.size / self.crop_pct))

    def fitted(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """For boxes and masks: the largest size of the image's shape that is within `size` and `short_side`."""
        scale = min(self.size / max(image_size), (self.short_side or self.size) / min(image_size))
        return max(1, round(image_size[0] * scale)), max(1, round(image_size[1] * scale))

    def crop_box(self, image_size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The part of an image that a classifier sees."""
        short = int(self.size / self.crop_pct)
        box = []
        for side in image_size:
            resized = int(short * side / min(image_size))
            start = round((resized - self.size) / 2)
            box.append((start * side / resized, (start + self.size) * side / resized))
        (left, right), (top, bottom) = box
        return left, top, right, bottom

    def centre_crop(self, image: Image.Image) -> Image.Image:
        """timm's resize and centre crop in one step, so that a very long image is never enlarged whole."""
        return image.resize((self.size, self.size), str_to_pil_interp(self.interpolation), self.crop_box(image.size))

    def normalize(self, pixels: Tensor) -> Tensor:
        """Bytes in (..., H, W, 3) as floats in (..., 3, H, W), still channels-last in memory."""
        mean, std = (torch.tensor(values, device=pixels.device) * 255 for values in (self.mean, self.std))
        return pixels.float().sub_(mean).div_(std).movedim(-1, -3)

    def stack(self, images: Sequence[Any]) -> Tensor:
        return self.normalize(torch.from_numpy(np.stack(images)))


class ClassificationAugmentation:
    """timm's crop, flip, RandAugment, erasing, Mixup and CutMix. Targets come out as smoothed probabilities."""

    def __init__(self, preprocessing: Preprocessing, classes: int, settings: Settings) -> None:
        self.preprocessing, self.classes, self.smoothing = preprocessing, classes, settings.label_smoothing
        self.enough: int | None = max(_SMALLEST_REDUCTION, int(preprocessing.size / settings.crop_scale**0.5))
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
            # timm pairs each image with its mirror in the batch, and insists on an even count.
            samples = [*samples, samples[-1]]
        images = self.erase(self.preprocessing.stack([pixels for pixels, _ in samples]))
        labels = torch.tensor([label for _, label in samples])
        if self.mix is None:
            return images, F.one_hot(labels, self.classes) * (1.0 - self.smoothing) + self.smoothing / self.classes
        images, targets = self.mix(images, labels)
        return images[:count], targets[:count]
