"""What detection and segmentation share."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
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
from normvit_runtime.overrides import LARGEST_SIZE, Overrides
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.tiles import SMALLEST, Box, grid

_NARROW_HEAD, _FULL_HEAD = 64, 256
# Below this long side, objects are mostly smaller than the usual 32 px anchor.
_SMALL_IMAGES = 512


class Resized(NamedTuple):
    pixels: np.ndarray
    original: tuple[int, int]


# An image that is larger than a tile stays as it is, and its tiles are resized one at a time.
Input = Resized | Image.Image


class Dense(Task):
    """Each image runs alone. In a batch, another image's padding would enter its instance statistics and sums."""

    own_settings = frozenset({"tile", "vflip", "quarter_turns", "color_jitter"})
    # The layers outside the body whose rows stand for classes.
    class_layers: ClassVar[tuple[ClassLayer, ...]]

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        if card.preprocessing.tile:
            self.inference_batch = 1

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

    def _overridden_card(self, overrides: Overrides) -> Card:
        """A model that learned from tiles keeps its scale under another --tile. To any other, a tile is an image."""
        own = self.card.preprocessing
        tile = None if overrides.tile == "none" else overrides.tile or own.tile
        size = overrides.img_size or own.size
        changes: dict[str, Any] = {"tile": tile}
        if not tile and overrides.img_size:
            changes["max_zoom"] = None
        elif not tile and own.max_zoom:
            size = LARGEST_SIZE
        elif tile and own.max_zoom:
            size = overrides.img_size or max(1, round(own.max_zoom * tile))
            changes["max_zoom"] = size / tile
        changes |= {"size": size, "short_side": own.short_side and max(1, round(own.short_side * size / own.size))}
        limit = overrides.max_objects or self.card.max_objects
        return self.card.model_copy(update={"preprocessing": own.model_copy(update=changes), "max_objects": limit})

    def prepare(self, image: Image.Image) -> Input:
        tile = self.card.preprocessing.tile
        return image if tile and max(image.size) > tile else self.resized(image)

    def resized(self, image: Image.Image) -> Resized:
        size = self.card.preprocessing.fitted(image.size)
        return Resized(np.array(image.resize(size, Image.Resampling.BILINEAR)), image.size)

    def boxes(self, image: Image.Image) -> list[Box]:
        return grid(image.size, self.card.preprocessing.tile or max(image.size))

    def pieces(self, image: Input) -> Iterator[Resized]:
        """The image, or each of its tiles."""
        if isinstance(image, Resized):
            return iter([image])
        return (self.resized(image.crop(box)) for box in self.boxes(image))

    def as_batch(self, prepared: Input) -> Tensor:
        """Of a large image, a tile from its middle."""
        if not isinstance(prepared, Resized):
            boxes = self.boxes(prepared)
            prepared = self.resized(prepared.crop(boxes[len(boxes) // 2]))
        return super().as_batch(prepared.pixels)

    def tensor(self, image: Resized, device: torch.device) -> Tensor:
        return self.card.preprocessing.normalize(torch.from_numpy(image.pixels).to(device))

    def embed(self, model: nn.Module, inputs: Sequence[Input], device: torch.device) -> Tensor:
        """The mean of the backbone's coarsest map."""
        levels = model.get_submodule(bodies.find(model)[0].removesuffix(".body."))

        def pooled(image: Resized) -> Tensor:
            height, width = image.pixels.shape[:2]
            whole = padded(self.tensor(image, device)[None], (height + -height % 32, width + -width % 32), 0)
            return levels(whole)[-1].mean((2, 3))

        return torch.stack([torch.cat([pooled(piece) for piece in self.pieces(image)]).mean(0) for image in inputs])

    def resizing(self) -> str:
        size, short = self.card.preprocessing.size, self.card.preprocessing.short_side
        limit = f", or the short side to {short} px if that is smaller" if short else ""
        if tile := self.card.preprocessing.tile:
            return f"Cut the image into overlapping tiles of {tile} px, and resize each to {size} px{limit}"
        return f"Resize the long side to {size} px{limit}"
