"""The loss of a classifier that learns soft targets and a teacher's cached features."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.batch_statistics import evaluating
from normvit.adapt.least_squares import regress
from normvit.tasks.classification.token_distillation import RIDGES, WEIGHT, logits_and_features
from normvit.tasks.pretraining.targets import Layout
from normvit.tasks.task import Objective
from normvit.tasks.teaching.augmentation import TaughtBatch


class _Projection(nn.Module):
    """Predicts the teacher's features from the student's. Each channel's error is relative to its variance."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        # One over each channel's deviation. At zero, as it is until `fit`, there is no error.
        self.scale = nn.Buffer(torch.zeros(outputs))
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def fit(self, ours: Tensor, theirs: Tensor, ridge: float) -> None:
        """Start from the least-squares fit, since a random layer would send noise into a trained student."""
        if len(ours) > 1 and (deviation := theirs.std(0)).any():
            self.scale.copy_(1 / deviation.clamp_min(0.05 * deviation.mean()))
            weight, bias = regress([(ours, theirs * self.scale)], ridge)
            self.linear.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, ours: Tensor, theirs: Tensor, mask: Tensor) -> Tensor:
        return ((self.linear(ours).float() - theirs * self.scale).square().mean(-1) * mask).mean()


class TaughtLoss(Objective):
    """The task's loss on soft targets, plus the unexplained share of the variance of the teacher's features."""

    training_sample_size = 512

    def __init__(self, model: nn.Module, of_logits: nn.Module, size: int, layout: Layout, weight: float) -> None:
        """`of_logits` gives the task's loss of a pair of logits and targets. `size` is the student's image size."""
        super().__init__(model)
        self.of_logits, self.layout, self.weight = of_logits, layout, weight
        with torch.no_grad():
            features = logits_and_features(model.eval(), torch.zeros(2, 3, size, size))[1]
        widths = zip(features, (layout.pooled_width, layout.token_width), strict=False)
        self.projections = nn.ModuleList(_Projection(ours.shape[1], theirs) for ours, theirs in widths)

    @torch.no_grad()
    def start_from_training(self, batches: Iterable[TaughtBatch]) -> None:
        with evaluating(self.model):
            pairs = [self._pairs(logits_and_features(self.model, batch.images)[1], batch) for batch in batches]
        for projection, ridge, *parts in zip(self.projections, RIDGES, *pairs, strict=False):
            ours, theirs, mask = map(torch.cat, zip(*parts, strict=True))
            projection.fit(ours[mask], theirs[mask], ridge)

    def _pairs(self, features: list[Tensor], batch: TaughtBatch) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the student's features, the teacher's, and a mask of those to compare: pooled, then by position."""
        pooled, tokens = self.layout.split(batch.features)
        pairs = [(features[0].flatten(1), pooled, batch.has_features)]
        for found in features[1:]:
            side = min(found.shape[2], self.layout.grid)
            wanted = F.grid_sample(tokens, batch.positions, padding_mode="border", align_corners=False)
            maps = found.float(), wanted, batch.seen[:, None].float()
            ours, theirs, seen = (F.adaptive_avg_pool2d(x, side).permute(0, 2, 3, 1) for x in maps)
            pairs.append((ours, theirs, seen[..., 0] > 0.99))
        return [(F.layer_norm(ours.float(), ours.shape[-1:]), theirs, mask) for ours, theirs, mask in pairs]

    def forward(self, batch: TaughtBatch) -> Tensor:
        logits, features = logits_and_features(self.model, batch.images)
        errors = [project(*pair) for project, pair in zip(self.projections, self._pairs(features, batch), strict=True)]
        return self.of_logits((logits, batch.targets)) + WEIGHT * self.weight * sum(errors)
