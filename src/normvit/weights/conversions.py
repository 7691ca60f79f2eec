"""Fits a model to imitate a ViT on a run's training images, and caches the weights in the user's cache folder."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from normvit.weights.hashing import digest
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic, checksum

# Part of the cache key. Increase it whenever the fitting method or the file changes.
_METHOD = 2
_TOKENS, _MAX_VARIANTS = 49_152, 8

# Changes a model to match its source on these images, and yields each block's error.
Fit = Callable[[Tensor], Iterator[float]]


def images_needed(tokens: int) -> int:
    """Return how many images the fit needs, given the tokens in one image."""
    return max(16, _TOKENS // tokens)


def distinct(batches: Iterable[Tensor], count: int) -> Tensor:
    """Return up to `count` different images from the batches, which repeat in a small data set."""
    images: dict[str, Tensor] = {}
    for batch in batches:
        found = {digest([image]): image for image in batch}
        if found.keys() <= images.keys():
            break
        images |= found
    return torch.stack(list(images.values())[:count])


def converted(model: nn.Module, fit: Fit, images: Tensor, count: int, made_from: object) -> dict[str, Tensor]:
    """Return the model's weights after `fit`, from the cache if they were computed before.

    Args:
        model: The model that `fit` changes.
        fit: The conversion.
        images: The images to fit on.
        count: How many images the fit needs. Crops and mirror images make up for missing ones.
        made_from: Whatever else decides the result. Its `repr` is part of the key.
    """
    key = hashlib.sha256(repr((_METHOD, made_from, images.shape, digest([images]))).encode()).hexdigest()
    path = platformdirs.user_cache_path("normvit") / "conversions" / f"{key[:32]}.safetensors"
    if (weights := _read(path, key)) is not None:
        say(f"convert  already done: {path}")
        return weights
    say(f"convert  fitting on {len(images):,} training images. If this is stopped, the same command starts it again")
    torch.manual_seed(0)
    for block, error in enumerate(fit(_varied(images, count)), 1):
        if not math.isfinite(error):
            raise NormvitError(f"Block {block} of the source gives NaN or infinity. Start from other weights.")
        say(f"         block {block}: {1 - error:.0%} of the source's variance")
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    try:
        atomic.write_bytes(path, checksum.sealed(safetensors.torch.save(weights, {"key": key + checksum.BLANK})))
        say(f"         kept as {path}")
    except NormvitError as error:
        warn(f"the conversion is not kept, so another run will repeat it. Training goes on. {error}")
    return weights


def _varied(images: Tensor, count: int) -> Tensor:
    """Return the images, plus random crops and mirror images of them to approach `count`."""
    change = v2.Compose([v2.RandomResizedCrop(images.shape[2:], (0.5, 1.0)), v2.RandomHorizontalFlip()])
    more = range(len(images), min(count, _MAX_VARIANTS * len(images)))
    return torch.stack([*images, *(change(images[index % len(images)]) for index in more)])


def _read(path: Path, key: str) -> dict[str, Tensor] | None:
    """Return the cached weights, or None unless they were written for this key and their checksum matches."""
    try:
        content = path.read_bytes()
        if (key + checksum.BLANK.rstrip("0")).encode() in content and checksum.is_intact(content):
            return safetensors.torch.load(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, safetensors.SafetensorError):
        pass
    warn(f"{path} is damaged or cannot be read, so the conversion is made again")
    return None
