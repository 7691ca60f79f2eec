"""The checked graph of a model of any task."""

from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from normvit import __version__
from normvit.errors import NormvitError
from normvit.exporting import agreement, detectors, tracing
from normvit.exporting.folding import folded
from normvit.exporting.runtime import metadata
from normvit.models import timm_models
from normvit.tasks import Card

_MOST_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Graph:
    """`core` is what gets quantized: for a detector, the graph of one image."""

    card: Card
    core: onnx.ModelProto

    def serialized(self) -> bytes:
        whole = detectors.batched(self.core) if self.card.task == "detection" else self.core
        whole.producer_name, whole.producer_version = "normvit", __version__
        onnx.helper.set_model_props(whole, metadata(self.card))
        return whole.SerializeToString()

    def feed(self, images: Tensor) -> dict[str, Any]:
        """A batch of one as the input of `core`."""
        name = self.core.graph.input[0].name
        return {name: (images[0] if self.card.task == "detection" else images).contiguous().numpy()}


def takes_any_size(card: Card) -> bool:
    return bool(card.head) or not timm_models.default_cfg(card.architecture).fixed_input_size


def checked_graph(model: nn.Module, card: Card) -> tuple[Graph, float]:
    """The graph, and its largest difference from the model."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MOST_BYTES:
        raise NormvitError("This model is over the 2 GB that one ONNX file can hold. Ship its best/ folder.")
    try:
        graph = _trace(model, card, by_trace=True)
        return graph, _check(graph, model)
    except NormvitError:
        if card.task == "detection":
            raise
    graph = _trace(model, card, by_trace=False)
    return graph, _check(graph, model)


def _trace(model: nn.Module, card: Card, by_trace: bool) -> Graph:
    size, plain = card.preprocessing.size, folded(model)
    # The exporters take an axis of length 1 for a constant, so even the last map must be larger.
    example = agreement.trial_images(2, *((160, 224) if takes_any_size(card) else (size, size)))
    if card.task == "detection":
        return Graph(card, detectors.one_image_graph(plain, example[0], card.head == "mask-rcnn"))
    whole = tracing.PixelLogits(plain) if card.task == "segmentation" else plain
    return Graph(card, tracing.logits_graph(whole, example, (0, 2, 3) if takes_any_size(card) else (0,), by_trace))


def _check(graph: Graph, model: nn.Module) -> float:
    """The largest error at the run's own size, and at a batch and size that nothing was traced with."""
    card, size, errors = graph.card, graph.card.preprocessing.size, []
    other = (min(size, 224) + 32, min(size, 224) + 96) if takes_any_size(card) else (size, size)
    for images in (agreement.trial_images(1, size, size), agreement.trial_images(3, *other)):
        with torch.inference_mode():
            error = (_objects_error if card.task == "detection" else _logits_error)(graph, model, images)
        errors.append(agreement.insist(error, images))
    return max(errors)


def _logits_error(graph: Graph, model: nn.Module, images: Tensor) -> float:
    wanted = (tracing.PixelLogits(model) if graph.card.task == "segmentation" else model)(images)
    return agreement.logits_error(agreement.run(graph.serialized(), images)["logits"], wanted)


def _objects_error(graph: Graph, model: nn.Module, images: Tensor) -> float:
    """Made-up images hold few objects or none, so the graph is also tried with its threshold at 0."""
    errors = []
    for least in (detectors.thresholding(model).score_thresh, 0.0):
        found = agreement.run(Graph(graph.card, detectors.with_min_score(graph.core, least)).serialized(), images)
        wanted = [detectors.OneImage(model)(image, torch.tensor(least)) for image in images]
        errors.append(agreement.objects_error(found, wanted, max(images.shape)))
    return max(errors)
