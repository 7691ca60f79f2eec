"""Builds the light detector, and turns its cells into objects."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, clip_boxes_to_image

from normvit.data.batches.windows import padded_batch, padded_to_stride
from normvit.data.labels.dataset import DataSet
from normvit.recipes.settings import Settings
from normvit.tasks.detection.heads.head import DetectionHead
from normvit.tasks.detection.heads.light.coding import decode
from normvit.tasks.detection.heads.light.loss import detection_loss
from normvit.tasks.detection.heads.light.masks import MASK_SIZE
from normvit.tasks.detection.heads.light.network import LightDetector
from normvit.weights.class_rows import ClassLayer
from normvit_runtime.card import Card

# NMS looks at this many of the best cells for each object that may be found.
_CELLS_PER_OBJECT = 10


class LightHead(DetectionHead):
    """A one-stage detector without anchors. It also finds masks if its training data has them."""

    name = family = "light"
    class_layers = (ClassLayer("classes."),)
    float_nodes = ("/classes/", "/boxes/", "/masks/")
    default_nms_iou = 0.6
    learns_box_masks = True

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        return {"has_masks": dataset.has_masks}

    @property
    def mask_size(self) -> int | None:
        return MASK_SIZE if self.card.has_masks else None

    def build(self, body: nn.Module) -> nn.Module:
        return LightDetector(body, self.card.head_width, len(self.card.classes), self.card.has_masks)

    def loss(self, model: Any, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        return detection_loss(model, padded_batch(images), targets)

    def detect(self, model: Any, image: Tensor, min_score: float | Tensor) -> dict[str, Tensor]:
        outputs = model(padded_to_stride(image[None]))
        logits, labels = outputs.logits[0].max(1)
        scores = logits.sigmoid()
        boxes = clip_boxes_to_image(decode(outputs.offsets[0], outputs.grid), (image.shape[1], image.shape[2]))
        # A box in the padding has no area left.
        is_found = (scores > min_score) & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        cells = logits.argsort(descending=True)
        cells = cells[is_found[cells]][: _CELLS_PER_OBJECT * max(self.max_objects, 100)]
        cells = cells[batched_nms(boxes[cells], scores[cells], labels[cells], self.nms_iou)[: self.max_objects]]
        found = {"boxes": boxes[cells], "scores": scores[cells], "labels": labels[cells]}
        if model.masks:
            features = outputs.features[0][cells]
            found["masks"] = model.masks(outputs.prototypes, features, torch.zeros_like(cells), boxes[cells]).sigmoid()
        return found
