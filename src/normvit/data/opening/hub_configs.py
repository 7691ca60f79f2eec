"""Refuses a folder of Parquet files that holds several of the Hub's configs, which are separate data sets."""

import re

from normvit.data.labels.split_names import split_in
from normvit.data.sources import Mounted
from normvit.data.sources.parquet import Parquet
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError


def check_one_config(source: Mounted) -> None:
    """Raise if two configs have the same split. A file's config is its path before the split, or else its folder."""
    configs: dict[str | None, set[str]] = {}
    for name, archive in source.mounts.items():
        if isinstance(archive, Parquet) and archive.image_columns:
            # Folders such as label=cat are partitions of one table.
            path = re.sub(r"[^/]*=[^/]*/", "", name)
            word = next((word for word in re.finditer(r"[A-Za-z]+", path) if split_in(word[0])), None)
            config = path[: word.start()] if word else path.rpartition("/")[0]
            configs.setdefault(word and split_in(word[0]), set()).add(config.strip("/-_") or ".")
    if several := sorted({config for names in configs.values() if len(names) > 1 for config in names}):
        raise NormvitError(
            f"{source.root} holds {len(several)} configs, which are separate data sets: {some_of(several)}. Give the "
            "folder of one as DATA, or move the files of one to a folder of their own."
        )
