"""Merges the user's settings: flags override a TOML file, which overrides a recipe."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normvit.recipes import papers
from normvit.recipes.settings import Settings, validated
from normvit.textfile import read_text
from normvit_runtime.errors import NormvitError


@dataclass(frozen=True)
class Request:
    """The settings that the user gave, through a recipe, a file or flags."""

    recipe: str | None
    values: dict[str, Any]
    # Whether the warm-up is the user's own, and not the recipe's or the default.
    sets_warm_up: bool = False

    @property
    def settings(self) -> Settings:
        """The user's settings, with all others at their fixed defaults, before any is chosen from the data."""
        return validated(self.values)


def gather(recipe: str | None, config: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> Request:
    """Merge and validate a recipe, a TOML file and flags. Later ones win."""
    from_file = _read_toml(Path(config)) if config is not None else {}
    in_file = from_file.pop("recipe", None)
    recipe = recipe or (None if in_file is None else str(in_file))
    given = {name: _as_json(name, value) for name, value in (from_file | dict(flags)).items()}
    if isinstance(from_file.get("model_args"), dict) and isinstance(flags.get("model_args"), dict):
        given["model_args"] = from_file["model_args"] | flags["model_args"]
    values = papers.named(recipe) | given
    for ours, other in (("epochs", "steps"), ("warmup_epochs", "warmup_steps")):
        if ours in given and given.get(other) is not None:
            raise NormvitError(f"--{ours} and --{other} say the same thing. Give one.".replace("_", "-"))
        if ours in given and other in values:
            del values[other]
    if "epochs" in given and values.get("warmup_epochs") and "warmup_epochs" not in given:
        # A shortened recipe keeps its shape, instead of ending inside its warm-up.
        share = min(1.0, validated(values).epochs / papers.named(recipe)["epochs"])
        values["warmup_epochs"] *= share
    sets_warm_up = any(given.get(name) is not None for name in ("warmup_epochs", "warmup_steps"))
    return Request(recipe, validated(values).model_dump(include=set(values)), sets_warm_up)


def _as_json(name: str, value: Any) -> Any:
    """Turn paths into text, tuples into lists, and a setting's "none" into None."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return {key: _as_json("", item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json("", item) for item in value]
    # Neither a flag nor TOML can spell None.
    return None if value == "none" and name in Settings.model_fields else value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path, 1 << 20).replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise NormvitError(f"{path} is not valid TOML: {error}.") from None
    return {name.replace("-", "_"): value for name, value in values.items()}
