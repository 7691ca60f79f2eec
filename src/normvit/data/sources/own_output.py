"""Finds normvit's own output in an archive, as `files.listing` does in a folder."""

from collections.abc import Collection

from normvit.data.sources.names import join, parent_of
from normvit.data.sources.protocol import ImageSource
from normvit_runtime.files.listing import has_corrections, is_marked_as_output
from normvit_runtime.files.outputs import FOLDER_MARK, LOG, parse_log


def own_output(archive: ImageSource, names: Collection[str]) -> set[str]:
    """Return those of an archive's names that belong to runs, sheets, overlays and reports."""
    ours, marked = set[str](), []
    for folder in set(map(parent_of, names)):
        prefix = f"{folder}/" if folder else ""
        if _is_output_folder(archive, names, prefix):
            marked.append(prefix)
        if prefix + LOG in names:
            # Predicted masks beside their images are there to be corrected and trained on.
            kept = "masks/" if "images" in archive.listing(folder)[0] else ()
            logged = [name for name, _ in parse_log(archive.read(prefix + LOG)) if not name.startswith(kept)]
            ours.update(join(folder, name) for name in [LOG, *logged])
    prefixes = tuple(marked)
    return ours | {name for name in names if name.startswith(prefixes)} if marked else ours


def _is_output_folder(archive: ImageSource, names: Collection[str], prefix: str) -> bool:
    """Return whether normvit wrote the whole folder, and the user has corrected no labels in it."""
    if prefix + FOLDER_MARK not in names:
        return is_marked_as_output(lambda name: prefix + name in names)
    inside = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return not has_corrections(archive.read(prefix + FOLDER_MARK), inside, lambda name: archive.read(prefix + name))
