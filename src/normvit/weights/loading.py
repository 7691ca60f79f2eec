"""Loads trained weights into a model of another image size or other classes."""

from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from normvit.models import timm_models
from normvit.weights import bodies
from normvit.weights.class_rows import ClassLayer
from normvit.weights.files import WeightsFile
from normvit_runtime.card import Card
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError


def load_body(body: Any, trained: WeightsFile, card: Card, source: str, may_grow: bool = False) -> None:
    """Load trained weights into a timm model, and raise if any but the classifier's are missing or left over.

    With `may_grow`, up to half may be missing, for a model that is the trained one with layers added.
    """
    own, weights = body.state_dict(), bodies.split_weights(trained.weights)[0]
    taken = {name: weights[name] for name in own if name in weights} | class_rows(body, trained, card)
    table = taken.get("pos_embed")
    if table is not None and table.dim() == 3 and table.shape[1] != own["pos_embed"].shape[1]:
        prefix = 0 if getattr(body, "no_embed_class", False) else getattr(body, "num_prefix_tokens", 1)
        grid = list(body.patch_embed.grid_size)
        taken["pos_embed"] = resample_abs_pos_embed(table, grid, num_prefix_tokens=prefix)
    fault = f"The weights in {source} do not fit {card.architecture}"
    remedy = other_model_remedy(trained, card) or "Check --model and --model-args."
    try:
        missing = body.load_state_dict(taken, strict=False).missing_keys
    except RuntimeError as error:
        raise NormvitError(f"{fault}: {str(error).splitlines()[1].strip()[:200]} {remedy}") from error
    missing = [name for name in missing if not name.startswith(_classifiers(card))]
    # Older files hold tables that timm now computes.
    left_over = sorted(weights.keys() - own.keys() - dict(body.named_buffers()).keys())
    head = _head(card) if missing or left_over else ()
    needed = [name for name in missing if not name.startswith(head)]
    if needed and not (may_grow and 2 * len(needed) <= len(own)):
        raise NormvitError(f"{fault}, which needs {some_of(needed, 3)}. {remedy}")
    if unused := [name for name in left_over if not name.startswith(head)]:
        raise NormvitError(f"{fault}, which has no place for {some_of(unused, 3)}. {remedy}")
    # A backbone was never meant to have a classifier's layers.
    if afresh := needed if trained.card and trained.card.head else missing:
        warn(f"{source} has no weights for these, which start afresh: {some_of(afresh, 3)}")


def other_model_remedy(trained: WeightsFile, card: Card) -> str | None:
    """Return advice to change --model if the weights are from a run of another architecture, or else None."""
    own = trained.card.architecture if trained.card else card.architecture
    return (
        None if own.partition(".")[0] == card.architecture.partition(".")[0] else f"For that run, give --model {own}."
    )


def class_rows(body: Any, trained: WeightsFile, card: Card) -> dict[str, Tensor]:
    """Return a timm model's classifier weights, with rows copied from `trained` for classes whose names match."""
    weights, layers = bodies.split_weights(trained.weights)[0], _classifiers(card)
    return {
        name: ClassLayer(name).merged(fresh, card.classes, weights[name], trained.classes)
        for name, fresh in body.state_dict().items()
        if name.startswith(layers) and name in weights
    }


def _classifiers(card: Card) -> tuple[str, ...]:
    """Return the prefixes of the timm model's classifier layers."""
    names = timm_models.default_cfg(card.architecture).classifier or ()
    return tuple(f"{name}." for name in ([names] if isinstance(names, str) else names))


def _head(card: Card) -> tuple[str, ...]:
    """Return the prefixes of the layers after the last feature map, which a backbone lacks."""
    with torch.random.fork_rng([]):
        model: Any = bodies.timm_model(card.model_copy(update={"head": None, "classes": ["a", "b"]}))
        whole = model.state_dict().keys()
        if hasattr(model, "prune_intermediate_layers"):
            model.prune_intermediate_layers(1, prune_norm=True)
        else:
            model.reset_classifier(0)
    layers = {f"{name.rpartition('.')[0]}." for name in whole - model.state_dict().keys()}
    # A ViT has its last norm before or after the pooling, under one of these two names.
    return (*layers, *_classifiers(card), "norm.", "fc_norm.")
