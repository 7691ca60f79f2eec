"""torchvision's Faster R-CNN and Mask R-CNN on any backbone."""

import math
from typing import Any

from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool
from torchvision.ops.poolers import LevelMapper

from normvit.data.labels.dataset import DataSet
from normvit.models.pyramid import STRIDES, FeatureMaps
from normvit.tasks.dense import FULL_WIDTH
from normvit.tasks.detection.heads.anchored import ASPECT_RATIOS, AnchoredHead, PyramidBackbone, adapted
from normvit.weights.class_rows import ClassLayer


class FasterRCNN(AnchoredHead):
    """A two-stage detector. A narrow one also looks at fewer proposals."""

    name, family = "faster-rcnn", "rcnn"
    first_label = 1
    float_nodes = ("roi_heads",)
    class_layers = (
        ClassLayer("roi_heads.box_predictor.", has_background=True),
        ClassLayer("roi_heads.mask_predictor.mask_fcn_logits.", has_background=True),
    )

    def build(self, body: nn.Module) -> nn.Module:
        classes, width, anchor = len(self.card.classes) + 1, self.card.head_width, self.card.anchor_size
        narrow = width < FULL_WIDTH
        parts: dict[str, Any] = {
            "rpn_anchor_generator": AnchorGenerator(tuple((anchor << level,) for level in range(5)), ASPECT_RATIOS),
            "box_head": TwoMLPHead(width * 49, 4 * width),
            "box_predictor": FastRCNNPredictor(4 * width, classes),
            "box_detections_per_img": self.max_objects,
            "box_nms_thresh": self.nms_iou,
            "rpn_pre_nms_top_n_test": max(500 if narrow else 1000, 5 * self.max_objects),
            "rpn_post_nms_top_n_test": max(300 if narrow else 1000, 3 * self.max_objects),
        }
        if narrow:
            parts |= {"rpn_pre_nms_top_n_train": 500, "rpn_post_nms_top_n_train": 300, "box_batch_size_per_image": 128}
        if self.mask_size:
            parts["mask_head"] = MaskRCNNHeads(width, [width] * 4, 1)
            parts["mask_predictor"] = MaskRCNNPredictor(width, width, classes)
        backbone = PyramidBackbone(FeatureMaps(body, 4), width, LastLevelMaxPool())
        model = (detection.MaskRCNN if self.mask_size else detection.FasterRCNN)(backbone, **parts)
        for pool in filter(None, (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool)):
            # torchvision would guess these from the first image, wrongly if much of it is padding, and keep them.
            pool.scales = [1 / stride for stride in STRIDES]
            pool.map_levels = LevelMapper(int(math.log2(STRIDES[0])), int(math.log2(STRIDES[-1])))
        return adapted(model, model.rpn.head, *(part for name, part in parts.items() if name.endswith("predictor")))

    def _postprocessor(self, model: Any) -> Any:
        return model.roi_heads


class MaskRCNN(FasterRCNN):
    """Faster R-CNN with a mask for each box. On data without masks, Faster R-CNN is trained instead."""

    name, mask_size = "mask-rcnn", 28

    @classmethod
    def name_for(cls, dataset: DataSet) -> str:
        return cls.name if dataset.has_masks else FasterRCNN.name
