"""Measures the models that a run with a fitted teacher leaves, for the table that compares them."""

import time

import numpy as np
import torch

from normvit.runs.comparison import ModelSummary, effective_count
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import read_scores
from normvit.runs.scores import Scores
from normvit.serving.loading import load_run
from normvit.tasks.task import Task
from normvit_runtime.backends import Backend

_TIMINGS = 10


def summarize(task: Task, backend: Backend, precision: str, scores: Scores) -> ModelSummary:
    """Time a model on one image, and return that with its size and its score."""
    card, seconds = task.card, []
    image = card.preprocessing.stack([np.zeros((card.preprocessing.size, card.preprocessing.size, 3), np.uint8)])
    for _ in range(_TIMINGS):
        started = time.perf_counter()
        backend(image)
        seconds.append(time.perf_counter() - started)
    return ModelSummary(
        architecture=card.model_name,
        img_size=card.preprocessing.size,
        precision=precision,
        parameters=sum(parameter.numel() for parameter in task.build_model().parameters()),
        milliseconds=round(1000 * min(seconds), 2),
        metric=task.metric,
        score=scores.figure(task.metric),
        count=scores.count,
        effective_count=effective_count(scores, task.metric),
    )


def summarize_best(run: RunFolder, device: torch.device) -> None:
    """Store the best model's summary in the config of a finished run, if it has a teacher to compare it with."""
    config = run.read_config()
    if config.teacher and not config.best and (best := read_scores(run.best)):
        model = load_run(run.best, str(device))
        run.update_config(best=summarize(model.task, model.backend, "fp32", best.scores))
