"""Distils a teacher's feature maps into a classifier, and its logits if it has the student's classes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.tasks.classification.loss import logits_of
from normvit.tasks.task import Objective
from normvit.weights.teachers import Teacher
from normvit_runtime.card import Card
from normvit_runtime.console import say

TEMPERATURE = 2.0
# The last two feature maps are distilled. The last alone says little more than the logits do.
_MAPS = 2


def _logits_and_maps(model: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return a model's logits and its last feature maps. Where timm gives none, pooled features stand in."""
    if hasattr(model, "forward_intermediates"):
        final, maps = model.forward_intermediates(images, _MAPS)
        if all(torch.is_tensor(x) and x.dim() == 4 for x in maps):
            return logits_of(model.forward_head(final)), maps
    final = model.forward_features(images)
    return logits_of(model.forward_head(final)), [model.forward_head(final, pre_logits=True)[..., None, None]]


class Distillation(Objective):
    """Cross-entropy with the labels, plus `weight` times the distance from a teacher's outputs."""

    _features = staticmethod(_logits_and_maps)

    def __init__(self, model: nn.Module, card: Card, teacher: Teacher, weight: float) -> None:
        super().__init__(model)
        self.preprocessing, self.teacher, self.weight = card.preprocessing, teacher, weight
        # Which of the teacher's logits stands for each of the student's classes, if it knows them all.
        knows_all = set(card.classes) <= set(teacher.classes)
        self.columns = [teacher.classes.index(label) for label in card.classes] if knows_all else None
        taught = "features and logits" if knows_all else "features only, as its classes differ"
        say(f"teacher  {teacher.name} at {teacher.preprocessing.size} px: {taught}")
        blank = torch.zeros(2, 3, card.preprocessing.size, card.preprocessing.size)
        with torch.no_grad():
            self._add_projections(self._features(model.eval(), blank)[1], self._teacher_outputs(blank)[1])

    def _add_projections(self, ours: list[Tensor], theirs: list[Tensor]) -> None:
        """Create the linear layers that map the student's features to the teacher's widths."""
        pairs = zip(ours[::-1], theirs[::-1], strict=False)
        self.projections = nn.ModuleList(nn.Linear(x.shape[1], y.shape[1]) for x, y in pairs)

    @torch.no_grad()
    def _teacher_outputs(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        with self.teacher.without_fp16(images.device):
            return self._features(self.teacher.on(images.device), self.teacher.inputs(images, self.preprocessing))

    @staticmethod
    def on_one_grid(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
        """Pool two feature maps to one size, as (N, H, W, C), and standardize each position's channels."""
        size = min(ours.shape[2], theirs.shape[2]), min(ours.shape[3], theirs.shape[3])
        ours, theirs = (F.adaptive_avg_pool2d(x.float(), size).permute(0, 2, 3, 1) for x in (ours, theirs))
        return F.layer_norm(ours, ours.shape[-1:]), F.layer_norm(theirs, theirs.shape[-1:])

    def _feature_loss(self, ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
        loss = ours[0].new_zeros(())
        for project, *pair in zip(self.projections, ours[::-1], theirs[::-1], strict=False):
            found, wanted = self.on_one_grid(*pair)
            loss = loss + 4 * F.mse_loss(project(found).float(), wanted) / len(self.projections)
        return loss

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        logits, maps = self._features(self.model, images)
        teacher_logits, teacher_maps = self._teacher_outputs(images)
        teacher_loss = self._feature_loss(maps, teacher_maps)
        if self.columns is not None:
            soft = (teacher_logits[:, self.columns] / TEMPERATURE).softmax(1)
            divergence = F.kl_div((logits / TEMPERATURE).log_softmax(1), soft, reduction="batchmean")
            teacher_loss = teacher_loss + TEMPERATURE**2 * divergence
        return F.cross_entropy(logits, targets) + self.weight * teacher_loss
