"""Checks a stored document's format version and checksum, and parses it. docs/runs.md describes the files."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from normvit_runtime.errors import NormvitError
from normvit_runtime.migration import FORMAT_VERSION, migrated

Record = TypeVar("Record", bound=BaseModel)


def json_sha256(value: Any) -> str:
    """Return a hash of a JSON value, which its file's spacing and order of keys do not change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def with_checksum(document: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON document with a `sha256` added, of its format version, model card, settings and test scores.

    Those are the parts that decide a result. `parse_document` verifies the hash.
    """
    parts = [document.get(key) for key in ("format_version", "card", "settings", "test")]
    return document | {"sha256": json_sha256(parts)}


def parse_document(kind: type[Record], document: Any, path: Path) -> Record:
    """Migrate a JSON document to the current format and parse it as `kind`. `path` is for error messages."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise NormvitError(f"{path} was not written by normvit. Give a folder that `normvit train` made.")
    if version > FORMAT_VERSION:
        raise NormvitError(f"{path} has format {version}, and this normvit reads up to {FORMAT_VERSION}. Upgrade it.")
    try:
        record = kind.model_validate(migrated(document))
    except (KeyError, TypeError, AttributeError):
        raise NormvitError(f"{path} is damaged at card. Restore it from a copy.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NormvitError(f"{path} is damaged at {where}: {problem['msg']}. Restore it from a copy.") from None
    if "sha256" in document and document["sha256"] != with_checksum(document)["sha256"]:
        raise NormvitError(
            f'{path} is damaged or was edited: its checksum does not match. Restore it, or delete its "sha256" entry '
            "if the edit is yours."
        )
    return record
