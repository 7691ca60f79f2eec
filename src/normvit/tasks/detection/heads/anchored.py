"""What torchvision's anchor-based detectors share."""

import copy
from abc import abstractmethod
from collections import OrderedDict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, FeaturePyramidNetwork

from normvit.data.labels.dataset import DataSet
from normvit.models.pyramid import FeatureMaps
from normvit.recipes.settings import Settings
from normvit.tasks.detection.heads.head import DetectionHead
from normvit_runtime.card import Card

ASPECT_RATIOS = ((0.5, 1.0, 2.0),) * 5
# Below this long side, objects are mostly smaller than the usual 32 px anchor.
_SMALL_IMAGES = 512


class AnchoredHead(DetectionHead):
    """A head whose model is one of torchvision's detectors."""

    # The model's label for the first class: 1 where 0 is the background.
    first_label: ClassVar[int] = 0

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        usual = 16 if settings.img_size < _SMALL_IMAGES else 32
        return {"anchor_size": earlier.anchor_size if earlier and earlier.head == cls.name else usual}

    @abstractmethod
    def _postprocessor(self, model: Any) -> Any:
        """Return the module that holds `score_thresh`."""

    def loss(self, model: Any, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        shifted = [target | {"labels": target["labels"] + self.first_label} for target in targets]
        return torch.stack([loss.float() for loss in model(images, shifted).values()]).sum()

    def detect(self, model: Any, image: Tensor, min_score: float | Tensor) -> dict[str, Tensor]:
        # A trace names its nodes after the modules, so it needs them and not copies.
        if not torch.jit.is_tracing():
            # Other threads may be running the model with another threshold.
            model = copy.copy(model)
            model._modules = {name: copy.copy(child) for name, child in model._modules.items()}
        part = self._postprocessor(model)
        before, part.score_thresh = part.score_thresh, min_score
        try:
            (found,) = model([image])
        finally:
            part.score_thresh = before
        masks = {"masks": found["masks"][:, 0]} if self.mask_size else {}
        return found | {"labels": found["labels"] - self.first_label} | masks


class PyramidBackbone(nn.Module):
    """A feature pyramid on a timm model, in the form that torchvision's detectors take."""

    def __init__(self, levels: FeatureMaps, width: int, extra: ExtraFPNBlock) -> None:
        super().__init__()
        self.levels, self.out_channels = levels, width
        self.fpn = FeaturePyramidNetwork(levels.channels, width, extra)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.levels(images.contiguous(memory_format=torch.channels_last))
        return self.fpn(OrderedDict((str(level), x) for level, x in enumerate(maps)))


class _PadOnly(GeneralizedRCNNTransform):
    """torchvision's input transform without its resizing and normalization, which the pipeline has done."""

    def __init__(self) -> None:
        super().__init__(1, 1, [0.0] * 3, [1.0] * 3)

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return image, target

    def postprocess(self, result: Any, *_: Any) -> Any:
        return result


def _in_float32(_: nn.Module, __: Any, output: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, output)


def adapted(model: Any, *heads: nn.Module) -> nn.Module:
    """Turn off a detector's own resizing, and make its backbone and `heads` return float32."""
    model.transform = _PadOnly()
    # torchvision gives anchors and boxes the dtype of these outputs, and bfloat16 cannot count pixels past 256.
    for part in (model.backbone, *heads):
        part.register_forward_hook(_in_float32)
    return model
