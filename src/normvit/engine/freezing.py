"""Freezes a backbone's first stages."""

from typing import Any

from timm.models import group_parameters

from normvit.engine import batch_stats
from normvit_runtime.errors import NormvitError


def freeze_stages(body: Any, count: int) -> None:
    """Freeze the weights and batch statistics of the stem and the first `count` stages (a ViT's blocks)."""
    if not hasattr(body, "group_matcher"):
        raise NormvitError(f"timm names no stages of {type(body).__name__}. Leave out --freeze-stages.")
    groups = group_parameters(body, body.group_matcher(coarse=True))
    if count >= len(groups) or (count == len(groups) - 1 and body.num_classes):
        raise NormvitError(f"--freeze-stages {count} would leave nothing to train. Give a lower number.")
    for index in sorted(groups)[: count + 1]:
        for name in groups[index]:
            body.get_parameter(name).requires_grad_(False)
    for module in body.modules():
        own = list(module.parameters(recurse=False))
        if own and module is not body and not any(parameter.requires_grad for parameter in module.parameters()):
            batch_stats.freeze(module)
