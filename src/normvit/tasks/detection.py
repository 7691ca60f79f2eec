"""Boxes around objects, and with Mask R-CNN their masks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.roi_heads import paste_masks_in_image

from normvit.data.batches.dense_transforms import DetectionAugmentation
from normvit.data.batches.loader import Augmentation
from normvit.data.objects import Objects, encode
from normvit.metrics import detection as metrics
from normvit.models import detectors
from normvit.recipes.settings import Settings
from normvit.tasks.dense import Dense, Resized
from normvit.tasks.protocol import Objective


def first_label(model: nn.Module) -> int:
    """The R-CNNs keep 0 for the background."""
    return int(hasattr(model, "roi_heads"))


class DetectorLosses(Objective):
    def forward(self, batch: tuple[list[Tensor], list[dict[str, Tensor]]]) -> Tensor:
        images, targets = batch
        shifted = [target | {"labels": target["labels"] + first_label(self.model)} for target in targets]
        return torch.stack([loss.float() for loss in self.model(images, shifted).values()]).sum()


class Detection(Dense):
    metric = "box_ap"
    class_layers: tuple[str, ...] = (
        "head.classification_head.cls_logits.",
        "roi_heads.box_predictor.",
        "roi_heads.mask_predictor.mask_fcn_logits.",
    )

    @property
    def with_masks(self) -> bool:
        return self.card.head == "mask-rcnn"

    def assemble(self, body: nn.Module) -> nn.Module:
        shape = (body, len(self.card.classes), self.card.head_width, self.card.anchor_size)
        return detectors.retinanet(*shape) if self.card.head == "retinanet" else detectors.rcnn(*shape, self.with_masks)

    def augmentation(self, settings: Settings) -> Augmentation:
        return DetectionAugmentation(self.card.preprocessing, settings, self.with_masks)

    def objective(self, model: nn.Module) -> Objective:
        return DetectorLosses(model)

    def predict(self, model: nn.Module, inputs: Sequence[Resized], device: torch.device) -> list[Any]:
        """COCO results in each original image's frame, with a class index for category_id."""
        return [self._found(model, image, device) for image in inputs]

    def _found(self, model: nn.Module, image: Resized, device: torch.device) -> list[dict[str, Any]]:
        output = {key: value.cpu() for key, value in model([self.tensor(image, device)])[0].items()}
        (width, height), (rows, cols) = image.original, image.pixels.shape[:2]
        boxes = (output["boxes"] * torch.tensor([width / cols, height / rows] * 2)).minimum(
            torch.tensor([width, height] * 2)
        )
        found = []
        for index, (box, label, score) in enumerate(
            zip(boxes, output["labels"].tolist(), output["scores"].tolist(), strict=True)
        ):
            if not (box[2:] > box[:2]).all():
                continue
            found.append({"category_id": label - first_label(model), "bbox": _xywh(box.tolist()), "score": score})
            if self.with_masks:
                pasted = paste_masks_in_image(output["masks"][index, None], box[None], (height, width))
                found[-1]["segmentation"] = encode((pasted[0, 0] > 0.5).numpy())
        return found

    def describe(self, prediction: list[dict[str, Any]]) -> dict[str, Any]:
        """`box` is x1, y1, x2, y2, and `bbox` is COCO's x, y, width, height."""
        objects = []
        for entry in prediction:
            (x, y, width, height), index = entry["bbox"], entry["category_id"]
            named = {"label": self.card.classes[index], "category_id": self.card.ids[index]}
            objects.append(named | entry | named | {"box": [x, y, round(x + width, 2), round(y + height, 2)]})
        return {"objects": objects}

    def judge(self, prediction: list[dict[str, Any]], target: Objects) -> metrics.Scene:
        truth = [
            {"category_id": label, "bbox": _xywh(box), "iscrowd": int(crowd)}
            for box, label, crowd in zip(target.boxes.tolist(), target.labels.tolist(), target.crowd, strict=True)
        ]
        for entry, mask in zip(truth, target.masks or (), strict=False):
            entry["segmentation"] = mask
        return metrics.Scene(target.image_id, truth, prediction)

    def summarize(self, judgements: Sequence[metrics.Scene]) -> dict[str, Any]:
        labelled = all("segmentation" in entry for scene in judgements for entry in scene.truth)
        return metrics.summarize(judgements, self.card.classes, self.with_masks and labelled)


def _xywh(box: list[float]) -> list[float]:
    return [round(value, 2) for value in (box[0], box[1], box[2] - box[0], box[3] - box[1])]
