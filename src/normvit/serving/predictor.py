"""A predictor whose model runs in PyTorch."""

from typing import Any

import numpy as np
import torch
from torch import nn

from normvit.engine import machine
from normvit.engine.backend import TorchBackend
from normvit.tasks.task import Task
from normvit_runtime.predictor import Predictor
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction


class TorchPredictor(Predictor):
    """What `normvit.load` returns for a run. `model` is the PyTorch module, before any optimization."""

    backend: TorchBackend

    def __init__(self, task: Task, model: nn.Module, device: torch.device) -> None:
        super().__init__(task.pipeline, TorchBackend(task, model, device))
        self.task, self.model, self.device = task, model, device

    def _embed_prepared(self, inputs: list[Any]) -> np.ndarray:
        with machine.explaining_memory("Lower batch_size."):
            return self.backend.embed(inputs)

    def _predict_prepared(self, pipeline: Pipeline, inputs: list[Any]) -> list[Prediction]:
        with machine.explaining_memory("Lower --batch-size."):
            return super()._predict_prepared(pipeline, inputs)
