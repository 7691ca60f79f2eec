"""The plan of a training run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from normvit.data.batches.cache import Reader, Samples
from normvit.data.batches.loader import TrainingBatches
from normvit.data.batches.sampler import Sampler
from normvit.data.labels.dataset import DataSet, Split
from normvit.engine.world import World
from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.tasks.task import Task
from normvit.tasks.teaching.augmentation import TaughtAugmentation
from normvit.tasks.teaching.samples import TaughtImages
from normvit.weights.starts import Start


@dataclass(frozen=True)
class Job:
    """A run's settings, data, task and starting weights, all decided before anything is written."""

    config: RunConfig
    task: Task
    start: Start
    dataset: DataSet
    train: Split
    val: Split
    # What is iterated over: the two splits themselves, or their images with a teacher's outputs.
    train_samples: Samples
    val_samples: Samples
    # Whether the run has saved weights already, and so needs no starting ones.
    resuming: bool
    world: World
    # How often an epoch draws each training sample, on average. None for once each.
    repeats: np.ndarray | None = None
    # The images that a fitted teacher labels. Until it has, `repeats` gives their draws to the labelled ones.
    unlabelled: Split | None = None

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def sampler(self) -> Sampler:
        settings, world = self.settings, self.world
        micro = settings.micro_batch_size or settings.batch_size
        draws = len(self.train_samples) if self.repeats is None else round(self.repeats.sum())
        return Sampler(draws, settings.batch_size, micro, settings.seed, world.rank, world.size, self.repeats)

    @property
    def total_steps(self) -> int:
        return self.settings.steps or self.settings.epochs * self.sampler.steps_per_epoch

    def batches(self) -> TrainingBatches:
        augmentation: Any = self.task.augmentation(self.settings)
        if isinstance(self.train_samples, TaughtImages):
            augmentation = TaughtAugmentation(augmentation, self.train_samples.layout)
        read = Reader(self.train_samples, augmentation.min_side)
        return TrainingBatches(read, augmentation, self.settings.mosaic, self.total_steps)
