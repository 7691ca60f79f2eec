"""A timm classifier with a sigmoid and a threshold for each label."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet, Split
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.scores import Scores
from normvit.tasks import balance
from normvit.tasks.classification.classifier import Classifier
from normvit.tasks.classification.loss import logits_of
from normvit.tasks.linear_fit import LinearFit, Rows, fit_labels
from normvit.tasks.multilabel import report
from normvit.tasks.multilabel.metrics import METRICS, Outcome, best_threshold, stacked, summarize
from normvit.tasks.multilabel.training import BinaryCrossEntropy, MultilabelAugmentation
from normvit.tasks.task import Objective, ScoredImages
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.tasks.multilabel.pipeline import MultilabelPipeline
from normvit_runtime.tasks.multilabel.prediction import Labels

_MOST_WEIGHT = 10


class Multilabel(Classifier):
    """The task of giving each image any number of labels."""

    metrics = METRICS
    pipeline: MultilabelPipeline
    pipeline_type = MultilabelPipeline
    # Most of a label's loss is on images that plainly lack it, so even a useful head removes little.
    good_gain = 0.1

    @classmethod
    def classes_to_learn(cls, dataset: DataSet, train: Split) -> list[str]:
        """Return the labels that any split has. One that no training image has is kept, so that it can be scored."""
        counts = [split.counts(len(dataset.classes)) for split in dataset.splits.values()]
        trained = train.counts(len(dataset.classes))
        if not trained.any():
            raise NormvitError(f"No training image of {dataset.name} has a label. Label some, or name --label-column.")
        if unseen := [dataset.classes[index] for index in np.flatnonzero(trained == 0)]:
            warn(f"no training image has {some_of(unseen)}, so the model cannot learn them")
        return [dataset.classes[index] for index in np.flatnonzero(np.sum(counts, 0))]

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        unseen = [card.classes[index] for index in np.flatnonzero(train.counts(len(card.classes)) == 0)]
        return super().completed(card, settings, dataset, train, earlier).model_copy(update={"unseen_classes": unseen})

    @property
    def _unseen(self) -> np.ndarray:
        """For each label, whether no training image had it."""
        return np.isin(self.card.classes, self.card.unseen_classes)

    def _weights(self, favours_rare: bool) -> np.ndarray:
        """Return the loss weight of each label's positive images."""
        return self._class_weights() if favours_rare else np.ones(len(self.card.classes))

    def _class_weights(self) -> np.ndarray:
        return balance.class_weights(np.array(self.card.class_counts)).clip(max=_MOST_WEIGHT)

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        return balance.repeats_by_rarest(images.targets) if balance.resamples(settings) else None

    def fit_head(self, features: np.ndarray, targets: Sequence[Any], settings: Settings, kept: Rows) -> LinearFit:
        return fit_labels(features, np.stack(targets) > 0, self._weights(bool(settings.balance))).with_rows(kept)

    def augmentation(self, settings: Settings) -> Augmentation:
        return MultilabelAugmentation(self.card.preprocessing, settings)

    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        return BinaryCrossEntropy(model, self._weights(balance.reweighs(settings)))

    def compare(self, prediction: Labels, target: np.ndarray) -> Outcome:
        return Outcome(target > 0, prediction.scores)

    def tuned(self, outcomes: Sequence[Outcome]) -> Self:
        truth, scores = stacked(outcomes)
        # A threshold tuned on the noise of an untrained label would claim it wherever that happens to fit.
        thresholds = np.where(self._unseen, 1.0, list(map(best_threshold, truth.T, scores.T)))
        details = self.card.details | {"thresholds": thresholds.tolist()}
        return type(self)(self.card.model_copy(update={"details": details}))

    def summarize(self, outcomes: Sequence[Outcome]) -> Scores:
        return summarize(outcomes, self.card.classes, self.pipeline.thresholds, self._unseen)

    def explained(self, output: Any) -> tuple[Tensor, Tensor]:
        logits = logits_of(output)
        return logits.sigmoid(), logits

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return report.sections(scored, self.card.classes, self.pipeline.thresholds)
