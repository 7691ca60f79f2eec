"""Local, synchronised or frozen batch statistics, for MVN and for plain BatchNorm alike."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from normvit.layers import MultiViewNorm
from normvit.ops.mvn import mvn
from normvit.ops.ranks import name_of


def synchronise(model: nn.Module) -> None:
    """Make a model's norms pool batch statistics over all ranks.

    Unlike torch's SyncBatchNorm, this also runs on CPUs and keeps the state dict's keys.
    """
    for parent in list(model.modules()):
        if isinstance(parent, MultiViewNorm):
            parent.bn.process_group = None
            continue
        for name, child in parent.named_children():
            if isinstance(child, _BatchNorm):
                setattr(parent, name, _SharedBatchNorm(child))


def freeze(model: nn.Module) -> None:
    """Make every BatchNorm use its running statistics until the next `train()`."""
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.eval()


class _SharedBatchNorm(_BatchNorm):
    """A BatchNorm with statistics over all ranks, which shares the tensors of the one that it replaces."""

    def __init__(self, bn: Any) -> None:
        super().__init__(bn.num_features, bn.eps, bn.momentum, bn.affine, bn.track_running_stats)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(bn, name))
        # timm's BatchNormAct2d carries these two.
        self.drop, self.act = getattr(bn, "drop", nn.Identity()), getattr(bn, "act", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        one = torch.ones(self.num_features, device=x.device)
        rows = [one, 0 * one, 0 * one, *([self.weight, self.bias] if self.affine else [one, 0 * one])]
        running = (self.running_mean, self.running_var, self.num_batches_tracked, self.momentum)
        y = mvn(x.movedim(1, -1), torch.stack(rows), [self.eps] * 3, 0, *running, self.training, name_of(None))
        return self.act(self.drop(y.movedim(-1, 1)))
