"""Semantic FPN on any backbone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.masks import IGNORED
from normvit.plots.confusion import confusion
from normvit.plots.overlays import with_mask
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.scores import Scores
from normvit.tasks.dense import Dense, Resized
from normvit.tasks.segmentation import metrics
from normvit.tasks.segmentation.augmentation import SegmentationAugmentation
from normvit.tasks.segmentation.prediction import PixelClasses
from normvit.tasks.segmentation.semantic_fpn import SemanticFPN, pixel_logits
from normvit.tasks.task import Objective, ScoredImages

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter

# Logits enlarged at once. All of 150 classes over a phone's photo would take 7 GB.
_MOST_VALUES = 1 << 26


class PixelCrossEntropy(Objective):
    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, masks = batch
        losses = F.cross_entropy(pixel_logits(self.model, images), masks, ignore_index=IGNORED, reduction="none")
        # Each image weighs the same, so the loss does not depend on how a batch is shared out. No labels give 0.
        return (losses.sum((1, 2)) / (masks != IGNORED).sum((1, 2)).clamp_min(1)).mean()


class Segmentation(Dense):
    metric = "miou"
    prediction = PixelClasses
    heads = ("semantic-fpn",)
    own_settings = frozenset({"ignore_index"})
    class_layers = ("classifier.",)

    def assemble(self, body: nn.Module) -> nn.Module:
        return SemanticFPN(body, len(self.card.classes), self.card.head_width)

    def augmentation(self, settings: Settings) -> Augmentation:
        return SegmentationAugmentation(self.card.preprocessing, settings)

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return PixelCrossEntropy(model)

    def predict(self, model: nn.Module, inputs: Sequence[Resized], device: torch.device) -> list[PixelClasses]:
        masks = (_winners(pixel_logits(model, self.tensor(image, device)[None]), image.original) for image in inputs)
        return [PixelClasses(self.card.classes, self.card.ids, mask) for mask in masks]

    def compare(self, prediction: PixelClasses, target: np.ndarray) -> metrics.Cells:
        return metrics.cells(prediction.indices, target, len(self.card.classes))

    def summarize(self, outcomes: Sequence[metrics.Cells]) -> Scores:
        return metrics.summarize(outcomes, self.card.classes)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        matrix = coo_array(metrics.confusion(list(scored.outcomes.values()), len(self.card.classes)))
        return [confusion(matrix, self.card.classes, "pixels"), self.scenes(scored, with_mask)]

    def exporter(self) -> "Exporter":
        from normvit.tasks.segmentation.export import SegmenterExporter

        return SegmenterExporter(self.card)


def _winners(logits: Tensor, size: tuple[int, int]) -> np.ndarray:
    best, winners, first = logits.new_tensor(-torch.inf), logits.new_zeros((), dtype=torch.int16), 0
    for part in logits.split(max(1, _MOST_VALUES // (size[0] * size[1])), dim=1):
        scores, indices = F.interpolate(part, size[::-1], mode="bilinear")[0].max(0)
        winners, best = torch.where(scores > best, (indices + first).short(), winners), torch.maximum(best, scores)
        first += part.shape[1]
    return winners.cpu().numpy()
