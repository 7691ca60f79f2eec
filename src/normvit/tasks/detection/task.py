"""torchvision's detectors on any backbone."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from normvit.data.batches.loader import Augmentation
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.objects import Objects
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.scores import Scores
from normvit.tasks.context import RunContext
from normvit.tasks.dense import Dense
from normvit.tasks.detection import models, report
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit.tasks.detection.drawing import draw_labels
from normvit.tasks.detection.limits import set_limit
from normvit.tasks.detection.metrics import Scene, summarize
from normvit.tasks.detection.models import first_label
from normvit.tasks.scenes import some_scenes
from normvit.tasks.task import Objective, ScoredImages
from normvit_runtime.console import warn
from normvit_runtime.tasks.detection.pipeline import USUAL_LIMIT, DetectionPipeline, limit_of
from normvit_runtime.tasks.detection.prediction import FoundObjects, xywh
from normvit_runtime.tasks.prediction import MIN_SCORE

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter

# The limit on objects over the most in a training image. False alarms take up places too.
_ROOM = 1.5


class DetectorLosses(Objective):
    def forward(self, batch: tuple[list[Tensor], list[dict[str, Tensor]]]) -> Tensor:
        images, targets = batch
        shifted = [target | {"labels": target["labels"] + first_label(self.model)} for target in targets]
        return torch.stack([loss.float() for loss in self.model(images, shifted).values()]).sum()


class Detection(Dense):
    metric = "box_ap"
    pipeline_type = DetectionPipeline
    heads = ("mask-rcnn", "faster-rcnn", "retinanet")
    own_settings = Dense.own_settings | {"max_objects"}
    class_layers = models.CLASS_LAYERS

    @classmethod
    def head_for(cls, asked: str | None, dataset: DataSet) -> str | None:
        head = super().head_for(asked, dataset)
        return "faster-rcnn" if head == "mask-rcnn" and not dataset.has_masks else head

    @classmethod
    def data_defaults(cls, context: RunContext) -> dict[str, Any]:
        chosen, most = super().data_defaults(context), max(len(entry.labels) for entry in context.train.targets)
        if most > USUAL_LIMIT and "tile" not in chosen:
            chosen["max_objects"] = USUAL_LIMIT * math.ceil(_ROOM * most / USUAL_LIMIT)
        return chosen

    @classmethod
    def metrics(cls, settings: Settings) -> Sequence[str]:
        kinds = ("box", "mask") if settings.head == "mask-rcnn" else ("box",)
        return [f"{kind}_ap{threshold}" for kind in kinds for threshold in ("", "50", "75")]

    @property
    def with_masks(self) -> bool:
        return self.card.head == "mask-rcnn"

    def assemble(self, body: nn.Module) -> nn.Module:
        shape = (body, len(self.card.classes), self.card.head_width, self.card.anchor_size)
        model = models.retinanet(*shape) if self.card.head == "retinanet" else models.rcnn(*shape, self.with_masks)
        set_limit(model, limit_of(self.card))
        return model

    def augmentation(self, settings: Settings) -> Augmentation:
        return DetectionAugmentation(self.card.preprocessing, settings, self.with_masks)

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return DetectorLosses(model)

    def outputs(self, model: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """`images` is a batch of one, since each image has its own number of objects."""
        (found,) = model(list(images))
        found["labels"] = found["labels"] - first_label(model)
        if "masks" in found:
            found["masks"] = found["masks"][:, 0]
        return {name: value[None] for name, value in found.items()}

    def compare(self, prediction: FoundObjects, target: Objects) -> Scene:
        truth = [
            {"category_id": label, "bbox": xywh(box), "iscrowd": int(crowd)}
            for box, label, crowd in zip(target.boxes.tolist(), target.labels.tolist(), target.crowd, strict=True)
        ]
        for entry, mask in zip(truth, target.masks or (), strict=False):
            entry["segmentation"] = mask
        # A list that is full of poor guesses has lost nothing, unless the labels alone would overfill it.
        cut_at, found = prediction.cut_at, [entry.as_coco(entry.label) for entry in prediction.objects]
        is_crowded = len(truth) > limit_of(self.card) and cut_at is not None
        return Scene(
            target.image_id, truth, found, is_crowded and (len(truth) > len(found) or (cut_at or 0) >= MIN_SCORE)
        )

    def summarize(self, outcomes: Sequence[Scene]) -> Scores:
        if cut := sum(scene.is_cut_short for scene in outcomes):
            warn(f"{cut:,} crowded image(s) reached the limit of {limit_of(self.card):,} objects; raise --max-objects")
        labelled = all("segmentation" in entry for scene in outcomes for entry in scene.truth)
        return summarize(outcomes, self.card.classes, self.with_masks and labelled)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return [*report.sections(scored, self.card.classes), some_scenes(scored, self.card.classes, draw_labels)]

    def exporter(self) -> "Exporter":
        from normvit.tasks.detection.export import DetectorExporter

        return DetectorExporter(self.card)
