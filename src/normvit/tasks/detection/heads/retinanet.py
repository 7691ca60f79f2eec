"""torchvision's RetinaNet on any backbone."""

from functools import partial
from typing import Any

from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from normvit.models.pyramid import FeatureMaps
from normvit.tasks.dense import FULL_WIDTH
from normvit.tasks.detection.heads.anchored import ASPECT_RATIOS, AnchoredHead, PyramidBackbone, adapted
from normvit.weights.class_rows import ClassLayer

_ANCHORS = 9


class RetinaNet(AnchoredHead):
    """A one-stage detector. A narrow one, which is for short training, gets GroupNorm and the GIoU loss."""

    name = family = "retinanet"
    class_layers = (ClassLayer("head.classification_head.cls_logits.", repeats=_ANCHORS),)

    def build(self, body: nn.Module) -> nn.Module:
        classes, width, anchor = len(self.card.classes), self.card.head_width, self.card.anchor_size
        sizes = tuple(tuple(round((anchor << level) * 2 ** (third / 3)) for third in range(3)) for level in range(5))
        narrow = width < FULL_WIDTH
        head = RetinaNetHead(width, _ANCHORS, classes, partial(nn.GroupNorm, width // 8) if narrow else None)
        head.regression_head._loss_type = "giou" if narrow else "l1"
        levels = FeatureMaps(body, 3)
        extra = LastLevelP6P7(levels.channels[-1], width)
        extra.use_P5 = False
        model = detection.RetinaNet(
            PyramidBackbone(levels, width, extra),
            classes,
            anchor_generator=AnchorGenerator(sizes, ASPECT_RATIOS),
            head=head,
            detections_per_img=self.max_objects,
            nms_thresh=self.nms_iou,
            topk_candidates=max(1000, 10 * self.max_objects),
        )
        return adapted(model, head)

    def _postprocessor(self, model: Any) -> Any:
        return model
