"""Distils a teacher into any model, with no labels."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normvit.data.batches.cache import Samples
from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet, Split
from normvit.models import timm_models
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import Scores
from normvit.tasks.context import RunContext
from normvit.tasks.pretraining.augmentation import CropAugmentation
from normvit.tasks.pretraining.pipeline import FeaturePipeline
from normvit.tasks.pretraining.student import CosineLoss, Features, Student, similarities
from normvit.tasks.pretraining.targets import Layout, layout_of
from normvit.tasks.pretraining.views import Views, view_side
from normvit.tasks.task import Objective, Task
from normvit.weights import bodies
from normvit.weights.teachers import Teacher, names_a_run, open_teacher
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.preprocessing import Preprocessing

TEACHER = "facebook/dinov2-small"
_MOST_HELD_OUT = 256


class Pretraining(Task):
    metric = "similarity"
    pipeline_type = FeaturePipeline
    heads = ("projections",)
    own_settings = frozenset({"teacher", "views", "teacher_cache", "teacher_cache_gb"})

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.layout = Layout(**card.details["teacher_outputs"])

    @classmethod
    def held_out_share(cls, images: int) -> float:
        return min(0.1, _MOST_HELD_OUT / images)

    @classmethod
    def default_model(cls, context: RunContext) -> str:
        return "vibid_nano"

    @classmethod
    def defaults(cls, context: RunContext) -> dict[str, Any]:
        asked, teacher = context.asked, context.asked.teacher or TEACHER
        size = max(32, min(32 * round(statistics.median(map(min, context.sizes)) / 32), 96 if context.on_cpu else 160))
        if context.earlier is not None and context.earlier.head in cls.heads:
            size = context.earlier.preprocessing.size
        views = context.images * asked.views
        chosen = {"img_size": size, "teacher": teacher, "optimizer": "muon", "crop_scale": 0.4, "layer_decay": None}
        if not names_a_run(teacher):
            # As many tokens as a stride of 16 gives the view.
            patch = timm_models.patch_size(teacher)
            chosen["teacher_size"] = patch * max(2, round(view_side(context.given.get("img_size", size)) / 16))
        budget = 200_000 if context.on_cpu else 5_000_000
        batch_size = 32 if views < 5_000 else 128 if context.on_cpu else 512
        return chosen | {"batch_size": batch_size, "epochs": min(max(round(budget / views), 3), 100)}

    @classmethod
    def learning_rate(cls, settings: Settings, context: RunContext) -> float:
        rate = {"muon": 2.4e-3, "adamw": 1e-3, "sgd": 0.1}[settings.optimizer]
        return rate * (0.5 if settings.is_warm else 1) * min(settings.batch_size / 128, 2) ** 0.5

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        # The usual stem, whatever the size: the weights are meant for other images than these.
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=True)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        return normalization

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        if settings.teacher is None:
            raise NormvitError(f"Pretraining needs a teacher. Leave out --teacher to take {TEACHER}.")
        teacher = open_teacher(settings.teacher, settings.teacher_size)
        return {
            "details": {"teacher_outputs": layout_of(teacher)._asdict(), "teacher_size": teacher.preprocessing.size}
        }

    def assemble(self, body: nn.Module) -> nn.Module:
        return Student(body, self.layout)

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        own, head = model.state_dict(), bodies.split_weights(earlier.weights)[1]
        model.load_state_dict({k: x for k, x in head.items() if k in own and own[k].shape == x.shape}, strict=False)

    def samples(self, images: Split, settings: Settings, training: bool) -> Samples:
        return Views(images, settings.views if training else 1, view_side(settings.img_size))

    def augmentation(self, settings: Settings) -> Augmentation:
        return CropAugmentation(self.card.preprocessing, settings, self.card.details["teacher_size"])

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return CosineLoss(model, self.layout)

    def taught_objective(self, model: nn.Module, settings: Settings, teacher: Teacher) -> Objective:
        return CosineLoss(model, self.layout, teacher)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        pooled, maps = model(images)
        return {"pooled": pooled} | {f"map{level}": values for level, values in enumerate(maps)}

    def compare(self, prediction: Features, target: np.ndarray) -> tuple[float, float]:
        """`target` is standardized, and is of the whole view."""
        pooled, tokens = similarities(prediction, torch.from_numpy(target)[None], self.layout, torch.eye(2, 3)[None])
        return float(pooled), float(tokens)

    def summarize(self, outcomes: Sequence[tuple[float, float]]) -> Scores:
        pooled, tokens = np.nan_to_num(outcomes).mean(0).tolist()
        mean = (pooled + tokens) / 2
        return Scores(
            {"similarity": mean, "held_out_loss": 1 - mean, "pooled_similarity": pooled, "token_similarity": tokens}
        )
