"""The pipeline of a pretrained model, which gives features and has no classes."""

from collections.abc import Sequence

import numpy as np
import torch

from normvit.tasks.pretraining.student import Features
from normvit_runtime.backends import Backend
from normvit_runtime.errors import NormvitError
from normvit_runtime.tasks.pipeline import Pipeline


class FeaturePipeline(Pipeline):
    """Gives the student's projected features, to score against the teacher's. It refuses to predict classes."""

    @property
    def batch_size(self) -> int:
        return 32

    def check_can_predict(self) -> None:
        raise NormvitError(
            "A pretrained model knows no classes yet. Fine-tune it with `normvit train DATA --init RUN`, or take its "
            "features with normvit.load(RUN).embed(images)."
        )

    def predict(self, backend: Backend, inputs: Sequence[np.ndarray]) -> list[Features]:
        pooled, *maps = map(torch.from_numpy, backend(self.card.preprocessing.stack(inputs)).values())
        return [Features(pooled[i, None], [x[i, None] for x in maps]) for i in range(len(inputs))]
