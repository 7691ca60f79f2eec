"""What detection and segmentation share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normvit.data.batches.windows import padded_to_stride
from normvit.data.labels.dataset import DataSet, Split
from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.tasks import tiles
from normvit.tasks.task import Task
from normvit.weights import bodies
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.tasks.dense import DensePipeline, Input, Resized
from normvit_runtime.tiles import SMALLEST

# The channels of a head on a nano backbone, and on any other.
NARROW_WIDTH, FULL_WIDTH = 64, 256


class Dense(Task):
    """A task whose model is a head on a backbone's feature maps, and takes images of any size."""

    pipeline: DensePipeline
    task_settings = frozenset({"tile", "vflip", "quarter_turns", "color_jitter"})

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        positions = {"img_size": settings.img_size} if timm_models.family(settings.model) == "vibid" else {}
        return positions | timm_models.any_size_arguments(settings.model)

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        steps: dict[str, Any] = {"resize": "fit", "short_side": settings.short_side, "interpolation": "bilinear"}
        if settings.tile:
            # A tile larger than any training image would shrink a large image's objects at prediction time.
            tile = min(settings.tile, max(max(map(max, tiles.sizes_of(train))), SMALLEST))
            if tile < settings.tile:
                warn(
                    f"no training image is as large as --tile {settings.tile}, so each is one tile, of up to {tile} px"
                )
            steps |= {"tile": tile, "max_zoom": settings.img_size / tile}
        is_nano = settings.model.endswith("_nano") or bundled.has_weights(card.architecture)
        width = NARROW_WIDTH if is_nano else FULL_WIDTH
        fields: dict[str, Any] = {
            "ids": dataset.ids,
            "max_objects": settings.max_objects,
            "ignore_index": dataset.ignore_index,
        }
        fields["head_width"] = earlier.head_width if earlier and earlier.head in cls.heads else width
        return card.model_copy(update={**fields, "preprocessing": card.preprocessing.model_copy(update=steps)})

    @property
    def square_side(self) -> int:
        """The image side for converting and calibrating the backbone: 224, which every stride and patch divides."""
        return 224

    @property
    def has_fixed_size(self) -> bool:
        return False

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        tile = settings.tile
        return np.array([tiles.draws(size, tile) for size in tiles.sizes_of(images)], float) if tile else None

    def announcements(self, settings: Settings) -> list[str]:
        tile = self.card.preprocessing.tile
        line = f"tiles    of {tile} px, run at {settings.img_size} px; an epoch covers each image about once"
        return [f"{line} (--tile none turns this off)"] * bool(tile) + super().announcements(settings)

    def embed(self, model: nn.Module, inputs: Sequence[Input], device: torch.device) -> Tensor:
        """Return the mean of the backbone's coarsest feature map, over positions and tiles."""
        levels = model.get_submodule(bodies.find(model)[0].removesuffix(".body."))

        def pooled(piece: Resized) -> Tensor:
            return levels(padded_to_stride(torch.from_numpy(self.pipeline.as_batch(piece)).to(device)))[-1].mean((2, 3))

        return torch.stack([torch.cat(list(map(pooled, self.pipeline.pieces(image)))).mean(0) for image in inputs])
