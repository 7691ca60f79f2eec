"""Decides whether a command continues the run that is already in its folder."""

import zlib
from collections.abc import Callable
from typing import Any

from normvit.data.manifest import differences
from normvit.errors import NormvitError
from normvit.recipes.settings import MACHINE, Settings, validated
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.textfile import read_bytes


def resumed_settings(
    run: RunFolder, config: RunConfig, given: dict[str, Any], afresh: Callable[[], Settings]
) -> Settings:
    """The run's own settings, with today's machine settings. What was picked for it stays picked, on any machine."""
    stored, wanted = config.settings.model_dump(), dict(given)
    if dropped := config.requested.keys() - given.keys() - MACHINE:
        wanted |= afresh().model_dump(include=dropped)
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


def check_same_data(run: RunFolder, manifest: bytes) -> None:
    try:
        changes = differences(read_bytes(run.manifest), manifest)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise NormvitError(f"{run.manifest} is damaged ({error}). Restore it, or choose another --out.") from error
    if changes:
        raise NormvitError(
            "\n  ".join(
                [f"{run.path} holds a run on different data, and is left as it is. Images since then:", *changes]
            )
            + "\nRestore the data to resume it, or choose another --out; --init can start from its weights."
        )
