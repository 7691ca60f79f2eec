"""Decides whether a command may continue the run that is already in its folder."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from normvit.recipes.settings import MACHINE, Settings, validated
from normvit.runs import saved_model
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError


class CannotResume(NormvitError):
    """The run cannot continue, but a new one can start from its weights. The workflow appends that command."""


def resumed_settings(
    run: RunFolder, config: RunConfig, given: dict[str, Any], new_settings: Callable[[], Settings]
) -> Settings:
    """Return the settings to resume with. Raise if `given` changes any but the machine's, or lowers --patience.

    Args:
        run: The run's folder.
        config: Its stored config.
        given: The settings that this command names.
        new_settings: Gives the settings that this command would get in an empty folder.
    """
    stored, wanted = config.settings.model_dump(), dict(given)
    omitted = config.requested.keys() - given.keys() - MACHINE
    # Naming the default model, or no longer naming it, changes whether it starts from trained weights.
    if ("model" in given) != ("model" in config.requested) and "pretrained" not in given:
        omitted.add("pretrained")
    if omitted:
        wanted |= new_settings().model_dump(include=omitted)
    # The stored warm-up was scaled to the run's length, so compare with the one that was requested.
    for name in wanted.keys() & config.requested.keys() & {"warmup_epochs", "warmup_steps"}:
        if wanted[name] == config.requested[name]:
            del wanted[name]
    if "model" in wanted:
        wanted["model"] = wanted["model"].removeprefix("timm/")
    if stored["unlabelled"] and given.get("unlabelled"):
        # Like the labelled images, they may have moved, and are compared by their bytes.
        stored["unlabelled"] = given["unlabelled"]
    if "patience" in given and stored["patience"] and (given["patience"] or math.inf) > stored["patience"]:
        stored["patience"] = given["patience"]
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


def check_same_models(run: RunFolder, digests: dict[str, str]) -> None:
    """Raise if the run's teacher was replaced. Only warn if its starting weights were, as it no longer needs them."""
    config = run.read_config()
    replaced = {name for name, digest in digests.items() if config.digests.get(name, digest) != digest}
    if "teacher" in replaced:
        raise CannotResume(
            f"{run.path} has learned from another model than the teacher {config.settings.teacher} is now, and is left "
            "as it is. Restore the teacher to resume it."
        )
    if "start" in replaced:
        source = config.settings.init or config.settings.weights
        warn(f"{source} has changed since this run started from it; choose another --out to start from it as it is now")


def finished_result(run: RunFolder, total_steps: int, patience: int | None) -> dict[str, Any] | None:
    """Return the best model's scores if training is over, or None if it goes on.

    Raise if going on would replace a best/ that this run cannot have written.
    """
    if not run.has_best():
        return None
    config, rows = run.read_config(), []
    with contextlib.suppress(NormvitError):  # Resuming writes the metrics again.
        rows = run.read_metrics()
    last = rows[-1] if rows else {}
    finished = (config.finished and patience == config.settings.patience) or last.get("step") == total_steps
    if not run.checkpoints.by_step():
        if not finished:
            raise CannotResume(
                f"{run.path} has a model in best/ but no checkpoint to resume from, and is left as it is. "
                "Restore its checkpoints/ to resume it."
            )
    elif not (finished and run.checkpoints.ends_at(last.get("step", -1))):
        if not saved_model.is_replaceable(run.best, config.card):
            raise NormvitError(
                f"{run.best} is another run's model or was edited, and is left as it is. Move it away to resume."
            )
        return None
    if (best := saved_model.read_scores(run.best)) is None:
        raise NormvitError(f"{run.path} is finished, and its best/ has changed since. Choose another --out.")
    return best.as_dict() | {"skipped_images": last.get("skipped_images", 0)}
