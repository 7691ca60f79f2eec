"""Learning from a teacher: its features always, and its logits where it knows the student's classes."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.data.batches.transforms import Preprocessing
from normvit.tasks.classification import logits_of
from normvit.tasks.protocol import Objective

TEMPERATURE = 2.0
# Hints come from the last two scales. The last alone says little more than the logits do.
_HINTS = 2


@dataclass
class Teacher:
    """Not a module, so that it is in no checkpoint, optimizer or moving average."""

    model: nn.Module
    preprocessing: Preprocessing
    # Which of its logits stands for each of the student's classes, if it knows them all.
    columns: list[int] | None

    def __deepcopy__(self, _: object) -> "Teacher":
        return self

    def __call__(self, images: Tensor, theirs: Preprocessing) -> tuple[Tensor, list[Tensor]]:
        """On a batch made for the student, at the teacher's own size and normalization."""
        ours = self.preprocessing
        mean, std, own_mean, own_std = images.new_tensor([theirs.mean, theirs.std, ours.mean, ours.std])[
            ..., None, None
        ]
        with torch.no_grad():
            images = (images * std + mean - own_mean) / own_std
            if ours.size != theirs.size:
                images = F.interpolate(images, ours.size, mode="bicubic", antialias=ours.size < theirs.size)
            if next(self.model.parameters()).device != images.device:
                self.model.to(images.device)
            return _logits_and_maps(self.model, images.contiguous(memory_format=torch.channels_last))


def _logits_and_maps(model: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    if hasattr(model, "forward_intermediates"):
        final, maps = model.forward_intermediates(images, _HINTS)
        if all(torch.is_tensor(x) and x.dim() == 4 for x in maps):
            return logits_of(model.forward_head(final)), maps
    final = model.forward_features(images)
    return logits_of(model.forward_head(final)), [model.forward_head(final, pre_logits=True)[..., None, None]]


class Distillation(Objective):
    def __init__(self, model: nn.Module, preprocessing: Preprocessing, teacher: Teacher, weight: float) -> None:
        super().__init__(model)
        self.preprocessing, self.teacher, self.weight = preprocessing, teacher, weight
        blank = torch.zeros(2, 3, preprocessing.size, preprocessing.size)
        with torch.no_grad():
            pairs = zip(
                _logits_and_maps(model.eval(), blank)[1][::-1], teacher(blank, preprocessing)[1][::-1], strict=False
            )
        self.projections = nn.ModuleList(nn.Linear(ours.shape[1], theirs.shape[1]) for ours, theirs in pairs)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        logits, maps = _logits_and_maps(self.model, images)
        taught, hints = self.teacher(images, self.preprocessing)
        lesson = logits.new_zeros(())
        for project, ours, theirs in zip(self.projections, maps[::-1], hints[::-1], strict=False):
            size = min(ours.shape[2], theirs.shape[2]), min(ours.shape[3], theirs.shape[3])
            ours, theirs = (F.adaptive_avg_pool2d(x.float(), size).permute(0, 2, 3, 1) for x in (ours, theirs))
            # Standardized position by position, so that the loss has one scale for every teacher.
            found = project(F.layer_norm(ours, ours.shape[-1:])).float()
            lesson = lesson + 4 * F.mse_loss(found, F.layer_norm(theirs, theirs.shape[-1:])) / len(self.projections)
        if self.teacher.columns is not None:
            soft = (taught[:, self.teacher.columns] / TEMPERATURE).softmax(1)
            divergence = F.kl_div((logits / TEMPERATURE).log_softmax(1), soft, reduction="batchmean")
            lesson = lesson + TEMPERATURE**2 * divergence
        return F.cross_entropy(logits, targets) + self.weight * lesson
