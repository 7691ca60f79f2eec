"""The interface of a detection head."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from normvit.data.labels.dataset import DataSet
from normvit.recipes.settings import Settings
from normvit.weights.class_rows import ClassLayer
from normvit_runtime.card import Card
from normvit_runtime.tasks.detection.pipeline import limit_of


class DetectionHead(ABC):
    """Builds a detector around a backbone, and computes its loss and its detections.

    It holds no weights: each method is given the model, or an optimized copy of it. Images are resized and normalized,
    boxes are (left, top, right, bottom) in their pixels, and labels are indices into the card's classes.
    """

    name: ClassVar[str]
    # Heads of one family give the same layer names the same meaning, so they can start from each other's weights.
    family: ClassVar[str]
    # The layers that have a row for each class. --init carries the rows over by class name.
    class_layers: ClassVar[tuple[ClassLayer, ...]]
    # An ONNX node whose name contains one of these stays in float under int8.
    float_nodes: ClassVar[tuple[str, ...]] = ()
    # Of two boxes of a class that overlap by more, NMS drops the weaker. --nms-iou overrides it.
    default_nms_iou: ClassVar[float] = 0.5
    # Whether the `masks` of `loss` are squares of `mask_size` over each box, from 0 to 255, and not image-sized.
    learns_box_masks: ClassVar[bool] = False

    def __init__(self, card: Card) -> None:
        self.card, self.max_objects = card, limit_of(card)
        self.nms_iou = self.default_nms_iou if card.nms_iou is None else card.nms_iou

    @classmethod
    def name_for(cls, dataset: DataSet) -> str:
        """Return the name of the head to train when this one is asked for, which may depend on the labels."""
        return cls.name

    @classmethod
    def card_fields(cls, settings: Settings, dataset: DataSet, earlier: Card | None) -> dict[str, Any]:
        """Return the fields of a new run's card that `build` reads. `earlier` describes the starting weights."""
        return {}

    @property
    def mask_size(self) -> int | None:
        """The side of the square mask that covers each box, or None if the model finds boxes only."""
        return None

    @abstractmethod
    def build(self, body: nn.Module) -> nn.Module:
        """Return the whole detector, which must hold the timm model `body` in a `FeatureMaps` named `levels`."""

    @abstractmethod
    def loss(self, model: Any, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        """Return a batch's loss. Images differ in size; each has `boxes`, `labels` and any `masks`."""

    @abstractmethod
    def detect(self, model: Any, image: Tensor, min_score: float | Tensor) -> dict[str, Tensor]:
        """Return `boxes`, `scores`, `labels` and any `masks` of up to `max_objects` objects in one image, best first.

        The ONNX graph is a trace of this method, in which `min_score` is a tensor and the image's size is free.
        """
