"""An exported file, run by ONNX Runtime behind the interface of the PyTorch model that it came from."""

import json
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

from normvit_runtime.card import Card, parse_card
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import checksum
from normvit_runtime.version import FORMAT_VERSION

_FATAL_ONLY = 4


def metadata(card: Card) -> dict[str, str]:
    """`normvit` is what we read back. The other keys repeat parts of it for other programs."""
    ours = card.model_dump(mode="json")
    values = {key: ours[key] for key in ("classes", "preprocessing", *["ids"] * bool(card.ids))}
    # Such as the thresholds of each label.
    values |= ours["details"]
    values["normvit"] = {"format_version": FORMAT_VERSION, "card": ours}
    return {"checksum": checksum.BLANK, "task": card.task} | {key: json.dumps(value) for key, value in values.items()}


class OnnxModel(nn.Module):
    def __init__(self, source: bytes | Path) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), _FATAL_ONLY
        self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def __deepcopy__(self, _: object) -> "OnnxModel":
        return self

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        found = self.session.run(None, {"images": images.contiguous().numpy()})
        return {output.name: torch.from_numpy(x) for output, x in zip(self.session.get_outputs(), found, strict=True)}

    def forward(self, images: Tensor | list[Tensor]) -> Any:
        """Logits of a batch, or as torchvision's detectors do, a dict for each of a list of images."""
        if isinstance(images, Tensor):
            return self.outputs(images)["logits"]
        return [self._objects(self.outputs(image[None])) for image in images]

    def _objects(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        found = {name: x[0, outputs["scores"][0] > 0] for name, x in outputs.items()}
        return found | ({"masks": found["masks"][:, None]} if "masks" in found else {})


def open_exported(path: Path) -> tuple[Card, OnnxModel]:
    if not path.is_file():
        raise NormvitError(f"{path} does not exist. `normvit export RUN --out FILE.onnx` writes one.")
    try:
        intact, model = checksum.is_intact(path.read_bytes()), OnnxModel(path)
        document = json.loads(model.session.get_modelmeta().custom_metadata_map.get("normvit", "null"))
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime has a class for each status code.
        raise NormvitError(f"{path} is damaged, or is not an ONNX file. Export it again.") from error
    if not intact:
        raise NormvitError(
            f"{path} is damaged: its checksum does not match. Delete it and export it again. If you changed the graph "
            "on purpose, take `checksum` out of its metadata."
        )
    if document is None:
        raise NormvitError(f"{path} names no classes or preprocessing. Give a file that `normvit export` wrote.")
    return parse_card(document, path), model
