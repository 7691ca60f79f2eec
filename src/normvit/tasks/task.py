"""The interface of a task, which planning, the trainer and the commands use."""

import pkgutil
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
from normvit.exporting.native import NativeExporter
from normvit.models import timm_models
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import Scores
from normvit.weights import bodies
from normvit.weights.class_rows import load_matching
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.overrides import Overrides
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter


class Objective(nn.Module):
    """A model wrapped in its training loss: called on a collated batch, it returns the loss."""

    # How many training images `start_from` wants.
    sample_size = 0
    # How many augmented samples `start_from_training` wants.
    training_sample_size = 0

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def start_from(self, batches: Iterable[Tensor]) -> None:
        """Initialize the loss's own layers from preprocessed training images, before the first step."""

    def start_from_training(self, batches: Iterable[Any]) -> None:
        """Initialize the loss's own layers from collated training batches, just before the first step."""

    def no_weight_decay(self) -> set[str]:
        """Return the names of the parameters that the timm model exempts from weight decay."""
        prefix, body = bodies.find(self.model)
        return {f"model.{prefix}{name}" for name in getattr(body, "no_weight_decay", set)()}

    def compile_model(self) -> None:
        """Apply torch.compile. In a model with a head, which may loop over objects, only to the backbone."""
        prefix, _ = bodies.find(self.model)
        (self.model.get_submodule(prefix.removesuffix(".body.")) if prefix else self).compile()


@dataclass(frozen=True)
class ScoredImages:
    """The input of a report: a split, each image's scoring outcome by its index, and a function that predicts."""

    images: Split
    outcomes: Mapping[int, Any]
    predict: Callable[[Image.Image], Prediction]


class Task(ABC):
    """Builds, trains, scores and exports one kind of model.

    The class methods plan a new run. An instance serves the model that its card describes.
    """

    # The scores of `summarize` that --metric may name, the default first. Higher is better.
    metrics: Sequence[str]
    # Its preprocessing and decoding.
    pipeline_type: ClassVar[type[Pipeline]]
    # Its `Exporter` as "module:class", imported on use because ONNX is optional. None if it cannot be exported.
    exporter_name: ClassVar[str | None] = None
    # What writes its model as a .nvt file.
    native_exporter_type: ClassVar[type[NativeExporter]] = NativeExporter
    # The names that --head takes, the default first. Without any, the timm model is the whole model.
    heads: ClassVar[Collection[str]] = ()
    # The settings that apply to this task but not to every task.
    task_settings: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, card: Card) -> None:
        self.card, self.pipeline = card, self.pipeline_type(card)
        self.metric = card.metric or self.metrics[0]

    # Planning.

    @classmethod
    def classes_to_learn(cls, dataset: DataSet, train: Split) -> list[str]:
        """Return the names of a new model's classes."""
        return dataset.classes

    @classmethod
    def held_out_share(cls, images: int) -> float:
        """Return the share of the images to validate on, where the data has no validation split."""
        return Settings.model_fields["val_fraction"].default

    @classmethod
    def head_for(cls, asked: str | None, dataset: DataSet) -> str | None:
        """Return the head to train on this data. `asked` is one of `heads`, or None for the default."""
        return asked or next(iter(cls.heads), None)

    @classmethod
    def head_after(cls, earlier: str | None) -> str | None:
        """Return the head that goes on from an earlier model's head, or None if this task has none that can."""
        return earlier if earlier in cls.heads else None

    @classmethod
    @abstractmethod
    def size_arguments(cls, settings: Settings) -> dict[str, Any]:
        """Return the timm model's constructor arguments for the run's image size."""

    @classmethod
    def completed(cls, card: Card, settings: Settings, dataset: DataSet, train: Split, earlier: Card | None) -> Card:
        """Return a new model's card with the task's own fields filled in. `earlier` is the starting model's card."""
        return card

    # The model.

    @property
    def square_side(self) -> int:
        """The side of the square images on which the backbone is retrofitted and calibrated before training."""
        return self.card.preprocessing.size

    @property
    def has_fixed_size(self) -> bool:
        """Whether the model runs at one image size only."""
        return timm_models.default_cfg(self.card.architecture).fixed_input_size

    def assemble(self, body: nn.Module) -> nn.Module:
        """Return the whole model, built around a timm model."""
        return body

    def build_model(self, drop_path: float = 0.0) -> nn.Module:
        """Build the task's model with random weights."""
        return self.assemble(bodies.retrofitted(bodies.timm_model(self.card, drop_path), self.card))

    def spread_class_rows(self, model: nn.Module, earlier: Card, steps: int) -> None:  # noqa: B027 - few need it
        """Set the untrained rows of the classes further apart, if a run of `steps` from `earlier` needs that."""

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        """Load an earlier model's weights from outside its backbone, wherever names and shapes match."""
        load_matching(model, self.card.classes, earlier)

    def takes_class_rows(self, earlier: Card) -> bool:
        """Return whether `load_head` gives each class the weights of the earlier model's class of that name."""
        return False

    # Training.

    def announcements(self, settings: Settings) -> list[str]:
        """Return the lines that `train` prints about how it treats this data."""
        return ["flips    also from top to bottom (--vflip 0 turns this off)"] if settings.vflip else []

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        """Return how often an epoch draws each training image on average, or None for once each."""
        return None

    def samples(self, images: Split, settings: Settings, training: bool) -> Samples:
        """Return the samples that training or validation iterates over: by default, the images themselves."""
        return images

    @abstractmethod
    def augmentation(self, settings: Settings) -> Augmentation:
        """Return the augmentation that transforms training samples and collates them into batches for the loss."""

    @abstractmethod
    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        """Wrap the model in its loss. Only a task whose `task_settings` has "teacher" is given one."""

    # Predicting and scoring.

    def overridden(self, overrides: Overrides) -> Self:
        """Return the task with the user's image size, tile size or limit on objects."""
        return type(self)(self.pipeline.overridden(overrides, self.has_fixed_size).card)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """Run the model on a normalized batch, and name its outputs as the exported graph does."""
        return {"logits": model(images).float()}

    def embed(self, model: nn.Module, inputs: Sequence[Any], device: torch.device) -> Tensor:
        """Return the backbone's pooled features of prepared images, as (N, features)."""
        body = bodies.find(model)[1]
        features = body.forward_features(torch.from_numpy(self.card.preprocessing.stack(inputs)).to(device))
        return body.forward_head(features, pre_logits=True)

    @abstractmethod
    def compare(self, prediction: Any, target: Any) -> Any:
        """Compare one image's prediction with its labels, and return what is needed to compute the metrics."""

    @abstractmethod
    def summarize(self, outcomes: Sequence[Any]) -> Scores:
        """Compute the metrics from every image's outcome."""

    def tuned(self, outcomes: Sequence[Any]) -> Self:
        """Return a copy of the task with any decision thresholds fitted to these validation outcomes."""
        return self

    # Reporting and export.

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        """Return this task's sections of the HTML report."""
        return []

    def exporter(self) -> "Exporter":
        """Return the model's ONNX exporter."""
        return pkgutil.resolve_name(str(self.exporter_name))(self.card)
