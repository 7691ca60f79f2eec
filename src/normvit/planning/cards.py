"""Describes the model of a new run."""

from typing import Any

import torch

from normvit.adapt import convformer, retrofit
from normvit.console import say
from normvit.data.batches.transforms import Preprocessing
from normvit.data.dataset import DataSet
from normvit.errors import NormvitError
from normvit.models import timm_models
from normvit.planning.splits import TrainingData
from normvit.recipes.settings import Settings
from normvit.tasks import Card, bodies
from normvit.workflows.start import is_warm_start, read_weights

_NARROW_HEAD, _FULL_HEAD = 64, 256
# Below this long side, objects are mostly smaller than the usual 32 px anchor.
_SMALL_IMAGES = 512


def make_card(dataset: DataSet, settings: Settings, data: TrainingData, start: Card | None) -> Card:
    """`start` is the card of the run named by --init."""
    if start is not None and start.architecture != settings.model:
        raise NormvitError(f"--init is a {start.architecture} run, but the model is {settings.model}. Make them agree.")
    if reserved := settings.model_args.keys() & {"num_classes", "in_chans", "pretrained", "checkpoint_path"}:
        raise NormvitError(f"train sets {', '.join(sorted(reserved))} itself. Take it out of --model-args.")
    fields: dict[str, Any] = {
        "task": dataset.task,
        "architecture": settings.model,
        "arguments": (start.arguments if start else {}) | _fitted_arguments(settings) | settings.model_args,
        "classes": data.classes,
        "preprocessing": _preprocessing(settings, start),
        "holdout": data.holdout,
        "binorm": bool(start and start.binorm),
        "mvn": start.mvn if start else {},
    }
    if settings.head:
        same_head = start if start and start.head == settings.head else None
        fields |= {"head": settings.head, "ids": dataset.ids, "ignore_index": dataset.ignore_index}
        fields["head_width"] = _NARROW_HEAD if settings.model.endswith("_nano") else _FULL_HEAD
        fields["anchor_size"] = same_head.anchor_size if same_head else 16 if settings.img_size < _SMALL_IMAGES else 32
    return _with_retrofit(Card(**fields), settings)


def _fitted_arguments(settings: Settings) -> dict[str, Any]:
    name = settings.model
    if settings.head:
        fitted = {"img_size": settings.img_size} if timm_models.family(name) == "vibid" else {}
        fitted |= timm_models.any_size_arguments(name)
    else:
        fitted = timm_models.size_arguments(name, settings.img_size, keep_stem=settings.is_warm)
    if is_warm_start(settings):
        stem = read_weights(settings.weights).get("stem.conv.weight") if settings.weights else None
        small_stem = {"stem_stride": 2} if stem is not None and stem.shape[-1] == 3 else {}
        return fitted | small_stem | {"norm_eps": convformer.NORM_EPS}
    return fitted


def _preprocessing(settings: Settings, start: Card | None) -> Preprocessing:
    stock = start.preprocessing if start else timm_models.default_cfg(settings.model)
    if len(stock.mean) != 3:
        raise NormvitError(f"{settings.model} does not take RGB images. Choose another --model.")
    shared: Any = {"size": settings.img_size, "mean": stock.mean, "std": stock.std}
    if settings.head:
        return Preprocessing(short_side=settings.short_side, interpolation="bilinear", **shared)
    interpolation = stock.interpolation if stock.interpolation in ("bilinear", "bicubic") else "bicubic"
    return Preprocessing(crop_pct=settings.crop_pct, interpolation=interpolation, **shared)


def _with_retrofit(card: Card, settings: Settings) -> Card:
    norm, attention = None if card.mvn else settings.norm, None if card.binorm else settings.attention
    if not (norm or attention):
        return card
    side = 224 if card.head else card.preprocessing.size
    if not timm_models.default_cfg(card.architecture).fixed_input_size:
        # At a small size the last stage has one position, and would be taken for a head.
        side = max(side, 128)
    example = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    model: Any = retrofit(bodies.stock(card), norm, attention, example=example)
    report = model.retrofit_report
    say(f"retrofit {len(report.replaced)} layers replaced, {len(report.skipped)} skipped")
    for name, reason in report.skipped.items():
        say(f"         skipped {name}: {reason}")
    return card.model_copy(update={"mvn": card.mvn or report.plan, "binorm": card.binorm or bool(attention)})
