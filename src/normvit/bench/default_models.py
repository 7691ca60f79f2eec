"""The models that `train` makes by default, as .nvt files with random weights in `normvit_runtime`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from normvit.exporting.agreement import as_pixels, trial_images
from normvit.tasks import task_for
from normvit.tasks.dense import NARROW_WIDTH
from normvit_runtime.backends.native import NativeBackend
from normvit_runtime.card import Card
from normvit_runtime.predictor import Predictor
from normvit_runtime.preprocessing import Preprocessing

CLASSIFIER_PEER = "mobilenetv3_small_100"


@dataclass(frozen=True)
class DefaultModel:
    """One default model. `peer` is the timm model that it races, in each of `peer_precisions`."""

    name: str
    card: Card
    peer: str | None = None
    peer_precisions: tuple[str, ...] = ("fp32", "bf16")

    @property
    def side(self) -> int:
        return self.card.preprocessing.size

    def at(self, side: int) -> "DefaultModel":
        """Return the same model for images of another side."""
        resized = self.card.preprocessing.model_copy(update={"size": side})
        return replace(self, card=self.card.model_copy(update={"preprocessing": resized}))


class Exported:
    """A default model with random weights, and a predictor on its .nvt file in each precision."""

    def __init__(self, default: DefaultModel) -> None:
        self.task = task_for(default.card)
        self.model: nn.Module = self.task.build_model().eval().requires_grad_(False)
        self.images = trial_images(1, default.side, default.side)
        self.pixels: np.ndarray = as_pixels(self.images, default.card.preprocessing)[0]
        self._exporter = self.task.native_exporter_type(default.card, self.model)

    @cached_property
    def float32(self) -> Predictor:
        return self._predictor(self._exporter.float32()[0])

    @cached_property
    def int8(self) -> Predictor:
        return self._predictor(self._exporter.int8([self.images]))

    def _predictor(self, content: bytes) -> Predictor:
        return Predictor(self.task.pipeline, NativeBackend(content, torch.get_num_threads()))


def _classifier(architecture: str, side: int, **arguments: int) -> Card:
    return Card(
        task="classification",
        architecture=architecture,
        arguments=arguments,
        classes=[str(number) for number in range(10)],
        preprocessing=Preprocessing(size=side),
    )


def _dense(task: str, head: str, classes: int) -> Card:
    return Card(
        task=task,
        architecture="mvformer_nano",
        head=head,
        head_width=NARROW_WIDTH,
        reduces_jpegs=task == "detection",
        classes=[str(number) for number in range(classes)],
        ids=list(range(classes)),
        preprocessing=Preprocessing(size=320, resize="fit"),
    )


_DINOV2 = "vit_small_patch14_dinov2"
MODELS = [
    DefaultModel("vibid_nano", _classifier("vibid_nano", 128, img_size=128), CLASSIFIER_PEER),
    DefaultModel("mvformer_nano", _classifier("mvformer_nano", 128), CLASSIFIER_PEER),
    DefaultModel("mvformer_nano detector", _dense("detection", "light", 80)),
    DefaultModel("mvformer_nano segmenter", _dense("segmentation", "semantic-fpn", 10)),
    DefaultModel("DINOv2-S", _classifier(_DINOV2, 112, img_size=112), _DINOV2, ("fp32", "bf16", "int8")),
]
