"""What detection and segmentation share."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from normvit.data.batches.windows import padded
from normvit.data.labels.dataset import DataSet, Split
from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.tasks import flips, tiles
from normvit.tasks.context import RunContext
from normvit.tasks.task import Task
from normvit.weights import bodies
from normvit.weights.class_rows import ClassLayer
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tasks.dense import DensePipeline, Input, Resized
from normvit_runtime.tiles import SMALLEST

_NARROW_HEAD, _FULL_HEAD = 64, 256
# Below this long side, objects are mostly smaller than the usual 32 px anchor.
_SMALL_IMAGES = 512


class Dense(Task):
    """A task whose head stands on the backbone's feature maps."""

    pipeline: DensePipeline
    own_settings = frozenset({"tile", "vflip", "quarter_turns", "color_jitter"})
    # The layers outside the body whose rows stand for classes.
    class_layers: ClassVar[tuple[ClassLayer, ...]]

    @classmethod
    def defaults(cls, context: RunContext) -> dict[str, Any]:
        images, on_cpu, warm = context.images, context.on_cpu, context.asked.is_warm
        size = max(min(32 * round(statistics.median(map(max, context.sizes)) / 32), 320 if on_cpu else 800), 64)
        budget = (5_000 if warm else 12_000) * (1 if on_cpu else 10)
        start: dict[str, Any] = {}
        if context.dinov2_blocks:
            # Its frozen features are what it is known for, and a new head's first gradients would spoil them.
            start = {"freeze_stages": context.dinov2_blocks}
        elif context.is_distilled_nano:
            # Muon moves the weights far. Frozen statistics then stop normalizing, and StarReLU squares what is left
            # at each layer, up to infinity.
            start = {"optimizer": "muon", "batch_stats": "sync"}
        usual = {
            "img_size": size,
            "batch_size": 2 if images < 32 else 4 if images < 2_000 else 8 if on_cpu else 16,
            "epochs": min(max(round(budget / images), 12), 100),
            # Two images a device give poor statistics: keep trained ones, or else pool new ones over the devices.
            "batch_stats": "frozen" if warm else "sync",
        }
        return usual | start

    @classmethod
    def data_defaults(cls, context: RunContext) -> dict[str, Any]:
        """Tiles stand in for the images, and keep their own resolution."""
        tile = context.given.get("tile", context.earlier.preprocessing.tile if context.earlier else None)
        if tile is None:
            return {}
        draws = tiles.mean_draws(context.sizes, tile)
        tiled, side = dataclasses.replace(context, draws_an_image=draws), min(tile, max(map(max, context.sizes)))
        return cls.defaults(tiled) | {"tile": tile, "img_size": min(max(side, 64), 4096)}

    @classmethod
    def learning_rate(cls, settings: Settings, context: RunContext) -> float:
        if settings.optimizer == "sgd":
            return 0.01 * min(settings.batch_size / 32, 8) ** 0.5
        is_small = context.is_distilled_nano and settings.optimizer == "muon"
        return (3e-4 if settings.is_warm and not is_small else 1e-3) * min(settings.batch_size / 4, 4) ** 0.5

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        positions = {"img_size": settings.img_size} if timm_models.family(settings.model) == "vibid" else {}
        return positions | timm_models.any_size_arguments(settings.model)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        own = {"short_side": settings.short_side, "tile": settings.tile, "interpolation": "bilinear"}
        return normalization.model_copy(update=own)

    @classmethod
    def completed(cls, card: Card, train: Split) -> Card:
        own = card.preprocessing
        if own.tile is None:
            return card
        # A tile larger than any that the model learns from would shrink a large image's objects when it predicts.
        tile = min(own.tile, max(tiles.longest_side(train), SMALLEST))
        if tile < own.tile:
            warn(f"no training image is as large as --tile {own.tile}, so each is one tile, of up to {tile} px")
        scaled = own.model_copy(update={"tile": tile, "max_zoom": own.size / tile})
        return card.model_copy(update={"preprocessing": scaled})

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        anchor_size = 16 if settings.img_size < _SMALL_IMAGES else 32
        is_nano = settings.model.endswith("_nano") or bundled.has_weights(timm_models.architecture_of(settings.model))
        width = _NARROW_HEAD if is_nano else _FULL_HEAD
        return {
            "ids": dataset.ids,
            "max_objects": settings.max_objects,
            "ignore_index": dataset.ignore_index,
            "head_width": earlier.head_width if earlier and earlier.head in cls.heads else width,
            "anchor_size": earlier.anchor_size if earlier and earlier.head == settings.head else anchor_size,
        }

    @property
    def square_side(self) -> int:
        """A multiple of every stride and patch size."""
        return 224

    @property
    def has_fixed_size(self) -> bool:
        return False

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        # RetinaNet's pyramid starts one scale later, so its layers mean other things under the same names.
        if (earlier.card.head == "retinanet") != (self.card.head == "retinanet"):
            return
        own, fitting = model.state_dict(), {}
        for name, value in bodies.split_weights(earlier.weights)[1].items():
            layer = next((layer for layer in self.class_layers if name.startswith(layer.prefix)), None)
            if name in own and layer is not None:
                fitting[name] = layer.merged(own[name], self.card.classes, value, earlier.card.classes)
            elif name in own and own[name].shape == value.shape:
                fitting[name] = value
        model.load_state_dict(fitting, strict=False)

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        return np.fromiter(tiles.draws_of(images, settings.tile), float) if settings.tile else None

    def announcements(self, settings: Settings) -> list[str]:
        tile = self.card.preprocessing.tile
        line = f"tiles    of {tile} px, run at {settings.img_size} px; an epoch covers each image about once"
        tiled = [f"{line} (--tile none turns this off)"] if tile else []
        return tiled + flips.announcements(settings)

    def embed(self, model: nn.Module, inputs: Sequence[Input], device: torch.device) -> Tensor:
        """The mean of the backbone's coarsest map."""
        levels = model.get_submodule(bodies.find(model)[0].removesuffix(".body."))

        def pooled(image: Resized) -> Tensor:
            height, width = image.pixels.shape[:2]
            whole = padded(
                torch.from_numpy(self.pipeline.as_batch(image)).to(device),
                (height + -height % 32, width + -width % 32),
                0,
            )
            return levels(whole)[-1].mean((2, 3))

        return torch.stack(
            [torch.cat([pooled(piece) for piece in self.pipeline.pieces(image)]).mean(0) for image in inputs]
        )
