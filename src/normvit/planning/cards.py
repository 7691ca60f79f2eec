"""Builds the card of a new run's model."""

from typing import Any

import torch

from normvit.adapt import retrofit
from normvit.data.labels.dataset import DataSet
from normvit.models import timm_models
from normvit.planning.splits import TrainingData
from normvit.recipes.settings import Settings
from normvit.tasks import TaskKind, task_for
from normvit.weights import bodies
from normvit.weights.starts import Start
from normvit_runtime.card import Card
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.preprocessing import Preprocessing


def make_card(kind: TaskKind, dataset: DataSet, settings: Settings, data: TrainingData, start: Start) -> Card:
    """Return the card of a new run: its architecture, classes, preprocessing and retrofits."""
    task, earlier = kind.implementation(), start.earlier.card if start.earlier else None
    architecture = timm_models.architecture_of(settings.model)
    if earlier is not None and earlier.architecture.partition(".")[0] != architecture.partition(".")[0]:
        raise NormvitError(
            f"--init is a {earlier.architecture} run, but the model is {settings.model}. Make them agree."
        )
    if reserved := settings.model_args.keys() & {"num_classes", "in_chans", "pretrained", "checkpoint_path"}:
        raise NormvitError(f"train sets {', '.join(sorted(reserved))} itself. Take it out of --model-args.")
    arguments = earlier.arguments if earlier else timm_models.own_arguments(settings.model)
    arguments = arguments | task.size_arguments(settings) | start.model_arguments()
    # A run's layers mean what they do only with its normalization and its anchors, whichever flag names it.
    trained = start.trained_head() if settings.weights else None
    source = trained.card if trained else earlier
    card = Card(
        task=kind.name,
        architecture=architecture,
        arguments=arguments | settings.model_args,
        classes=data.classes,
        preprocessing=_normalization(settings, source),
        holdout=data.holdout,
        leaks=list(data.leaks),
        read_options=dataset.read_options.updated(decoding=data.train.decoding),
        binorm=bool(earlier and earlier.binorm),
        mvn=earlier.mvn if earlier else {},
        head=settings.head,
        metric=settings.metric,
        class_counts=data.train.counts(len(data.classes)).tolist() if settings.balance else [],
    )
    card = task.completed(card, settings, dataset, data.train, source)
    if settings.metric not in (None, *(metrics := task(card).metrics)):
        raise NormvitError(f"This model has no metric {settings.metric!r}. Give --metric one of {', '.join(metrics)}.")
    return _with_retrofit(card, settings)


def _normalization(settings: Settings, earlier: Card | None) -> Preprocessing:
    """Return the preprocessing, with the mean, deviation and interpolation that the starting weights expect."""
    source = earlier.preprocessing if earlier else timm_models.default_cfg(settings.model)
    if len(source.mean) != 3:
        raise NormvitError(f"{settings.model} does not take RGB images. Choose another --model.")
    interpolation = source.interpolation if source.interpolation in ("bilinear", "bicubic") else "bicubic"
    return Preprocessing(size=settings.img_size, mean=source.mean, std=source.std, interpolation=interpolation)


def _with_retrofit(card: Card, settings: Settings) -> Card:
    """Return the card with the layers that --norm and --attention replace, and report them."""
    norm, attention = None if card.mvn else settings.norm, None if card.binorm else settings.attention
    if not (norm or attention):
        return card
    side = task_for(card).square_side
    if not timm_models.default_cfg(card.architecture).fixed_input_size:
        # At a small size the last stage has one position, and would be taken for a head.
        side = max(side, 128)
    example = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    model: Any = retrofit(bodies.timm_model(card), norm and "mvn", attention, example=example)
    report = model.retrofit_report
    if norm == "mvn-blocks":
        for name in [name for name in report.plan if "blocks" not in name.split(".")]:
            del report.plan[name], report.replaced[name]
            report.skipped[name] = "it is outside the blocks"
        if not report.plan:
            raise NormvitError(f"{settings.model} has no norm inside a module named `blocks`. Use --norm mvn.")
    say(f"retrofit {len(report.replaced)} layers replaced, {len(report.skipped)} skipped")
    for name, reason in report.skipped.items():
        say(f"         skipped {name}: {reason}")
    return card.model_copy(update={"mvn": card.mvn or report.plan, "binorm": card.binorm or bool(attention)})
