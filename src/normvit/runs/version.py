"""The version of everything that a run writes. docs/runs.md describes the files."""

from pathlib import Path
from typing import Any

from normvit.errors import NormvitError

FORMAT_VERSION = 1


def check_version(document: Any, path: Path) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise NormvitError(f"{path} was not written by normvit. Give a folder that `normvit train` made.")
    if version > FORMAT_VERSION:
        raise NormvitError(f"{path} has format {version}, and this normvit reads up to {FORMAT_VERSION}. Upgrade it.")
