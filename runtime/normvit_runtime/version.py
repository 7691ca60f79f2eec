"""Checks a stored document's format version, and parses it. docs/runs.md describes the files."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from normvit_runtime.errors import NormvitError
from normvit_runtime.migration import FORMAT_VERSION, migrated

Record = TypeVar("Record", bound=BaseModel)


def parse_document(kind: type[Record], document: Any, path: Path) -> Record:
    """Migrate a JSON document to the current format and parse it as `kind`. `path` is for error messages."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise NormvitError(f"{path} was not written by normvit. Give a folder that `normvit train` made.")
    if version > FORMAT_VERSION:
        raise NormvitError(f"{path} has format {version}, and this normvit reads up to {FORMAT_VERSION}. Upgrade it.")
    try:
        return kind.model_validate(migrated(document))
    except (KeyError, TypeError, AttributeError):
        raise NormvitError(f"{path} is damaged at card. Restore it from a copy.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NormvitError(f"{path} is damaged at {where}: {problem['msg']}. Restore it from a copy.") from None
