"""What detection and segmentation share."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from normvit.data.batches.preprocessing import Preprocessing
from normvit.data.batches.windows import padded
from normvit.data.dataset import DataSet
from normvit.models import bundled, timm_models
from normvit.plots.sections import Example, Gallery, Section
from normvit.recipes.settings import Settings
from normvit.runs.card import Card
from normvit.runs.saved_model import SavedModel
from normvit.tasks.facts import Facts
from normvit.tasks.kind import DrawLabels
from normvit.tasks.task import ScoredImages, Task
from normvit.weights import bodies

_NARROW_HEAD, _FULL_HEAD = 64, 256
# Below this long side, objects are mostly smaller than the usual 32 px anchor.
_SMALL_IMAGES = 512
_SCENES, _SCENE_WIDTH = 8, 540


class Resized(NamedTuple):
    pixels: np.ndarray
    original: tuple[int, int]


class Dense(Task):
    """Each image runs alone. In a batch, another image's padding would enter its instance statistics and sums."""

    # Prefixes of the weights outside the body whose rows stand for classes.
    class_layers: ClassVar[tuple[str, ...]]

    @classmethod
    def defaults(cls, facts: Facts) -> dict[str, Any]:
        images, on_cpu, warm = facts.images, facts.on_cpu, facts.asked.is_warm
        size = max(min(32 * round(statistics.median(map(max, facts.sizes)) / 32), 320 if on_cpu else 800), 64)
        budget = (5_000 if warm else 12_000) * (1 if on_cpu else 10)
        start: dict[str, Any] = {}
        if facts.dinov2_blocks:
            # Its frozen features are what it is known for, and a new head's first gradients would spoil them.
            start = {"freeze_stages": facts.dinov2_blocks}
        elif facts.is_distilled_nano:
            start = {"optimizer": "muon"}
        return start | {
            "img_size": size,
            "batch_size": 2 if images < 32 else 4 if images < 2_000 else 8 if on_cpu else 16,
            "epochs": min(max(round(budget / images), 12), 100),
            # Two images a device give poor statistics: keep trained ones, or else pool new ones over the devices.
            "batch_stats": "frozen" if warm else "sync",
        }

    @classmethod
    def learning_rate(cls, settings: Settings) -> float:
        if settings.optimizer == "sgd":
            return 0.01 * min(settings.batch_size / 32, 8) ** 0.5
        is_small = bundled.has_weights(settings.model) and settings.optimizer == "muon"
        return (3e-4 if settings.is_warm and not is_small else 1e-3) * min(settings.batch_size / 4, 4) ** 0.5

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        positions = {"img_size": settings.img_size} if timm_models.family(settings.model) == "vibid" else {}
        return positions | timm_models.any_size_arguments(settings.model)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        return normalization.model_copy(update={"short_side": settings.short_side, "interpolation": "bilinear"})

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        anchor_size = 16 if settings.img_size < _SMALL_IMAGES else 32
        return {
            "ids": dataset.ids,
            "ignore_index": dataset.ignore_index,
            "head_width": _NARROW_HEAD if settings.model.partition(".")[0].endswith("_nano") else _FULL_HEAD,
            "anchor_size": earlier.anchor_size if earlier and earlier.head == settings.head else anchor_size,
        }

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        # RetinaNet's pyramid starts one scale later, so its layers mean other things under the same names.
        if (earlier.card.head == "retinanet") != (self.card.head == "retinanet"):
            return
        own, skipped = model.state_dict(), () if earlier.card.classes == self.card.classes else self.class_layers
        fitting = {
            name: value
            for name, value in bodies.split_weights(earlier.weights)[1].items()
            if name in own and own[name].shape == value.shape and not name.startswith(skipped)
        }
        model.load_state_dict(fitting, strict=False)

    def prepare(self, image: Image.Image) -> Resized:
        size = self.card.preprocessing.fitted(image.size)
        return Resized(np.array(image.resize(size, Image.Resampling.BILINEAR)), image.size)

    def as_batch(self, prepared: Resized) -> Tensor:
        return super().as_batch(prepared.pixels)

    def tensor(self, image: Resized, device: torch.device) -> Tensor:
        return self.card.preprocessing.normalize(torch.from_numpy(image.pixels).to(device))

    def embed(self, model: nn.Module, inputs: Sequence[Resized], device: torch.device) -> Tensor:
        """The mean of the backbone's coarsest map."""
        levels, features = model.get_submodule(bodies.find(model)[0].removesuffix(".body.")), []
        for image in inputs:
            height, width = image.pixels.shape[:2]
            whole = padded(self.tensor(image, device)[None], (height + -height % 32, width + -width % 32), 0)
            features.append(levels(whole)[-1].mean((2, 3)))
        return torch.cat(features)

    def resizing(self) -> str:
        size, short = self.card.preprocessing.size, self.card.preprocessing.short_side
        limit = f", or the short side to {short} px if that is smaller" if short else ""
        return f"Resize the long side to {size} px{limit}"

    def scenes(self, scored: ScoredImages, draw_labels: DrawLabels) -> Section:
        """Some images' labels, each beside its prediction."""
        readable, examples = list(scored.outcomes), []
        for index in readable[:: math.ceil(len(readable) / _SCENES)]:
            (image, target), name = scored.images.read(index, None), scored.images.files[index]
            examples += [
                Example.of(draw_labels(image, target, self.card.classes), _SCENE_WIDTH, name, "labelled"),
                Example.of(scored.predict(image).drawn(image), _SCENE_WIDTH, name, "predicted"),
            ]
        return Section("Labels and predictions", [Gallery(examples, _SCENE_WIDTH)])
