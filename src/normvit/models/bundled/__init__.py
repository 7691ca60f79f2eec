"""The weights that ship inside the package. README.md beside them is their model card."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

# A released tag keeps its file. Better weights get a new tag, which goes first and so becomes the default.
TAGS = {"vibid_nano": ("dinov2_v1",), "mvformer_nano": ("dinov2_v1",)}
# The image size, in pixels, at which the weights work best.
SIZE = 128

_FOLDER = Path(__file__).parent
# The model folder of the bundled detector. Commands know it by the folder's name.
DETECTOR = _FOLDER / "coco"
DETECTOR_BACKBONE = "mvformer_nano"


def has_weights(name: str) -> bool:
    """Return whether this model name, with or without a tag, has bundled weights."""
    architecture, _, tag = name.partition(".")
    return architecture in TAGS and tag in ("", *TAGS[architecture])


def cfgs(architecture: str, untrained: dict[str, Any], stride: int) -> dict[str, Any]:
    """Return timm's pretrained configs of one model's bundled weights, by tagged name. They have no classifier."""
    own = {"num_classes": 0, "input_size": (3, SIZE, SIZE), "pool_size": (SIZE // stride,) * 2, "crop_pct": 1.0}
    names = (f"{architecture}.{tag}" for tag in TAGS[architecture])
    return {name: untrained | own | {"file": str(_FOLDER / f"{name}.safetensors")} for name in names}


def is_bundled_file(path: str | None) -> bool:
    return path is not None and Path(path).parent == _FOLDER


def checkpoint_filter_fn(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Adapt bundled weights to a model, so that they load strictly.

    They become float32, get the model's own random classifier, and lose the class pool if the model has none.
    """
    own = model.state_dict()
    kept = {name: x for name, x in state.items() if name in own or not name.startswith("head.class_pool.")}
    classifier = {name: x for name, x in own.items() if name.startswith("head.fc.")}
    return {name: x.float() if x.is_floating_point() else x for name, x in kept.items()} | classifier
