"""Builds a model's ONNX graph and metadata, and checks the graph against the model."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any, ClassVar

import onnx
import torch
from torch import Tensor, nn

from normvit import __version__
from normvit.exporting import agreement, tracing
from normvit.exporting.folding import folded
from normvit.models import timm_models
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import checksum
from normvit_runtime.migration import FORMAT_VERSION

_MOST_BYTES = 2_000_000_000


class Exporter:
    """Exports a model that gives logits. A task with other outputs subclasses it."""

    # A node whose name contains one of these stays in float under int8.
    float_nodes: tuple[str, ...] = ()
    # PyTorch's exporters, in the order that they are tried.
    tracers: ClassVar[tuple[str, ...]] = ("torchscript", "torch.export")

    def __init__(self, card: Card) -> None:
        self.card = card

    @property
    def takes_any_size(self) -> bool:
        return bool(self.card.head) or not timm_models.default_cfg(self.card.architecture).fixed_input_size

    def wrapped(self, model: nn.Module) -> nn.Module:
        """Return the module to trace: the model, plus any steps that belong in the graph."""
        return model

    def trace(self, model: nn.Module, example: Tensor, tracer: str) -> onnx.ModelProto:
        """Trace the network, without postprocessing, to ONNX. This part, the core, is what int8 quantizes."""
        free_axes = (0, 2, 3) if self.takes_any_size else (0,)
        return tracing.logits_graph(self.wrapped(model), example, free_axes, tracer == "torchscript")

    def whole(self, core: onnx.ModelProto) -> onnx.ModelProto:
        """Return the complete ONNX graph: the traced network `core`, plus any postprocessing such as NMS."""
        return core

    def core_input(self, images: Tensor) -> Any:
        """Convert a batch of one image to the input of the traced network."""
        return images.contiguous().numpy()

    def error(self, core: onnx.ModelProto, model: nn.Module, images: Tensor) -> float:
        found = agreement.run(Graph(self, core).serialized(), images)["logits"]
        return agreement.logits_error(found, self.wrapped(model)(images))


@dataclass(frozen=True)
class Graph:
    """A network traced to ONNX, with the exporter that adds its postprocessing."""

    exporter: Exporter
    core: onnx.ModelProto

    def serialized(self) -> bytes:
        whole = self.exporter.whole(self.core)
        whole.producer_name, whole.producer_version = "normvit", __version__
        onnx.helper.set_model_props(whole, _metadata(self.exporter.card))
        return checksum.sealed(whole.SerializeToString())

    def feed(self, images: Tensor) -> dict[str, Any]:
        return {self.core.graph.input[0].name: self.exporter.core_input(images)}


def checked_graph(model: nn.Module, exporter: Exporter) -> tuple[Graph, float]:
    """Trace a model, and return the graph and its largest difference from PyTorch."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MOST_BYTES:
        raise NormvitError("This model is over the 2 GB that one ONNX file can hold. Ship its best/ folder.")
    for tracer in exporter.tracers[:-1]:
        with contextlib.suppress(NormvitError):
            return _traced(model, exporter, tracer)
    return _traced(model, exporter, exporter.tracers[-1])


def _traced(model: nn.Module, exporter: Exporter, tracer: str) -> tuple[Graph, float]:
    """Trace a model with `tracer`, and return the graph and its largest difference from PyTorch on test images.

    It is checked at the run's own size, and at another batch and size.
    """
    size, errors = exporter.card.preprocessing.size, []
    # The exporters take an axis of length 1 for a constant, so even the last feature map must be larger than that.
    example = agreement.trial_images(2, *((160, 224) if exporter.takes_any_size else (size, size)))
    core = exporter.trace(folded(model), example, tracer)
    other = (min(size, 224) + 32, min(size, 224) + 96) if exporter.takes_any_size else (size, size)
    for images in (agreement.trial_images(1, size, size), agreement.trial_images(3, *other)):
        with torch.inference_mode():
            errors.append(agreement.check_tolerance(exporter.error(core, model, images), images))
    return Graph(exporter, core), max(errors)


def _metadata(card: Card) -> dict[str, str]:
    """Return the ONNX metadata. We read back only `normvit`; the other keys repeat parts of it for other programs."""
    ours = card.model_dump(mode="json")
    if card.head:  # Older detectors and segmenters stored a classifier's values here, and never used them.
        ours["preprocessing"] |= {"resize": "fit", "crop_pct": 1.0}
    values = {key: ours[key] for key in ("classes", *["ids"] * bool(card.ids))}
    values["preprocessing"] = ours["preprocessing"] | {"scale": card.decoding.scale}
    # The task's own details, such as each label's threshold.
    values |= ours["details"]
    values["normvit"] = {"format_version": FORMAT_VERSION, "card": ours}
    return {"checksum": checksum.BLANK, "task": card.task} | {key: json.dumps(value) for key, value in values.items()}
