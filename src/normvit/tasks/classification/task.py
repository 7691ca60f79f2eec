"""A timm classifier that sees each image as one square."""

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
from normvit.tasks import balance
from normvit.tasks.classification import defaults, report
from normvit.tasks.classification.augmentation import ClassificationAugmentation
from normvit.tasks.classification.data_defaults import data_defaults
from normvit.tasks.classification.distillation import Distillation
from normvit.tasks.classification.loss import CrossEntropy, logits_of
from normvit.tasks.classification.metrics import METRICS, Outcome, summarize
from normvit.tasks.classification.prediction import KEPT_CLASSES, Likeliest, TopClasses
from normvit.tasks.facts import Facts
from normvit.tasks.task import Objective, ScoredImages, Task
from normvit.weights.teachers import Teacher

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter
    from normvit.tasks.linear_fit import LinearFit


class Classification(Task):
    metric = "top1"
    prediction = TopClasses
    own_settings = frozenset({"teacher", "fit_head", "resize", "balance", "vflip", "quarter_turns"})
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
    def data_defaults(cls, facts: Facts) -> dict[str, Any]:
        return data_defaults(facts)

    @classmethod
    def metrics(cls, settings: Settings) -> Sequence[str]:
        return METRICS

    @classmethod
    def learning_rate(cls, settings: Settings) -> float:
        return defaults.learning_rate(settings)

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=settings.is_warm)

    @classmethod
    def preprocessing(cls, settings: Settings, normalization: Preprocessing) -> Preprocessing:
        kept = settings.crop_pct if settings.resize == "crop" else 1.0
        return normalization.model_copy(update={"crop_pct": kept, "resize": settings.resize})

    def fit_head(self, features: np.ndarray, targets: Sequence[int], settings: Settings) -> "LinearFit":
        # scikit-learn takes a second to import, which predicting should not wait for.
        from normvit.tasks.linear_fit import fit_classes

        return fit_classes(features, np.array(targets), len(self.card.classes), balanced=bool(settings.balance))

    def augmentation(self, settings: Settings) -> Augmentation:
        weights = self._class_weights() if balance.reweighs(settings) else None
        return ClassificationAugmentation(self.card.preprocessing, len(self.card.classes), settings, weights)

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        return self._class_weights()[images.targets] if balance.resamples(settings) else None

    def _class_weights(self) -> np.ndarray:
        """Their mean over the training images is 1."""
        counts = np.array(self.card.class_counts)
        weights = balance.class_weights(counts)
        return weights / np.average(weights, weights=counts)

    def announcements(self, settings: Settings) -> list[str]:
        whole = [f"resize   {settings.resize}, so that the whole of each image is seen"] * (settings.resize != "crop")
        return [*balance.announcements(self.card, settings, self.metric, "images"), *whole]

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return CrossEntropy(model)

    def taught_objective(self, model: nn.Module, settings: Settings, teacher: Teacher) -> Objective:
        return Distillation(model, self.card, teacher, settings.teacher_weight)

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self.card.preprocessing.resized(image))

    def predict(self, model: nn.Module, inputs: Sequence[np.ndarray], device: torch.device) -> list[TopClasses]:
        probabilities = logits_of(model(self.card.preprocessing.stack(inputs).to(device))).softmax(1)
        scores, indices = probabilities.nan_to_num().topk(min(5, len(self.card.classes)))
        kept = probabilities.nan_to_num().topk(min(KEPT_CLASSES, len(self.card.classes)))
        likeliest = map(Likeliest, kept.indices.int().cpu().numpy(), kept.values.cpu().numpy())
        rows = zip(indices.tolist(), scores.tolist(), likeliest, strict=True)
        return [TopClasses(self.card.classes, *row) for row in rows]

    def compare(self, prediction: TopClasses, target: int) -> Outcome:
        top = prediction.indices
        return Outcome(target, top[0], prediction.scores[0], target in top, prediction.likeliest)

    def summarize(self, outcomes: Sequence[Outcome]) -> Scores:
        return summarize(outcomes, self.card.classes)

    def resizing(self) -> str:
        size, kept = self.card.preprocessing.size, self.card.preprocessing.crop_pct
        if self.card.preprocessing.resize == "squash":
            return f"Resize both sides to {size} px"
        if self.card.preprocessing.resize == "pad":
            return f"Resize the long side to {size} px and centre the image on a square of the mean colour"
        return f"Resize the short side to {int(size / kept)} px and crop the central {size} px"

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return report.sections(scored, self.card.classes)

    def exporter(self) -> "Exporter":
        from normvit.exporting.graph import Exporter

        return Exporter(self.card)
