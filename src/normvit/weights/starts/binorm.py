"""Gives a trained ViT BiNorm attention that is fitted to its softmax attention, and the original as its teacher."""

import copy
import functools
import math
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from normvit.adapt.attention import is_softmax_attention
from normvit.adapt.vit import fit_binorm, is_standard_vit
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.weights import conversions
from normvit.weights.hashing import digest
from normvit.weights.starts.file import FromFile
from normvit.weights.starts.hub import FromHub
from normvit.weights.starts.run import FromRun
from normvit.weights.starts.start import SAMPLE_BATCH, SampleBatches, Start
from normvit.weights.starts.vit import converted_defaults, freeze_mlps
from normvit_runtime.card import Card
from normvit_runtime.console import say


class WithBiNorm(Start):
    """Starting weights for --attention binorm: a trained model's, with BiNorm fitted to its softmax attention."""

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.attention is not None and settings.starts_trained

    @classmethod
    def defaults(cls, settings: Settings) -> dict[str, Any]:
        return {} if settings.head else converted_defaults(settings) | _original_as_teacher(settings)

    @functools.cached_property
    def _original(self) -> Start:
        """The source of the trained weights, which still have softmax attention."""
        start = next(start for start in (FromRun, FromFile, FromHub) if start.is_asked_for(self.settings))
        return start(self.settings, self.earlier)

    def trained_classes(self, card: Card) -> list[str]:
        return self._original.trained_classes(card)

    def trained_head(self) -> SavedModel | None:
        return self._original.trained_head()

    def model_arguments(self) -> dict[str, Any]:
        return self._original.model_arguments()

    def initial_body(self, card: Card) -> nn.Module:
        return self._original.initial_body(card)

    def freeze(self, body: Any) -> None:
        if isinstance(body, VisionTransformer):
            freeze_mlps(body.blocks)

    def fitted_weights(
        self, body: nn.Module, card: Card, sample: SampleBatches, device: torch.device
    ) -> dict[str, Tensor]:
        if not any(map(is_softmax_attention, body.modules())):
            return {}
        if not is_standard_vit(body):
            say(f"convert  {card.architecture} is not a plain ViT, so its BiNorm keeps the projections as they are")
            return {}
        vit: Any = copy.deepcopy(body).eval().to(device)
        # The classifier is new in every run, and takes no part in the fit.
        vit.reset_classifier(0)
        count = conversions.images_needed(math.prod(vit.patch_embed.dynamic_feat_size(next(sample(1)).shape[2:])))
        images = conversions.distinct(sample(math.ceil(count / SAMPLE_BATCH)), count)
        made_from = (digest(vit.state_dict().values()), card.architecture, sorted(card.arguments.items()))
        return conversions.converted(vit, lambda x: fit_binorm(vit, x.to(device)), images, count, made_from)


def _original_as_teacher(settings: Settings) -> dict[str, Any]:
    """Return the settings that make the unconverted model the teacher, where that is possible."""
    if settings.teacher or not settings.teacher_weight or settings.weights:
        return {}
    if settings.init is None:
        return {"teacher": settings.model, "teacher_size": settings.img_size}
    earlier = RunFolder(settings.init).open_model().card
    return {} if earlier.head or earlier.binorm else {"teacher": settings.init}
