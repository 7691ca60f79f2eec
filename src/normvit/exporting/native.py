"""Builds a model's .nvt file, and checks the file against the model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normvit.exporting import agreement, backbones, nvt_file
from normvit.exporting.network import Network
from normvit.inference.calibration import sample_inputs
from normvit.inference.native import Call
from normvit.inference.packing import Packer
from normvit.models import MVFormer, ViBid
from normvit_runtime.backends.native import NativeBackend
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError

# The largest int8 weight that every CPU multiplies by tokens of a whole 8 bits. So a file does not depend on the
# machine that made it, and the score that was measured there holds everywhere.
_LARGEST_WEIGHT = 64


class NativeExporter:
    """Exports a classifier. A task with another kind of model subclasses it."""

    def __init__(self, card: Card, model: nn.Module) -> None:
        self.card = card
        self.model: Any = model

    @property
    def takes_any_size(self) -> bool:
        return bool(self.card.head) or isinstance(self.model, MVFormer | ViBid)

    def describe(self, network: Network) -> Call:
        """Add the model's layers to the network and return its head, or raise `CannotFuse`."""
        return Call("logits", backbones.classifier(network, self.model, self.card.preprocessing.size))

    def network_input(self, images: Tensor) -> Tensor:
        """Return normalized images as the model takes them."""
        return images

    def error(self, backend: NativeBackend, pixels: np.ndarray, images: Tensor) -> float:
        """Return how far the file's outputs for RGB bytes are from the model's for the same images, normalized."""
        return agreement.logits_error(torch.from_numpy(backend(pixels)["logits"]), self.model(images))

    def float32(self) -> tuple[bytes, float]:
        """Return the file, and its largest difference from PyTorch at the run's own size and at another one."""
        content, own, errors = self._content(Packer()), self.card.preprocessing, []
        backend = NativeBackend(content, torch.get_num_threads())
        other = (min(own.size, 224) + 19, min(own.size, 224) + 83) if self.takes_any_size else (own.size, own.size)
        for shape in ((1, own.size, own.size), (3, *other)):
            pixels = agreement.as_pixels(agreement.trial_images(*shape), own)
            images = torch.from_numpy(own.normalize(pixels))
            with torch.inference_mode():
                errors.append(agreement.check_tolerance(self.error(backend, pixels, images), images))
        return content, max(errors)

    def int8(self, calibration: Iterable[Tensor] | None) -> bytes:
        """Return the file in int8, calibrated on the first 32 batches of normalized images, if there are any."""
        layers = [
            layer
            for layer in self.model.modules()
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and getattr(layer, "groups", 1) == 1
        ]
        samples = {} if calibration is None else sample_inputs(self.model, layers, map(self.network_input, calibration))
        content, own = self._content(Packer(True, samples, largest_weight=_LARGEST_WEIGHT)), self.card.preprocessing
        pixels = agreement.as_pixels(agreement.trial_images(1, own.size, own.size), own)
        outputs = NativeBackend(content, torch.get_num_threads())(pixels, min_score=0.0)
        # With NaN in its layers, a detector finds nothing at all.
        if not all(np.isfinite(values).all() for values in outputs.values()) or not np.any(outputs.get("scores", 1)):
            raise NormvitError("In int8 this model gives NaN or infinity, so nothing was written. Leave out --int8.")
        return content

    def _content(self, packer: Packer) -> bytes:
        network = Network(packer)
        with torch.no_grad():
            head = self.describe(network)
        return nvt_file.serialized(nvt_file.model_call(self.card, not self.takes_any_size, network.nodes, head))
