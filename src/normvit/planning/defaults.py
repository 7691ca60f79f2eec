"""Fills in the settings that the user left out, from the task's defaults, the data and the machine."""

import dataclasses
import math
from typing import Any

import torch

from normvit import host
from normvit.data.labels.dataset import DataSet, Split
from normvit.engine import machine
from normvit.models import bundled, dinov2, timm_models
from normvit.planning.splits import TrainingData
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings, validated
from normvit.tasks import TaskKind, tiles
from normvit.tasks.context import RunContext
from normvit.tasks.defaults import Defaults
from normvit.weights import teachers
from normvit.weights.starts import bundle, start_for
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, UnreadableImage

_SIZES_SAMPLED = 64


def choose(
    kind: TaskKind,
    given: dict[str, Any],
    dataset: DataSet,
    data: TrainingData,
    device: torch.device,
    earlier: Card | None,
    unlabelled: int = 0,
) -> Settings:
    """Return a new run's complete settings. `earlier` is the card of the run that --init names.

    `unlabelled` is the number of unlabelled images that are trained on too.
    """
    task, train = kind.implementation(), data.train
    context = RunContext(
        validated(given),
        given,
        dataset,
        data.classes,
        train,
        _some_sizes(train),
        device.type == "cpu",
        earlier,
        unlabelled,
    )
    defaults = kind.defaults(context)
    fixed = {"head": head_for(kind, context.asked.head, dataset), **_model(defaults)}
    context = defaults.context = dataclasses.replace(context, asked=context.asked.model_copy(update=fixed))
    chosen: dict[str, Any] = ({"layer_decay": 0.9} if context.asked.starts_trained else {}) | kind.defaults.fixed
    chosen |= defaults.choose()
    if earlier is not None and earlier.task == kind.name and not defaults.has_measured_size:
        chosen["img_size"] = earlier.preprocessing.size
    so_far = validated(chosen | given | fixed)
    wanted = start_for(so_far).defaults(so_far)
    if "teacher" not in task.task_settings:
        wanted = {name: value for name, value in wanted.items() if not name.startswith("teacher")}
    chosen |= wanted
    assert chosen.keys() <= defaults.chosen | defaults.fixed.keys(), "--help would state another default"
    if teacher := (chosen | given).get("teacher"):
        chosen.setdefault("teacher_size", teachers.default_size(teacher, (chosen | given)["img_size"]))
    if context.asked.steps:
        draws = tiles.mean_draws(context.sizes, (chosen | given).get("tile"))
        steps_per_epoch = math.ceil((len(train) + unlabelled) * draws / given.get("batch_size", chosen["batch_size"]))
        chosen["epochs"] = math.ceil(context.asked.steps / steps_per_epoch)
    chosen.setdefault("warmup_epochs", round(0.1 * given.get("epochs", chosen["epochs"]), 3))
    rate = wanted.get("lr") or defaults.learning_rate(validated(chosen | given | fixed))
    chosen["lr"] = float(f"{rate:.2g}")
    return validated(chosen | given | fixed)


def with_likely_start(kind: TaskKind, request: Request, dataset: DataSet) -> Settings:
    """Return the asked settings with a detector's default start, which must be known before the data is split."""
    asked = request.settings
    update: dict[str, Any] = {"head": head_for(kind, asked.head, dataset), "model": asked.model.removeprefix("timm/")}
    if update["head"] == "light" and "model" not in request.values and not (asked.init or asked.weights):
        fits = not asked.model_args or bundle.fits(bundled.DETECTOR_BACKBONE, asked.model_args)
        update |= {"model": bundled.DETECTOR_BACKBONE, "pretrained": request.values.get("pretrained", fits)}
    return asked.model_copy(update=update)


def head_for(kind: TaskKind, asked: str | None, dataset: DataSet) -> str | None:
    """Return the name of the head to train, or raise if --head does not suit the task."""
    task = kind.implementation()
    if asked is not None and asked not in task.heads:
        remedy = f"Use --head {' or '.join(task.heads)}" if task.heads else "Leave out --head"
        raise NormvitError(f"{dataset.name} holds data for {kind.name}, which {asked} cannot learn. {remedy}.")
    return task.head_for(asked, dataset)


def _model(defaults: Defaults) -> dict[str, Any]:
    """Return the setting `model`, and `pretrained` where that follows from the choice of model."""
    context, asked, small = defaults.context, defaults.context.asked, defaults.model()
    if "model" in context.given:
        name = asked.model.removeprefix("timm/")
        implied = timm_models.names_weights(name) and not asked.starts_trained and "pretrained" not in context.given
        return {"model": name, "pretrained": asked.pretrained or implied}
    if context.earlier is not None:
        return {"model": context.earlier.architecture}
    if asked.weights is not None:
        names = {architecture: name for name, architecture in dinov2.ARCHITECTURES.items()}
        saved = dinov2.saved_architecture(asked.weights) or "mvformer_t"
        return {"model": names.get(saved, saved)}
    if asked.init is None and context.given.get("pretrained", True):
        if asked.pretrained or bundle.fits(small, asked.model_args):
            return {"model": small, "pretrained": True}
        warn(f"the bundled weights do not fit {small} with these --model-args, so it starts from random ones")
    if context.on_cpu or len(context.train) < 20_000:
        return {"model": small}
    return {"model": "mvformer_xt" if len(context.train) < 200_000 else "mvformer_t"}


def for_this_machine(settings: Settings, device: torch.device) -> Settings:
    """Fill in the precision, the number of workers and the cache size."""
    chosen = {
        "precision": machine.native_precision(device) if settings.precision == "auto" else settings.precision,
        "workers": machine.default_workers(device) if settings.workers is None else settings.workers,
        "cache_mb": min(host.memory() >> 22, 4096) if settings.cache_mb is None else settings.cache_mb,
    }
    return settings.model_copy(update=chosen)


def _some_sizes(split: Split) -> list[tuple[int, int]]:
    """Return the width and height of a sample of the images."""
    sizes, errors = [], []
    for index in range(0, len(split), math.ceil(len(split) / _SIZES_SAMPLED)):
        try:
            sizes.append(split.size(index))
        except UnreadableImage as error:
            errors.append(error)
    if not sizes:
        raise NormvitError(f"None of {len(errors)} sampled training images can be read. The first: {errors[0]}.")
    return sizes
