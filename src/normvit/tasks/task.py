"""What planning, the engine and the commands ask of a task. A task knows nothing of ranks or run folders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from normvit.data.batches.cache import Samples
from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet, Split
from normvit.models import timm_models
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import Scores
from normvit.weights import bodies
from normvit.weights.class_rows import load_matching
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter


class Objective(nn.Module):
    """A model in training. Called on a collated batch, it returns the loss."""

    # How many training images `start_from` wants.
    sample_size = 0

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def start_from(self, batches: Iterable[Tensor]) -> None:
        """Sets its own layers from preprocessed training images, before the first step."""

    def no_weight_decay(self) -> set[str]:
        prefix, body = bodies.find(self.model)
        return {f"model.{prefix}{name}" for name in getattr(body, "no_weight_decay", set)()}

    def compile_model(self) -> None:
        """Heads may loop over images and objects, so where there is one, only the backbone is compiled."""
        prefix, _ = bodies.find(self.model)
        (self.model.get_submodule(prefix.removesuffix(".body.")) if prefix else self).compile()


@dataclass(frozen=True)
class ScoredImages:
    """What a report can draw on. `outcomes` are those of `Task.compare`, by index in `images`."""

    images: Split
    outcomes: Mapping[int, Any]
    predict: Callable[[Image.Image], Prediction]


class Task(ABC):
    """The class methods plan a new run. An instance serves the model that its card describes."""

    # The scores of `summarize` that --metric may name, the default first. Higher is better.
    metrics: Sequence[str]
    # Its preprocessing and decoding.
    pipeline_type: ClassVar[type[Pipeline]]
    # What may stand on the timm model's feature maps, the default first. Without any, the timm model is the whole.
    heads: ClassVar[Collection[str]] = ()
    # Settings that mean something to only some tasks, this one among them.
    own_settings: ClassVar[frozenset[str]] = frozenset()
    # Whether the model gives one logit a class, and the task has `explained`, which `explain` needs.
    is_explainable: ClassVar[bool] = False

    def __init__(self, card: Card) -> None:
        self.card, self.pipeline = card, self.pipeline_type(card)
        self.metric = card.metric or self.metrics[0]

    # Planning.

    @classmethod
    def classes_to_learn(cls, dataset: DataSet, train: Split) -> list[str]:
        return dataset.classes

    @classmethod
    def held_out_share(cls, images: int) -> float:
        """Of data that has no validation split."""
        return Settings.model_fields["val_fraction"].default

    @classmethod
    def head_for(cls, asked: str | None, dataset: DataSet) -> str | None:
        """`asked` is one of `heads`, or None."""
        return asked or next(iter(cls.heads), None)

    @classmethod
    @abstractmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        """The timm model's arguments that fit it to the run's images."""

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        """Return a new run's card with this task's fields filled in. `earlier` describes the starting weights."""
        return card

    # The model.

    @property
    def square_side(self) -> int:
        """Of the square images on which the timm model is surveyed, calibrated and fitted before training."""
        return self.card.preprocessing.size

    @property
    def has_fixed_size(self) -> bool:
        """Whether the model runs at one image size only."""
        return timm_models.default_cfg(self.card.architecture).fixed_input_size

    def assemble(self, body: nn.Module) -> nn.Module:
        """The whole model around a timm model."""
        return body

    def build_model(self, drop_path: float = 0.0) -> nn.Module:
        """With random weights."""
        return self.assemble(bodies.retrofitted(bodies.timm_model(self.card, drop_path), self.card))

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        """Load an earlier model's weights from outside its backbone, wherever names and shapes match."""
        load_matching(model, self.card.classes, earlier)

    # Training.

    def announcements(self, settings: Settings) -> list[str]:
        """Lines for `train` to say, on what it does about this data."""
        return []

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        """How often an epoch draws each training image, on average. None for once each."""
        return None

    def samples(self, images: Split, settings: Settings, training: bool) -> Samples:
        """What an epoch, or the scoring after it, goes through."""
        return images

    @abstractmethod
    def augmentation(self, settings: Settings) -> Augmentation: ...

    @abstractmethod
    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        """Wrap the model in its loss. Only a task whose `own_settings` has "teacher" is given one."""

    # Predicting and scoring.

    def overridden(self, overrides: Overrides) -> Self:
        """The same model, run as the user now asks."""
        return type(self)(self.pipeline.overridden(overrides, self.has_fixed_size).card)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """Run the model on a normalized batch, and name its outputs as the exported graph does."""
        return {"logits": model(images).float()}

    def embed(self, model: nn.Module, inputs: Sequence[Any], device: torch.device) -> Tensor:
        """(N, features): the timm model's pooled features."""
        body = bodies.find(model)[1]
        features = body.forward_features(torch.from_numpy(self.card.preprocessing.stack(inputs)).to(device))
        return body.forward_head(features, pre_logits=True)

    @abstractmethod
    def compare(self, prediction: Any, target: Any) -> Any:
        """What `summarize` needs to know of one image's prediction and labels."""

    @abstractmethod
    def summarize(self, outcomes: Sequence[Any]) -> Scores: ...

    def tuned(self, outcomes: Sequence[Any]) -> Self:
        """With whatever is chosen on validation images, such as thresholds, in its card's `details`."""
        return self

    # Reporting and export.

    def explained(self, output: Any) -> tuple[Tensor, Tensor]:
        """From the model's output, each as (N, classes): the scores, and the evidence that Grad-CAM traces."""
        raise NotImplementedError

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return []

    def exporter(self) -> "Exporter":
        """Import ONNX's packages inside it, as they are optional."""
        raise NormvitError(f"A model for {self.card.task} cannot be exported. Ship its best/ folder.")
