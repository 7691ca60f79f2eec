"""torchvision's RetinaNet, Faster R-CNN and Mask R-CNN on any backbone.

They take images that are already resized and normalized, and give boxes in that frame and masks as 28 x 28 maps.
"""

import math
from collections import OrderedDict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool, LastLevelP6P7
from torchvision.ops.poolers import LevelMapper

from normvit.models.pyramid import STRIDES, Levels
from normvit.weights.class_rows import ClassLayer

FULL_WIDTH = 256
_RATIOS = ((0.5, 1.0, 2.0),) * 5
_RETINANET_ANCHORS = 9
CLASS_LAYERS = (
    ClassLayer("head.classification_head.cls_logits.", repeats=_RETINANET_ANCHORS),
    ClassLayer("roi_heads.box_predictor.", has_background=True),
    ClassLayer("roi_heads.mask_predictor.mask_fcn_logits.", has_background=True),
)


class _Backbone(nn.Module):
    def __init__(self, body: nn.Module, width: int, for_retinanet: bool) -> None:
        super().__init__()
        self.levels, self.out_channels = Levels(body, 3 if for_retinanet else 4), width
        extra = LastLevelP6P7(self.levels.channels[-1], width) if for_retinanet else LastLevelMaxPool()
        if for_retinanet:
            extra.use_P5 = False
        self.fpn = FeaturePyramidNetwork(self.levels.channels, width, extra)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.levels(images.contiguous(memory_format=torch.channels_last))
        return self.fpn(OrderedDict((str(level), x) for level, x in enumerate(maps)))


class _PadOnly(GeneralizedRCNNTransform):
    def __init__(self) -> None:
        super().__init__(1, 1, [0.0] * 3, [1.0] * 3)

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return image, target

    def postprocess(self, result: Any, *_: Any) -> Any:
        return result


def _in_float32(_: nn.Module, __: Any, output: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, output)


def _finish(model: Any, *heads: nn.Module) -> nn.Module:
    model.transform = _PadOnly()
    # torchvision gives anchors and boxes the dtype of these outputs, and bfloat16 cannot count pixels past 256.
    for part in (model.backbone, *heads):
        part.register_forward_hook(_in_float32)
    return model


def retinanet(body: nn.Module, classes: int, width: int, anchor: int) -> nn.Module:
    """A narrow head, which is for short training from scratch, gets GroupNorm and the GIoU loss."""
    sizes = tuple(tuple(round((anchor << level) * 2 ** (third / 3)) for third in range(3)) for level in range(5))
    narrow = width < FULL_WIDTH
    head = RetinaNetHead(width, _RETINANET_ANCHORS, classes, partial(nn.GroupNorm, width // 8) if narrow else None)
    head.regression_head._loss_type = "giou" if narrow else "l1"
    model = detection.RetinaNet(
        _Backbone(body, width, True),
        classes,
        anchor_generator=AnchorGenerator(sizes, _RATIOS),
        head=head,
        detections_per_img=100,
    )
    return _finish(model, head)


def rcnn(body: nn.Module, classes: int, width: int, anchor: int, with_masks: bool) -> nn.Module:
    """Class 0 is the background. A narrow head also looks at fewer proposals."""
    parts: dict[str, Any] = {
        "rpn_anchor_generator": AnchorGenerator(tuple((anchor << level,) for level in range(5)), _RATIOS),
        "box_head": TwoMLPHead(width * 49, 4 * width),
        "box_predictor": FastRCNNPredictor(4 * width, classes + 1),
    }
    if width < FULL_WIDTH:
        parts |= {"rpn_pre_nms_top_n_train": 500, "rpn_post_nms_top_n_train": 300, "box_batch_size_per_image": 128}
        parts |= {"rpn_pre_nms_top_n_test": 500, "rpn_post_nms_top_n_test": 300}
    if with_masks:
        parts["mask_head"] = MaskRCNNHeads(width, [width] * 4, 1)
        parts["mask_predictor"] = MaskRCNNPredictor(width, width, classes + 1)
    model = (detection.MaskRCNN if with_masks else detection.FasterRCNN)(_Backbone(body, width, False), **parts)
    for pool in filter(None, (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool)):
        # torchvision would guess these from the first image, wrongly if much of it is padding, and keep them.
        pool.scales = [1 / stride for stride in STRIDES]
        pool.map_levels = LevelMapper(int(math.log2(STRIDES[0])), int(math.log2(STRIDES[-1])))
    return _finish(model, model.rpn.head, *(part for name, part in parts.items() if name.endswith("predictor")))


def first_label(model: nn.Module) -> int:
    """The R-CNNs keep 0 for the background."""
    return int(hasattr(model, "roi_heads"))
