"""Chooses the images that int8 quantization is calibrated on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from normvit.data.batches.cache import Reader
from normvit.data.labels.dataset import DataSet, Split
from normvit.planning import evaluation
from normvit.tasks.task import Task
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.prepared import PreparedImages


def calibration_split(dataset: DataSet, card: Card) -> Split:
    """Return the model's training images, or with a warning its validation images if the data has no others."""
    if "train" in dataset.splits or (card.holdout and evaluation.for_evaluation(dataset, card, None)[1] == "val"):
        return evaluation.for_evaluation(dataset, card, "train")[0]
    warn(f"{dataset.name} has no training split, so the images that calibrate are also the ones scored")
    return evaluation.for_evaluation(dataset, card, None)[0]


def sample_batches(task: Task, images: Split, count: int) -> Iterator[Tensor]:
    """Yield up to `count` preprocessed images, the same ones every time, each as a batch of one."""
    prepared, errors = PreparedImages(Reader(images, task.pipeline.min_side), task.pipeline.prepare), []
    chosen = np.random.RandomState(0).permutation(len(images))[:count].tolist()
    for image in map(prepared.one, chosen):
        if image.error:
            errors.append(image.error)
            warn(f"skipped {image.error}")
        else:
            yield torch.from_numpy(task.pipeline.as_batch(image.inputs))
    if len(errors) == len(chosen):
        raise NormvitError(f"None of {len(errors):,} sampled images can be read. The first: {errors[0]}.")
