"""A timm classifier that sees the middle of each image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from normvit.data.batches.loader import Augmentation
from normvit.data.batches.preprocessing import Preprocessing
from normvit.data.dataset import DataSet, Split
from normvit.errors import NormvitError
from normvit.models import timm_models
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.card import Card
from normvit.runs.scores import Scores
from normvit.tasks.classification import defaults, metrics, report
from normvit.tasks.classification.augmentation import ClassificationAugmentation
from normvit.tasks.classification.distillation import Distillation
from normvit.tasks.classification.loss import CrossEntropy, logits_of
from normvit.tasks.classification.prediction import TopClasses
from normvit.tasks.facts import Facts
from normvit.tasks.task import Objective, ScoredImages, Task
from normvit.weights.teachers import Teacher

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter
    from normvit.tasks.linear_fit import LinearFit


class Classification(Task):
    metric = "top1"
    prediction = TopClasses
    own_settings = frozenset({"teacher", "fit_head"})
    is_explainable = True

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.min_side = card.preprocessing.min_side
        self.inference_batch = max(1, min(256, 32 * 224**2 // card.preprocessing.size**2))

    @classmethod
    def classes_to_learn(cls, dataset: DataSet, train: Split) -> list[str]:
        classes = [dataset.classes[i] for i in np.flatnonzero(train.counts(len(dataset.classes)))]
        if len(classes) < 2:
            raise NormvitError(f"{dataset.root} has one class, {classes[0]}. A classifier needs at least two.")
        return classes

    @classmethod
    def default_model(cls, facts: Facts) -> str:
        return "vibid_nano"

    @classmethod
    def defaults(cls, facts: Facts) -> dict[str, Any]:
        return defaults.defaults(facts)

    @classmethod
    def learning_rate(cls, settings: Settings) -> float:
        return defaults.learning_rate(settings)

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=settings.is_warm)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        return normalization.model_copy(update={"crop_pct": settings.crop_pct})

    def fit_head(self, features: np.ndarray, targets: Sequence[int], settings: Settings) -> "LinearFit":
        # scikit-learn takes a second to import, which predicting should not wait for.
        from normvit.tasks.linear_fit import fit_classes

        return fit_classes(features, np.array(targets), len(self.card.classes))

    def augmentation(self, settings: Settings) -> Augmentation:
        return ClassificationAugmentation(self.card.preprocessing, len(self.card.classes), settings)

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return CrossEntropy(model)

    def taught_objective(self, model: nn.Module, settings: Settings, teacher: Teacher) -> Objective:
        return Distillation(model, self.card, teacher, settings.teacher_weight)

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self.card.preprocessing.centre_crop(image))

    def predict(self, model: nn.Module, inputs: Sequence[np.ndarray], device: torch.device) -> list[TopClasses]:
        probabilities = logits_of(model(self.card.preprocessing.stack(inputs).to(device))).softmax(1)
        scores, indices = probabilities.nan_to_num().topk(min(5, len(self.card.classes)))
        return [TopClasses(self.card.classes, *row) for row in zip(indices.tolist(), scores.tolist(), strict=True)]

    def compare(self, prediction: TopClasses, target: int) -> metrics.Outcome:
        return metrics.Outcome(target, prediction.indices[0], prediction.scores[0], target in prediction.indices)

    def summarize(self, outcomes: Sequence[metrics.Outcome]) -> Scores:
        return metrics.summarize(outcomes, self.card.classes)

    def resizing(self) -> str:
        size, kept = self.card.preprocessing.size, self.card.preprocessing.crop_pct
        return f"Resize the short side to {int(size / kept)} px and crop the central {size} px"

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return report.sections(scored, self.card.classes)

    def exporter(self) -> "Exporter":
        from normvit.exporting.graph import Exporter

        return Exporter(self.card)
