"""Random changes of lighting."""

from collections.abc import Callable

from PIL import Image
from torchvision.transforms import ColorJitter, Compose

from normvit.recipes.settings import Settings


def jitter(settings: Settings) -> Callable[[Image.Image], Image.Image]:
    """Return a transform that varies brightness, contrast and saturation. Hue often tells the class, so it stays."""
    share = settings.color_jitter
    # Even at 0, ColorJitter draws random numbers, which would change the rest of a run's augmentation.
    return ColorJitter(share, share, share) if share else Compose([])
