"""The trained model that --teacher names."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.models import hub, timm_models
from normvit.ops.dispatch import is_fp16_autocast
from normvit.runs.folder import RunFolder
from normvit.weights import bodies, hashing
from normvit_runtime.errors import NormvitError
from normvit_runtime.preprocessing import Preprocessing

_FEWEST_TOKENS_A_SIDE = 6


@dataclass
class Teacher:
    """A frozen model to distil from. It is no module, so that it stays out of checkpoints and optimizers."""

    name: str
    model: Any
    preprocessing: Preprocessing
    # The class of each logit, if known.
    classes: list[str]

    def __deepcopy__(self, _: object) -> "Teacher":
        return self

    def inputs(self, images: Tensor, student: Preprocessing) -> Tensor:
        """Convert a batch that was made for the student to the teacher's size and normalization."""
        own = self.preprocessing
        statistics = images.new_tensor([student.mean, student.std, own.mean, own.std])
        mean, std, own_mean, own_std = statistics[..., None, None]
        images = (images * std + mean - own_mean) / own_std
        if own.size != student.size:
            images = F.interpolate(images, own.size, mode="bicubic", antialias=own.size < student.size)
        return images.contiguous(memory_format=torch.channels_last)

    @property
    def digest(self) -> str:
        """A hash of the teacher's weights."""
        return hashing.digest(self.model.state_dict().values())

    @staticmethod
    def without_fp16(device: torch.device) -> AbstractContextManager[object]:
        """Return a context that turns fp16 autocast off, since a large teacher's activations overflow it."""
        return torch.autocast(device.type, enabled=False) if is_fp16_autocast(device) else nullcontext()

    def on(self, device: torch.device) -> Any:
        """Move the model to a device, and return it."""
        if next(self.model.parameters()).device != device:
            self.model.to(device)
        return self.model


def open_teacher(name: str, size: int | None) -> Teacher:
    """Load a teacher from a run or by a model's name, for images of `size` px, or of its own size if None."""
    model, preprocessing, classes = (_from_run if names_a_run(name) else _from_timm)(name, size)
    model = model.eval().requires_grad_(False).to(memory_format=torch.channels_last)
    return Teacher(name.removeprefix("timm/"), model, preprocessing, classes)


def open_for_fitting(name: str, size: int | None, classes: int) -> Teacher:
    """Load a teacher as `open_teacher` does, with a new classifier. Raise unless that is one linear layer."""
    teacher = open_teacher(name, size)
    teacher.model.reset_classifier(classes)
    layer = teacher.model.get_classifier()
    if not isinstance(layer, nn.Linear) or layer.bias is None or not hasattr(teacher.model, "forward_intermediates"):
        raise NormvitError(
            f"No head can be fitted on the teacher {name}, which lacks feature maps or does not end in one linear "
            "layer. Give a DINOv2, ViT, ViBid or ResNet as --teacher."
        )
    return teacher


def default_size(name: str, student_size: int) -> int | None:
    """Return a teacher's default image size, or None for its own.

    DINOv2's own is 518 px, so it gets one token for every 16 px of the student's image instead.
    """
    if names_a_run(name) or "dinov2" not in timm_models.architecture_of(name):
        return None
    return timm_models.patch_size(name) * max(_FEWEST_TOKENS_A_SIDE, math.ceil(student_size / 16))


def names_a_run(name: str) -> bool:
    """Return whether --teacher is the path of a run, and not a model's name."""
    return os.path.isdir(os.path.expanduser(name)) or (
        os.sep in name.removeprefix("timm/") and not hub.names_a_location(name)
    )


def _from_run(name: str, size: int | None) -> tuple[nn.Module, Preprocessing, list[str]]:
    saved = RunFolder(name).open_model()
    card, preprocessing = saved.card, saved.card.preprocessing
    if card.head:
        raise NormvitError(f"The teacher {name} is a {card.task} model. Give a classifier.")
    if size and timm_models.default_cfg(card.architecture).fixed_input_size:
        raise NormvitError(f"The teacher {name} runs only at {preprocessing.size} px. Leave out --teacher-size.")
    model = saved.load_into(bodies.retrofitted(bodies.timm_model(card), card))
    return model, preprocessing.model_copy(update={"size": size or preprocessing.size}), card.classes


def _from_timm(name: str, size: int | None) -> tuple[nn.Module, Preprocessing, list[str]]:
    name = name.removeprefix("timm/")
    cfg = timm_models.default_cfg(name)
    preprocessing = Preprocessing(size=size or cfg.input_size[-1], mean=cfg.mean, std=cfg.std)
    arguments = timm_models.size_arguments(name, preprocessing.size, keep_stem=True)
    return timm_models.create(name, pretrained=True, **arguments), preprocessing, []
