"""Leaves normvit's own output out of an archive, as `files.listing` leaves it out of a folder."""

import contextlib
import json
from collections.abc import Collection

from normvit.data.sources.names import join, parent_of
from normvit.data.sources.protocol import ImageSource
from normvit_runtime.files.listing import is_image, is_marked_as_output
from normvit_runtime.files.outputs import LOG


def without_own_output(archive: ImageSource, names: Collection[str]) -> Collection[str]:
    """Drop runs, sheets, overlays and reports from an archive's names, unless it has no other image."""
    folders = set(map(parent_of, names))
    marked = [f"{f}/" for f in folders if f and is_marked_as_output(lambda name, f=f: f"{f}/{name}" in names)]  # type: ignore[misc]
    # A folder that holds the whole archive is what the user asked for.
    prefixes = tuple(prefix for prefix in marked if not all(name.startswith(prefix) for name in names))
    logged = set[str]()
    for folder in (folder for folder in folders if join(folder, LOG) in names):
        # Predicted masks beside their images are there to be corrected and trained on.
        kept = "masks/" if "images" in archive.listing(folder)[0] else ()
        for line in archive.read(join(folder, LOG)).splitlines():
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                if not (name := json.loads(line)[0]).startswith(kept):
                    logged.add(join(folder, name))
    rest = (
        [name for name in names if name not in logged and not name.startswith(prefixes)] if logged or prefixes else ()
    )
    return rest if any(map(is_image, rest)) else names
