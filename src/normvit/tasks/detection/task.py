"""torchvision's detectors on any backbone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torchvision.models.detection.roi_heads import paste_masks_in_image

from normvit.data.batches.loader import Augmentation
from normvit.data.dataset import DataSet
from normvit.data.objects import Objects, encode
from normvit.plots.sections import Section
from normvit.recipes.settings import Settings
from normvit.runs.scores import Scores
from normvit.tasks.dense import Dense, Resized
from normvit.tasks.detection import metrics, models
from normvit.tasks.detection.augmentation import DetectionAugmentation
from normvit.tasks.detection.models import first_label
from normvit.tasks.detection.prediction import Found, FoundObjects, draw_labels
from normvit.tasks.task import Objective, ScoredImages

if TYPE_CHECKING:
    from normvit.exporting.graph import Exporter


class DetectorLosses(Objective):
    def forward(self, batch: tuple[list[Tensor], list[dict[str, Tensor]]]) -> Tensor:
        images, targets = batch
        shifted = [target | {"labels": target["labels"] + first_label(self.model)} for target in targets]
        return torch.stack([loss.float() for loss in self.model(images, shifted).values()]).sum()


class Detection(Dense):
    metric = "box_ap"
    prediction = FoundObjects
    heads = ("mask-rcnn", "faster-rcnn", "retinanet")
    class_layers = (
        "head.classification_head.cls_logits.",
        "roi_heads.box_predictor.",
        "roi_heads.mask_predictor.mask_fcn_logits.",
    )

    @classmethod
    def head_for(cls, asked: str | None, dataset: DataSet) -> str | None:
        head = super().head_for(asked, dataset)
        return "faster-rcnn" if head == "mask-rcnn" and not dataset.has_masks else head

    @property
    def with_masks(self) -> bool:
        return self.card.head == "mask-rcnn"

    def assemble(self, body: nn.Module) -> nn.Module:
        shape = (body, len(self.card.classes), self.card.head_width, self.card.anchor_size)
        return models.retinanet(*shape) if self.card.head == "retinanet" else models.rcnn(*shape, self.with_masks)

    def augmentation(self, settings: Settings) -> Augmentation:
        return DetectionAugmentation(self.card.preprocessing, settings, self.with_masks)

    def objective(self, model: nn.Module, settings: Settings) -> Objective:
        return DetectorLosses(model)

    def predict(self, model: nn.Module, inputs: Sequence[Resized], device: torch.device) -> list[FoundObjects]:
        return [FoundObjects(self.card.classes, self.card.ids, self._found(model, image, device)) for image in inputs]

    def _found(self, model: nn.Module, image: Resized, device: torch.device) -> list[Found]:
        output = {key: value.cpu() for key, value in model([self.tensor(image, device)])[0].items()}
        (width, height), (rows, columns) = image.original, image.pixels.shape[:2]
        boxes = output["boxes"] * torch.tensor([width / columns, height / rows] * 2)
        boxes = boxes.minimum(torch.tensor([width, height] * 2))
        labels, scores, found = (output["labels"] - first_label(model)).tolist(), output["scores"].tolist(), []
        for index, box in enumerate(boxes):
            if not (box[2:] > box[:2]).all():
                continue
            mask = None
            if self.with_masks:
                pasted = paste_masks_in_image(output["masks"][index, None], box[None], (height, width))
                mask = encode((pasted[0, 0] > 0.5).numpy())
            found.append(Found(labels[index], _xywh(box.tolist()), scores[index], mask))
        return found

    def compare(self, prediction: FoundObjects, target: Objects) -> metrics.Scene:
        truth = [
            {"category_id": label, "bbox": _xywh(box), "iscrowd": int(crowd)}
            for box, label, crowd in zip(target.boxes.tolist(), target.labels.tolist(), target.crowd, strict=True)
        ]
        for entry, mask in zip(truth, target.masks or (), strict=False):
            entry["segmentation"] = mask
        return metrics.Scene(target.image_id, truth, [found.as_coco(found.label) for found in prediction.objects])

    def summarize(self, outcomes: Sequence[metrics.Scene]) -> Scores:
        labelled = all("segmentation" in entry for scene in outcomes for entry in scene.truth)
        return metrics.summarize(outcomes, self.card.classes, self.with_masks and labelled)

    def report_sections(self, scored: ScoredImages) -> list[Section]:
        return [self.scenes(scored, draw_labels)]

    def exporter(self) -> "Exporter":
        from normvit.tasks.detection.export import DetectorExporter

        return DetectorExporter(self.card)


def _xywh(box: list[float]) -> list[float]:
    return [round(value, 2) for value in (box[0], box[1], box[2] - box[0], box[3] - box[1])]
