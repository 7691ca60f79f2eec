"""Finds normvit's own output in an archive, as `files.listing` does in a folder."""

import contextlib
import json
from collections.abc import Collection

from normvit.data.sources.names import join, parent_of
from normvit.data.sources.protocol import ImageSource
from normvit_runtime.files.listing import is_marked_as_output
from normvit_runtime.files.outputs import LOG


def own_output(archive: ImageSource, names: Collection[str]) -> set[str]:
    """Return those of an archive's names that belong to runs, sheets, overlays and reports."""
    ours, marked = set[str](), []
    for folder in set(map(parent_of, names)):
        prefix = f"{folder}/" if folder else ""
        marked += [prefix] * is_marked_as_output(lambda name: prefix + name in names)  # noqa: B023
        if prefix + LOG in names:
            ours.add(prefix + LOG)
            # Predicted masks beside their images are there to be corrected and trained on.
            kept = "masks/" if "images" in archive.listing(folder)[0] else ()
            for line in archive.read(prefix + LOG).splitlines():
                with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                    if not (name := json.loads(line)[0]).startswith(kept):
                        ours.add(join(folder, name))
    prefixes = tuple(marked)
    return ours | {name for name in names if name.startswith(prefixes)} if marked else ours
