"""Everything about a run, worked out before anything is written."""

from dataclasses import dataclass

from normvit.data.batches.cache import Reader, Samples
from normvit.data.batches.loader import TrainingBatches
from normvit.data.batches.sampler import Sampler
from normvit.data.dataset import DataSet, Split
from normvit.engine.world import World
from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.tasks.task import Task
from normvit.weights.starts import Start


@dataclass(frozen=True)
class Job:
    config: RunConfig
    task: Task
    start: Start
    dataset: DataSet
    train: Split
    val: Split
    # What the task makes of those two.
    train_samples: Samples
    val_samples: Samples
    # Whether the run has a checkpoint.
    resuming: bool
    world: World

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def sampler(self) -> Sampler:
        settings, world = self.settings, self.world
        micro = settings.micro_batch_size or settings.batch_size
        return Sampler(len(self.train_samples), settings.batch_size, micro, settings.seed, world.rank, world.size)

    def batches(self) -> TrainingBatches:
        augmentation = self.task.augmentation(self.settings)
        return TrainingBatches(Reader(self.train_samples, augmentation.min_side), augmentation)
