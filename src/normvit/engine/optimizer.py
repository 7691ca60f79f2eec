"""The optimizer, and its learning rate as a function of the step."""

import math
from typing import Any

import torch
from timm.models import group_parameters

from normvit.engine import muon
from normvit.recipes.settings import Settings
from normvit.tasks.task import Objective
from normvit.weights import bodies


def create_optimizer(objective: Objective, settings: Settings) -> torch.optim.Optimizer:
    """Create the optimizer. Vectors, scalars and what the model lists in `no_weight_decay` get no decay."""
    exempt, scales = objective.no_weight_decay(), _layer_scales(objective, settings.layer_decay)
    groups: dict[tuple[float, float, bool], list[torch.nn.Parameter]] = {}
    for name, parameter in objective.named_parameters():
        if parameter.requires_grad:
            decay = 0.0 if parameter.dim() <= 1 or name in exempt else settings.weight_decay
            orthogonal = settings.optimizer == "muon" and name not in exempt and muon.can_orthogonalize(parameter)
            groups.setdefault((decay, scales.get(name, 1.0), orthogonal), []).append(parameter)
    options: Any = [
        {"params": parameters, "weight_decay": decay, "lr_scale": scale, "orthogonal": orthogonal}
        for (decay, scale, orthogonal), parameters in groups.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(options, settings.lr, momentum=0.9)
    return (muon.Muon if settings.optimizer == "muon" else torch.optim.AdamW)(options, settings.lr, fused=True)


def _layer_scales(objective: Objective, decay: float | None) -> dict[str, float]:
    """Return each backbone parameter's learning-rate factor under layer-wise decay."""
    prefix, body = bodies.find(objective.model)
    if decay is None or not hasattr(body, "group_matcher"):
        return {}
    layers = group_parameters(body, body.group_matcher(coarse=False), reverse=True)
    return {f"model.{prefix}{name}": decay ** (max(layers.values()) - layer) for name, layer in layers.items()}


def learning_rate(settings: Settings, step: int, steps_per_epoch: int) -> float:
    """Return a step's learning rate: a linear warm-up, then a cosine decay or drops by a factor of ten."""
    total = settings.steps or settings.epochs * steps_per_epoch
    warmup = round(settings.warmup_epochs * steps_per_epoch) if settings.warmup_steps is None else settings.warmup_steps
    warmup = min(warmup, total - 1)
    start, end = min(settings.warmup_lr, settings.lr), min(settings.min_lr, settings.lr)
    if step < warmup:
        return start + (settings.lr - start) * step / warmup
    if settings.lr_drops:
        return settings.lr / 10 ** sum(step >= round(share * total) for share in settings.lr_drops)
    return end + (settings.lr - end) * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
