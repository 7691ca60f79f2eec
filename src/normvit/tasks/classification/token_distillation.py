"""Distils a ViT's final tokens and class token into a classifier."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.batch_statistics import evaluating
from normvit.adapt.least_squares import regress
from normvit.tasks.classification.distillation import Distillation
from normvit.tasks.classification.loss import logits_of

# The weight, beside the labels' cross-entropy, of the share of the teacher's variance that is unexplained.
WEIGHT = 4.0
# Ridge penalties for the pooled features, which may have fewer samples than channels, and for the tokens.
RIDGES = (0.3, 0.01)


def logits_and_features(model: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return a model's logits, and a list of its pooled features as (N, C, 1, 1) and any last feature map."""
    final, maps = None, []
    if hasattr(model, "forward_intermediates"):
        final, maps = model.forward_intermediates(images, 1, norm=True)
    if final is None or not all(torch.is_tensor(x) and x.dim() == 4 for x in maps):
        final, maps = model.forward_features(images), []
    pooled = model.forward_head(final, pre_logits=True)
    return logits_of(model.forward_head(final)), [pooled[..., None, None], *maps]


class TokenDistillation(Distillation):
    """Distillation from a ViT, with each error relative to the variance of the teacher's features."""

    sample_size = 512
    _features = staticmethod(logits_and_features)
    variances: Tensor

    def _add_projections(self, ours: list[Tensor], theirs: list[Tensor]) -> None:
        self.projections = nn.ModuleList(nn.Linear(x.shape[1], y.shape[1]) for x, y in zip(ours, theirs, strict=False))
        self.register_buffer("variances", torch.ones(len(self.projections)))

    @torch.no_grad()
    def start_from(self, batches: Iterable[Tensor]) -> None:
        """Fit the projections by least squares, since random ones would send noise into a trained student."""
        with evaluating(self.model):
            pairs = [_aligned(self._features(self.model, x)[1], self._teacher_outputs(x)[1]) for x in batches]
        for index, by_batch in enumerate(zip(*pairs, strict=True)):
            with torch.autocast(self.variances.device.type, enabled=False):
                weight, bias = regress(by_batch, RIDGES[index])
            self.projections[index].load_state_dict({"weight": weight, "bias": bias})
            targets = torch.cat([wanted.flatten(0, 2) for _, wanted in by_batch])
            # Images that all look alike must not make the loss explode.
            self.variances[index] = targets.var(0, correction=0).mean().clamp_min(0.1)

    def _feature_loss(self, ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
        pairs = zip(self.projections, _aligned(ours, theirs), strict=True)
        errors = torch.stack([F.mse_loss(project(found).float(), wanted) for project, (found, wanted) in pairs])
        return WEIGHT * (errors / self.variances).sum()


def _aligned(ours: list[Tensor], theirs: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [Distillation.on_one_grid(*pair) for pair in zip(ours, theirs, strict=False)]
