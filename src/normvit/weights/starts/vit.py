"""Starts a ViBid from a ViT of its depth and width."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.stem_fit import STRIDE
from normvit.adapt.vit import fit_vibid
from normvit.errors import NoPretrainedWeights
from normvit.models import dinov2, timm_models
from normvit.recipes.settings import Settings
from normvit.weights import conversions
from normvit.weights.starts.start import SAMPLE_BATCH, SampleBatches, Start
from normvit.weights.teachers import Teacher, open_teacher
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError

SOURCES = {"vibid_s": "facebook/dinov2-small"}


def converted_defaults(settings: Settings) -> dict[str, Any]:
    """Return the optimizer settings for a classifier that was converted from a ViT, and is now distilled from it."""
    rate = 5e-4 * min(settings.batch_size / 32, 8) ** 0.5
    return {} if settings.optimizer == "sgd" else {"optimizer": "muon", "lr": rate, "layer_decay": None}


def freeze_mlps(blocks: Any) -> None:
    """Freeze the blocks' MLP matrices, which a rate that suits the new layers would ruin. Biases still learn."""
    for block in blocks:
        for parameter in block.mlp.parameters():
            if parameter.dim() > 1:
                parameter.requires_grad_(False)


class FromViT(Start):
    """Starting weights for a pretrained ViBid, which are fitted to DINOv2 block by block."""

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        weights = settings.weights
        return settings.model in SOURCES and bool(
            dinov2.saved_architecture(weights) if weights else settings.pretrained
        )

    @classmethod
    def defaults(cls, settings: Settings) -> dict[str, Any]:
        if settings.head:
            return {}
        teacher = {"teacher": _source_of(settings)} if settings.teacher_weight else {}
        # The stem is exact with its stored statistics. Those of a batch would only add noise.
        return teacher | converted_defaults(settings) | {"batch_stats": "frozen"}

    @property
    def description(self) -> str:
        return f"from {_source_of(self.settings)}"

    def model_arguments(self) -> dict[str, Any]:
        # Class attention would have no weights to start from.
        return {"global_pool": "avg"}

    def freeze(self, body: Any) -> None:
        # The stem's channels come in exact pairs, which training would pull apart.
        body.stem.convs.requires_grad_(False)
        freeze_mlps(body.stages)

    def fitted_weights(
        self, body: nn.Module, card: Card, sample: SampleBatches, device: torch.device
    ) -> dict[str, Tensor]:
        grid = math.ceil(next(sample(1)).shape[-1] / STRIDE)
        source, count = self._source(grid), conversions.images_needed(grid**2)
        arguments: dict[str, Any] = card.arguments | {"img_size": STRIDE * grid, "global_pool": "avg", "num_classes": 0}
        vibid = timm_models.create(card.architecture, **arguments).eval().to(device)
        _check_fit(vibid, source)
        preprocessing = card.preprocessing.model_copy(update={"size": STRIDE * grid})

        def fit(images: Tensor) -> Iterator[float]:
            images = F.interpolate(images.to(device), preprocessing.size, mode="bicubic")
            return fit_vibid(vibid, source.on(device), images, source.inputs(images, preprocessing))

        images = conversions.distinct(sample(math.ceil(count / SAMPLE_BATCH)), count)
        made_from = (source.digest, card.architecture, sorted(arguments.items()))
        return conversions.converted(vibid, fit, images, count, made_from)

    def _source(self, grid: int) -> Teacher:
        """Load the ViT to convert, at the image size that gives it `grid` tokens a side."""
        name = _source_of(self.settings)
        try:
            return open_teacher(name, timm_models.patch_size(name) * grid)
        except NoPretrainedWeights as error:
            raise NoPretrainedWeights(f"{self.settings.model} is built from {name}. {error}") from error


def _source_of(settings: Settings) -> str:
    """Return the name of the ViT to convert: the one in --weights, or else the model's usual one."""
    return f"local-dir:{settings.weights}" if settings.weights else SOURCES[settings.model]


def _check_fit(vibid: Any, source: Teacher) -> None:
    """Raise unless the ViBid has the depth, width and heads to be converted from the ViT."""
    vit, ours = source.model, vibid.stages[0].attn.body
    theirs = vit.blocks[0].attn
    same = (len(vibid.stages), vibid.num_features) == (len(vit.blocks), vit.embed_dim)
    heads_fit = ours.num_heads <= theirs.num_heads * (theirs.head_dim // ours.head_dim)
    if not (same and heads_fit and ours.kind == "binorm" and vibid.feature_info[0]["reduction"] == STRIDE):
        raise NormvitError(
            f"A ViBid from {source.name} needs depth {len(vit.blocks)}, dim {vit.embed_dim}, stem_stride {STRIDE}, "
            f"and BiNorm heads that fit within {theirs.num_heads} of width {theirs.head_dim}. Change --model-args, or "
            "leave out --pretrained."
        )
