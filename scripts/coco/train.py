"""Trains one stage of the bundled detector: python scripts/coco/train.py DATA RUN STAGE.toml

It is `normvit train` with a second target: the backbone also learns DINOv2's token of each place in a photo, from the
file that tokens.py wrote. The same command resumes it.
"""

import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tokens
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

import normvit
from normvit.data.batches.windows import Window, padded, padded_batch
from normvit.data.labels.objects import Objects
from normvit.recipes.settings import Settings
from normvit.tasks.detection.augmentation import DetectionAugmentation, Sample
from normvit.tasks.detection.heads import DetectionHead
from normvit.tasks.detection.heads.light.masks import MASK_SIZE
from normvit.tasks.detection.task import Detection, DetectorLoss

_TOKEN_WEIGHT = 4.0
_STRIDE = 16


class NumberedAugmentation(DetectionAugmentation):
    """Adds a fourth channel to each crop: the number of the token that a pixel lies in, from 1. Padding has 0."""

    def __init__(self, task: Detection, settings: Settings, ids: list[int], grid: int) -> None:
        super().__init__(task.card.preprocessing, settings, with_masks=True, box_mask_size=MASK_SIZE)
        self.rows, self.grid = {key: row for row, key in enumerate(ids)}, grid

    def _cut(self, image: Image.Image, target: Objects, window: Window) -> Sample:
        pixels, objects = super()._cut(image, target, window)
        first = 1 + self.rows[int(target.image_id)] * self.grid**2
        numbers = Image.fromarray(np.arange(first, first + self.grid**2, dtype=np.float32).reshape(self.grid, -1))
        box = (np.array(window.box) / (image.size * 2)).clip(0, 1) * self.grid
        cut = torch.from_numpy(window._replace(box=tuple(box)).cut(numbers, Image.Resampling.NEAREST))
        return torch.cat([pixels, padded(cut, pixels.shape[1:], 0)[None]]), objects


class TokenLoss(DetectorLoss):
    """The detector's loss, plus the cosine distance of the teacher's tokens from the backbone's two coarsest maps."""

    def __init__(self, model: Any, head: DetectionHead, table: np.ndarray) -> None:
        super().__init__(model, head)
        # A function, so that the moving average does not copy the table.
        self.look_up = lambda numbers: torch.from_numpy(table[numbers.long().cpu().numpy() - 1])
        self.projections = nn.ModuleList(nn.Linear(width, table.shape[1]) for width in model.levels.channels[1:])

    def forward(self, batch: tuple[list[Tensor], list[dict[str, Tensor]]]) -> Tensor:
        (images, targets), maps = batch, []
        with self.model.levels.register_forward_hook(lambda module, inputs, outputs: maps.extend(outputs[1:])):
            loss = super().forward(([image[:3] for image in images], targets))
        fine, coarse = (layer(x.movedim(1, 3)).float() for layer, x in zip(self.projections, maps, strict=True))
        guesses = fine + F.interpolate(coarse.movedim(3, 1), scale_factor=2, mode="bilinear").movedim(1, 3)
        numbers = padded_batch([image[3:] for image in images])[:, 0, _STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
        wanted = self.look_up(numbers[numbers > 0]).to(guesses)
        return loss + _TOKEN_WEIGHT * (1 - F.cosine_similarity(guesses[numbers > 0], wanted)).mean()


def main(data: Path, run: Path, stage: Path) -> None:
    with np.load(data / tokens.FILE) as cache:
        ids, grids = cache["ids"].tolist(), cache["tokens"]
    with mock.patch.multiple(
        Detection,
        augmentation=lambda task, settings: NumberedAugmentation(task, settings, ids, grids.shape[1]),
        objective=lambda task, model, settings: TokenLoss(model, task.head, grids.reshape(-1, grids.shape[3])),
    ):
        normvit.train(data / "pretraining", run, config=stage)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
