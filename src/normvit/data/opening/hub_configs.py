"""Refuses a folder of Parquet files that holds several of the Hub's configs, which are separate data sets."""

import contextlib
import re
from fnmatch import fnmatchcase
from typing import Any

import yaml

from normvit.data.labels.split_names import split_in
from normvit.data.sources import Mounted
from normvit.data.sources.parquet import Parquet
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

_MAX_CARD_BYTES = 1 << 20


def check_one_config(source: Mounted) -> None:
    """Raise if the Parquet files belong to several configs, according to README.md or else to their paths."""
    files = [f"{name}.parquet" for name, one in source.mounts.items() if isinstance(one, Parquet) and one.image_columns]
    if len(configs := _declared_configs(source, files) or _configs_by_path(files)) > 1:
        raise NormvitError(
            f"{source.root} holds {len(configs)} configs, which are separate data sets: {some_of(configs)}. Give the "
            "folder of one as DATA, or move the files of one to a folder of their own."
        )


def _declared_configs(source: Mounted, files: list[str]) -> list[str]:
    """Return the configs in README.md's front matter that have files here. Those with the same files count once."""
    found: dict[frozenset[str], str] = {}
    with contextlib.suppress(NormvitError, yaml.YAMLError, LookupError, TypeError, RecursionError):
        front = re.split(rb"(?m)^---", source.read("README.md", _MAX_CARD_BYTES))[1]
        for config in yaml.load(front, yaml.BaseLoader)["configs"]:
            paths = (entry["path"] if isinstance(entry, dict) else entry for entry in _as_list(config["data_files"]))
            patterns = [pattern for path in paths for pattern in _as_list(path)]
            own = frozenset(file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns))
            found.setdefault(own, config["config_name"])
    return [name for own, name in found.items() if own]


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _configs_by_path(files: list[str]) -> list[str]:
    """Return the configs that share a split. A file's config is its path before the split, or else its folder."""
    by_split: dict[str | None, set[str]] = {}
    for file in files:
        # Folders such as label=cat are partitions of one table.
        path = re.sub(r"[^/]*=[^/]*/", "", file)
        word = next((word for word in re.finditer(r"[A-Za-z]+", path) if split_in(word[0])), None)
        config = path[: word.start()] if word else path.rpartition("/")[0]
        by_split.setdefault(word and split_in(word[0]), set()).add(config.strip("/-_") or ".")
    return sorted({config for names in by_split.values() if len(names) > 1 for config in names})
