"""What single-label and multi-label classification share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from normvit.data.labels.dataset import DataSet, Split
from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.tasks import balance
from normvit.tasks.linear_fit import LinearFit, Rows
from normvit.tasks.task import Task
from normvit_runtime.card import Card


class Classifier(Task):
    """A task whose model is a timm classifier, which sees each image as one square."""

    task_settings = frozenset({"fit_head", "resize", "balance", "vflip", "quarter_turns", "color_jitter"})
    task_settings |= {"fit_teacher", "unlabelled", "teacher_images", "teacher_cache"}
    exporter_name = "normvit.exporting.graph:Exporter"
    # A fitted teacher is trusted fully if it removes this share of a guess's held-out loss.
    good_gain: ClassVar[float]

    @classmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        # ViBid's stem has the same weights at any stride, and at 16 a tiny image would be left with a token or four.
        is_bundled = settings.pretrained and bundled.has_weights(settings.model)
        can_shrink = is_bundled and settings.img_size < 64 and timm_models.family(settings.model) == "vibid"
        return timm_models.size_arguments(settings.model, settings.img_size, settings.starts_trained and not can_shrink)

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        steps = {"crop_pct": settings.crop_pct if settings.resize == "crop" else 1.0, "resize": settings.resize}
        return card.model_copy(update={"preprocessing": card.preprocessing.model_copy(update=steps)})

    @abstractmethod
    def fit_head(self, features: np.ndarray, targets: Sequence[Any], settings: Settings, kept: Rows) -> LinearFit:
        """Fit the model's last layer on its input features, leaving the classes' weights in `kept` as they are."""

    @abstractmethod
    def explained(self, output: Any) -> tuple[Tensor, Tensor]:
        """Turn the model's output into class scores, and the values that Grad-CAM differentiates."""

    @abstractmethod
    def _class_weights(self) -> np.ndarray:
        """Return how much a run that balances its classes favours each one."""

    def soft_targets(self, logits: np.ndarray, settings: Settings) -> np.ndarray:
        """Turn a fitted head's logits into probabilities, less the favour that training gives rare classes again."""
        odds = np.log(self._class_weights(), dtype=np.float32) if settings.balance else 0
        return self.explained(torch.from_numpy(logits - odds))[0].numpy()

    def announcements(self, settings: Settings) -> list[str]:
        whole = [f"resize   {settings.resize}, so that the whole of each image is seen"] * (settings.resize != "crop")
        return (
            balance.announcements(self.card, settings, self.metric, "images") + whole + super().announcements(settings)
        )
