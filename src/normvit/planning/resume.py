"""Decides whether a command continues the run that is already in its folder."""

import contextlib
import zlib
from collections.abc import Callable
from typing import Any

from normvit.data.labels.dataset import DataSet
from normvit.data.splits.checksums import changed_images
from normvit.data.splits.manifest import differences, listed_files
from normvit.engine.job import Job
from normvit.recipes.settings import MACHINE, Settings, validated
from normvit.runs import saved_model
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit_runtime.card import Card
from normvit_runtime.console import say, some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_bytes

_OR_ANEW = "or choose another --out; --init can start from its weights."


def resumed_settings(
    run: RunFolder, config: RunConfig, given: dict[str, Any], afresh: Callable[[], Settings]
) -> Settings:
    """The run's own settings, with today's machine settings. What was picked for it stays picked, on any machine."""
    stored, wanted = config.settings.model_dump(), dict(given)
    implied = config.requested.keys() - given.keys() - MACHINE
    # Naming the default model, or no longer naming it, changes where it starts. In format 1 it did not.
    if config.start and ("model" in given) != ("model" in config.requested) and "pretrained" not in given:
        implied.add("pretrained")
    if implied:
        wanted |= afresh().model_dump(include=implied)
    # A recipe's warm-up was fitted to the run's length, so the run holds another than the one asked for.
    for name in wanted.keys() & config.requested.keys() & {"warmup_epochs", "warmup_steps"}:
        if wanted[name] == config.requested[name]:
            del wanted[name]
    if "model" in wanted:
        wanted["model"] = wanted["model"].removeprefix("timm/")
    changes = [
        f"  {name}: {stored[name]!r} in the run, {value!r} now"
        for name, value in wanted.items()
        if name not in MACHINE and value != stored[name]
    ]
    if changes:
        raise NormvitError(
            "\n".join([f"{run.path} holds a different run, and is left as it is. These settings differ:", *changes])
            + "\nGive the same settings to resume it, or choose another --out."
        )
    kept = {name: value for name, value in stored.items() if name not in MACHINE or name == "micro_batch_size"}
    return validated(kept | {name: value for name, value in given.items() if name in MACHINE})


def check_same_classes(run: RunFolder, card: Card, classes: list[str], dataset: DataSet) -> None:
    """A file that names the classes can change while every image and mask stays as it was."""
    changes = []
    if classes != card.classes:
        added, removed = sorted({*classes} - {*card.classes}), sorted({*card.classes} - {*classes})
        changes = [f"{change}: {some_of(names)}" for change, names in (("added", added), ("removed", removed)) if names]
        moved = [old for old, new in zip(card.classes, classes, strict=False) if old != new]
        changes = changes or [f"in another order: {some_of(moved)}"]
    elif card.ids and card.ids != dataset.ids:
        renumbered = [name for name, old, new in zip(classes, card.ids, dataset.ids, strict=False) if old != new]
        changes = [f"numbered otherwise: {some_of(renumbered)}"]
    elif card.ids and card.ignore_index != dataset.ignore_index:
        changes = [f"the ignored value: {card.ignore_index} in the run, {dataset.ignore_index} now"]
    _refuse(run, "Classes", changes)


def check_same_images(run: RunFolder, job: Job, manifest: bytes) -> None:
    path = run.manifest
    try:
        before = read_bytes(path)
        names, path = listed_files(before), run.file_checksums
        # Looked for even where images moved between the splits, as an edit can part an image from its copies.
        edited = changed_images([job.train, job.val], names, read_bytes(path)) if path.exists() else []
        changes = differences(before, manifest, edited)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise NormvitError(f"{path} is damaged ({error}). Restore it, or choose another --out.") from error
    _refuse(run, "Images", changes)


def _refuse(run: RunFolder, what: str, changes: list[str]) -> None:
    if changes:
        heading = f"{run.path} holds a run on different data, and is left as it is. {what} since then:"
        raise NormvitError("\n  ".join([heading, *changes]) + f"\nRestore the data to resume it, {_OR_ANEW}")


def check_same_models(run: RunFolder, config: RunConfig, digests: dict[str, str]) -> None:
    """The teacher is needed at every step. The first weights were needed once, so they may change or go."""
    replaced = {name for name, digest in digests.items() if config.digests.get(name, digest) != digest}
    if "teacher" in replaced:
        raise NormvitError(
            f"{run.path} has learned from another model than the teacher {config.settings.teacher} is now, and is left "
            f"as it is. Restore the teacher to resume it, {_OR_ANEW}"
        )
    if "start" in replaced:
        source = config.settings.init or config.settings.weights
        warn(f"{source} has changed since this run started from it; choose another --out to start from it as it is now")


def finished_result(run: RunFolder, job: Job) -> dict[str, Any] | None:
    """The best model's figures if nothing is left to do. A model that cannot be resumed is never replaced."""
    if not run.has_best():
        return None
    config, rows = run.read_config(), []
    with contextlib.suppress(NormvitError):  # Resuming writes them again.
        rows = run.read_metrics()
    last = rows[-1] if rows else {}
    finished = config.finished or last.get("step") == job.total_steps
    if not run.checkpoints.by_step():
        if not finished:
            raise NormvitError(
                f"{run.path} has a model in best/ but no checkpoint to resume from, and is left as it is. "
                f"Restore its checkpoints/, {_OR_ANEW}"
            )
    elif not (finished and run.checkpoints.ends_at(last.get("step", -1))):
        # Its details are tuned for its own weights.
        if saved_model.read_card(run.best).model_copy(update={"details": config.card.details}) != config.card:
            raise NormvitError(f"{run.best} is another run's model, and is left as it is. Move it away to resume.")
        return None
    if (best := saved_model.read_scores(run.best)) is None:
        raise NormvitError(f"{run.path} is finished, and its best/ was since changed. Choose another --out.")
    say("this run is already finished")
    return best.as_dict() | {"skipped_images": last.get("skipped_images", 0)}
