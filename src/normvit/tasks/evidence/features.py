"""Frozen features of images, from the bundled MVFormer."""

import functools
from collections.abc import Iterable
from itertools import islice

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn

from normvit.inference import optimize
from normvit_runtime.preprocessing import Preprocessing

# An (images, channels) matrix for each way of pooling the feature maps: "mean", "max" and "layout".
Features = dict[str, np.ndarray]

# Named with its tag, so that newer weights do not change the choices unnoticed.
_MODEL = "mvformer_nano.dinov2_v1"
_PIXELS_A_BATCH = 2**17


@torch.no_grad()
def features_of(squares: Iterable[Image.Image], size: int) -> Features:
    """Return the pooled features of square images of this size.

    They come from all four stages, since the last alone is nearly blind to shade, fine texture and direction.
    """
    remaining, steps, batches = iter(squares), Preprocessing(size=size), []
    while batch := list(islice(remaining, max(_PIXELS_A_BATCH // size**2, 1))):
        batches.append(_pooled(_backbone()(torch.from_numpy(steps.stack(batch)))))
    return {name: torch.cat([batch[name] for batch in batches]).double().numpy() for name in batches[0]}


def _pooled(maps: list[Tensor]) -> dict[str, Tensor]:
    def slopes(x: Tensor) -> Tensor:
        """Return how much each channel rises from left to right, and from top to bottom."""
        return torch.cat([line @ torch.linspace(-1, 1, line.shape[2]) for line in (x.mean(2), x.mean(3))], 1)

    return {
        "mean": torch.cat([x.mean((2, 3)) for x in maps], 1),
        "max": torch.cat([extreme for x in maps for extreme in (x.amax((2, 3)), x.amin((2, 3)))], 1),
        "layout": torch.cat([slopes(x) for x in maps], 1),
    }


@functools.cache
def _backbone() -> nn.Module:
    # Building a model draws random numbers, which belong to the caller.
    with torch.random.fork_rng(devices=[]):
        return optimize(timm.create_model(_MODEL, pretrained=True, features_only=True))
