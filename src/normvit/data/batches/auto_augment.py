"""Keeps the operations of timm's RandAugment, AutoAugment and AugMix from erasing an image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from PIL import Image
from timm.data.auto_augment import posterize, rotate, shear_x, shear_y, translate_x_rel, translate_y_rel

from normvit.data.batches.warp import Warpable

_WARPS = (rotate, shear_x, shear_y, translate_x_rel, translate_y_rel)


def keep_images_visible(composed: Any) -> None:
    """Make the operations in a timm `Compose` skip any change that would leave one flat colour.

    They draw the same random numbers as before.
    """
    for operation in operations_of(composed):
        operation.aug_fn = _Guarded(operation.aug_fn)


def operations_of(composed: Any) -> Iterator[Any]:
    """Yield each `AugmentOp` in a timm `Compose`."""
    for transform in composed.transforms:
        for group in getattr(transform, "policy", [getattr(transform, "ops", ())]):
            yield from group


@dataclass(frozen=True)
class _Guarded:
    """An image operation that returns its input where the result would be one flat colour."""

    function: Callable[..., Image.Image]

    def __call__(self, image: Image.Image, *levels: float, **options: Any) -> Image.Image:
        if self.function is posterize:
            # At its strongest it would keep no bits.
            levels = (max(levels[0], 1),)
        changed = self.function(Warpable(image) if self.function in _WARPS else image, *levels, **options)
        if changed.getpixel((0, 0)) != changed.getpixel((changed.width // 2, changed.height // 2)):
            return changed
        # A dark image can still be blank at one bit, and any image after a long shift.
        extremes: Any = changed.getextrema()
        return image if all(low == high for low, high in extremes) else changed
