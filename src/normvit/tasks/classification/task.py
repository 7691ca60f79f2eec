"""A timm classifier with a softmax over the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from timm.models import VisionTransformer
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet, Split
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.scores import Scores
from normvit.tasks import balance
from normvit.tasks.classification import report
from normvit.tasks.classification.augmentation import ClassificationAugmentation
from normvit.tasks.classification.classifier import Classifier
from normvit.tasks.classification.distillation import Distillation
from normvit.tasks.classification.loss import CrossEntropy, logits_of
from normvit.tasks.classification.metrics import METRICS, Outcome, summarize
from normvit.tasks.classification.token_distillation import TokenDistillation
from normvit.tasks.linear_fit import LinearFit, Rows, fit_classes
from normvit.tasks.task import Objective, ScoredImages
from normvit.weights.teachers import Teacher
from normvit_runtime.errors import NormvitError
from normvit_runtime.tasks.classification.pipeline import ClassificationPipeline
from normvit_runtime.tasks.classification.prediction import TopClasses


class Classification(Classifier):
    """The task of giving each image one class."""

    metrics = METRICS
    pipeline_type = ClassificationPipeline
    task_settings = Classifier.task_settings | {"teacher"}
    good_gain = 0.8

    @classmethod
    def classes_to_learn(cls, dataset: DataSet, train: Split) -> list[str]:
        classes = [dataset.classes[i] for i in np.flatnonzero(train.counts(len(dataset.classes)))]
        if len(classes) < 2:
            raise NormvitError(f"{dataset.name} has one class, {classes[0]}. A classifier needs at least two.")
        return classes

    def fit_head(self, features: np.ndarray, targets: Sequence[int], settings: Settings, kept: Rows) -> LinearFit:
        return fit_classes(features, np.array(targets), len(self.card.classes), bool(settings.balance), kept)

    def augmentation(self, settings: Settings) -> Augmentation:
        weights = self._class_weights() if balance.reweighs(settings) else None
        return ClassificationAugmentation(self.card.preprocessing, len(self.card.classes), settings, weights)

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        return self._class_weights()[images.targets] if balance.resamples(settings) else None

    def _class_weights(self) -> np.ndarray:
        """Return each class's weight, scaled so that the mean over the training images is 1."""
        counts = np.array(self.card.class_counts)
        weights = balance.class_weights(counts)
        return weights / np.average(weights, weights=counts)

    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        if teacher is None:
            return CrossEntropy(model)
        by_tokens = isinstance(teacher.model, VisionTransformer) and not self.card.details.get("distils_feature_maps")
        return (TokenDistillation if by_tokens else Distillation)(model, self.card, teacher, settings.teacher_weight)

    def compare(self, prediction: TopClasses, target: int) -> Outcome:
        top = prediction.indices
        return Outcome(target, top[0], prediction.scores[0], target in top, prediction.likeliest)

    def summarize(self, outcomes: Sequence[Outcome]) -> Scores:
        return summarize(outcomes, self.card.classes)

    def explained(self, output: Any) -> tuple[Tensor, Tensor]:
        logits = logits_of(output)
        # Against the mean logit, since what raises every class alike changes no prediction.
        return logits.softmax(1), logits - logits.mean(1, keepdim=True)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return report.sections(scored, self.card.classes)
