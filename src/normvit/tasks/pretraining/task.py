"""Distils a teacher into any model, with no labels."""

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
from normvit.runs.scores import Scores
from normvit.tasks.pretraining.augmentation import CropAugmentation
from normvit.tasks.pretraining.defaults import TEACHER
from normvit.tasks.pretraining.pipeline import FeaturePipeline
from normvit.tasks.pretraining.student import CosineLoss, Features, Student, similarities
from normvit.tasks.pretraining.targets import Layout, layout_of
from normvit.tasks.pretraining.views import Views, view_side
from normvit.tasks.task import Objective, Task
from normvit.weights.teachers import Teacher, open_teacher
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError

_MOST_HELD_OUT = 256


class Pretraining(Task):
    """The task of matching a teacher's features on images without labels."""

    metrics = ("similarity",)
    pipeline_type = FeaturePipeline
    heads = ("projections",)
    task_settings = frozenset({"teacher", "views", "teacher_cache", "teacher_cache_gb"})

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.layout = Layout(**card.details["teacher_outputs"])

    @classmethod
    def held_out_share(cls, images: int) -> float:
        return min(0.1, _MOST_HELD_OUT / images)

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        # The usual stem, whatever the size: the weights are meant for other images than these.
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=True)

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        if settings.teacher is None:
            raise NormvitError(f"Pretraining needs a teacher. Leave out --teacher to take {TEACHER}.")
        teacher = open_teacher(settings.teacher, settings.teacher_size)
        details = {"teacher_outputs": layout_of(teacher)._asdict(), "teacher_size": teacher.preprocessing.size}
        return card.model_copy(update={"details": details})

    def assemble(self, body: nn.Module) -> nn.Module:
        return Student(body, self.layout)

    def samples(self, images: Split, settings: Settings, training: bool) -> Samples:
        return Views(images, settings.views if training else 1, view_side(settings.img_size))

    def augmentation(self, settings: Settings) -> Augmentation:
        return CropAugmentation(self.card.preprocessing, settings, self.card.details["teacher_size"])

    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        return CosineLoss(model, self.layout, teacher)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        pooled, maps = model(images)
        return {"pooled": pooled} | {f"map{level}": values for level, values in enumerate(maps)}

    def compare(self, prediction: Features, target: np.ndarray) -> tuple[float, float]:
        """Return the cosine similarity of the student's pooled features, and of its tokens, to the teacher's."""
        pooled, tokens = similarities(prediction, torch.from_numpy(target)[None], self.layout, torch.eye(2, 3)[None])
        return float(pooled), float(tokens)

    def summarize(self, outcomes: Sequence[tuple[float, float]]) -> Scores:
        pooled, tokens = np.nan_to_num(outcomes).mean(0).tolist()
        mean = (pooled + tokens) / 2
        return Scores(
            {"similarity": mean, "held_out_loss": 1 - mean, "pooled_similarity": pooled, "token_similarity": tokens}
        )
