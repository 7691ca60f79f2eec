"""The student of pretraining, and its loss against the teacher's features."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.tasks.pretraining.augmentation import Crops
from normvit.tasks.pretraining.targets import Layout, Targets
from normvit.tasks.task import Objective
from normvit.weights.teachers import Teacher
from normvit_runtime.errors import NormvitError

# A pyramid's last scale has few positions, so the one before it is taught too.
_SCALES = 2


class Features(NamedTuple):
    """A batch's pooled features and feature maps."""

    # (N, C), and (N, H, W, C) for each scale, the finest first.
    pooled: Tensor
    maps: list[Tensor]


class _LastScales(nn.Module):
    """Returns a timm model's pooled features and its feature maps at the last two strides."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        if not hasattr(body, "forward_intermediates"):
            raise NormvitError(f"timm gives no feature maps of {type(body).__name__}. Choose another --model.")
        info = list(body.feature_info)
        self.body = body
        self.indices = list({entry["reduction"]: index for index, entry in enumerate(info)}.values())[-_SCALES:]
        self.channels = [info[index]["num_chs"] for index in self.indices]

    def forward(self, images: Tensor) -> Features:
        final, maps = self.body.forward_intermediates(images, self.indices)
        return Features(self.body.forward_head(final, pre_logits=True), [x.permute(0, 2, 3, 1) for x in maps])


class Student(nn.Module):
    """A timm model with linear layers that project its features to the teacher's widths."""

    def __init__(self, body: Any, layout: Layout) -> None:
        super().__init__()
        self.levels = _LastScales(body)
        self.pooled_projection = nn.Linear(body.head_hidden_size, layout.pooled_width)
        self.token_projections = nn.ModuleList(nn.Linear(width, layout.token_width) for width in self.levels.channels)

    def forward(self, images: Tensor) -> Features:
        pooled, maps = self.levels(images)
        pairs = zip(self.token_projections, maps, strict=True)
        return Features(
            self.pooled_projection(pooled), [project(F.layer_norm(x, x.shape[-1:])) for project, x in pairs]
        )


def similarities(found: Features, targets: Tensor, layout: Layout, placements: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's cosine similarity to the teacher: of the pooled features, and averaged over tokens."""
    pooled, tokens = layout.split(targets)
    with torch.autocast(targets.device.type, enabled=False):
        grid = F.affine_grid(placements, [len(tokens), 1, *found.maps[0].shape[1:3]], align_corners=False)
        tokens = F.grid_sample(tokens, grid, padding_mode="border", align_corners=False)
        by_scale = [
            _cosine(x, F.adaptive_avg_pool2d(tokens, (x.shape[1], x.shape[2])).permute(0, 2, 3, 1)).mean((1, 2))
            for x in found.maps
        ]
        return _cosine(found.pooled, pooled), torch.stack(by_scale).mean(0)


def _cosine(found: Tensor, wanted: Tensor) -> Tensor:
    found = found.float()
    return (found * F.normalize(wanted, dim=-1)).sum(-1) / found.norm(dim=-1).clamp_min(1e-6)


class CosineLoss(Objective):
    """A student under the loss of one minus its mean cosine similarity to the teacher."""

    def __init__(self, model: nn.Module, layout: Layout, teacher: Teacher | None = None) -> None:
        super().__init__(model)
        self.layout, self.teacher = layout, teacher
        # Set before training. Until then the loss uses dummy targets, which is enough to measure memory.
        self.targets: Targets | None = None

    def forward(self, batch: Crops) -> Tensor:
        if self.targets is None:
            wanted = batch.images.new_ones(len(batch.images), self.layout.length)
        else:
            is_cached = batch.targets.is_floating_point()
            wanted = self.targets.standardized(batch.targets if is_cached else self.targets.of_pixels(batch.targets))
        pooled, tokens = similarities(self.model(batch.images), wanted, self.layout, batch.placements)
        return 1 - (pooled + tokens).mean() / 2
