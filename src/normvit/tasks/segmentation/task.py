"""Semantic FPN on any backbone."""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import Split
from normvit.plots.confusion import confusion
from normvit.plots.precision_recall import points
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import Scores
from normvit.tasks import balance
from normvit.tasks.dense import Dense
from normvit.tasks.scenes import SCENES, side_by_side, some_scenes
from normvit.tasks.segmentation.augmentation import SegmentationAugmentation
from normvit.tasks.segmentation.loss import BalancedPixelLoss, PixelCrossEntropy
from normvit.tasks.segmentation.metrics import METRICS, Cells, cells, confusion_matrix, summarize
from normvit.tasks.segmentation.native import NativeSegmenterExporter
from normvit.tasks.segmentation.semantic_fpn import SemanticFPN, pixel_logits
from normvit.tasks.task import Objective, ScoredImages
from normvit.weights.class_rows import ClassLayer, load_matching
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.drawing.masks import with_mask
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.strips import pixel_counts
from normvit_runtime.tasks.segmentation.pipeline import SegmentationPipeline
from normvit_runtime.tasks.segmentation.prediction import PixelClasses


class Segmentation(Dense):
    """The task of giving each pixel a class."""

    metrics = METRICS
    pipeline_type = SegmentationPipeline
    exporter_name = "normvit.tasks.segmentation.export:SegmenterExporter"
    native_exporter_type = NativeSegmenterExporter
    heads = ("semantic-fpn",)
    task_settings = Dense.task_settings | {"ignore_index", "balance"}

    def assemble(self, body: nn.Module) -> nn.Module:
        return SemanticFPN(body, len(self.card.classes), self.card.head_width)

    def load_head(self, model: nn.Module, earlier: SavedModel) -> None:
        load_matching(model, self.card.classes, earlier, [ClassLayer("classifier.")])

    def takes_class_rows(self, earlier: Card) -> bool:
        return (earlier.head, earlier.head_width) == (self.card.head, self.card.head_width)

    def announcements(self, settings: Settings) -> list[str]:
        return [*balance.announcements(self.card, settings, self.metric, "pixels"), *super().announcements(settings)]

    def repeats(self, images: Split, settings: Settings) -> np.ndarray | None:
        draws = super().repeats(images, settings)
        if not balance.resamples(settings):
            return draws
        present = np.zeros((len(images), len(self.card.classes)), bool)
        for index, row in enumerate(present):
            with contextlib.suppress(UnreadableImage):
                row[:] = pixel_counts(images.read(index, None)[1], len(row)) > 0
        weights = balance.repeats_by_rarest(present)
        return weights if draws is None else weights * draws / np.average(weights, weights=draws)

    def augmentation(self, settings: Settings) -> Augmentation:
        return SegmentationAugmentation(self.card.preprocessing, settings)

    def objective(self, model: nn.Module, settings: Settings, teacher: Teacher | None = None) -> Objective:
        if balance.reweighs(settings):
            return BalancedPixelLoss(model, np.array(self.card.class_counts))
        return PixelCrossEntropy(model)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        return {"logits": pixel_logits(model, images)}

    def compare(self, prediction: PixelClasses, target: np.ndarray) -> Cells:
        return cells(prediction.indices, target, len(self.card.classes))

    def summarize(self, outcomes: Sequence[Cells]) -> Scores:
        return summarize(outcomes, self.card.classes)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        classes = self.card.classes
        matrix = confusion_matrix(list(scored.outcomes.values()), len(classes))
        mious = {i: self.summarize([one]).figures["miou"] for i, one in scored.outcomes.items() if len(one[1])}
        notes = {i: f"predicted, mIoU {mious[i]:.2f}" for i in sorted(mious, key=mious.__getitem__)[:SCENES]}
        gallery = side_by_side(scored, classes, with_mask, notes)
        worst = Section("The worst images", ["By the mIoU of each image alone.", gallery])
        overall = [confusion(coo_array(matrix), classes, "pixels"), *points(matrix, classes)]
        return [*overall, worst, some_scenes(scored, classes, with_mask)]
