"""Lists and walks folders, leaving out system files and normvit's own output."""

import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_bytes
from normvit_runtime.files.outputs import FOLDER_MARK, WriteLog, parse_log
from normvit_runtime.images.reader import SUFFIXES, UNSUPPORTED_SUFFIXES

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_SYSTEM_FILES |= {"#recycle", "thumbs.db", "desktop.ini", "icon\r"}
_IMAGE_SUFFIXES = SUFFIXES + UNSUPPORTED_SUFFIXES
# Release 0.1 left this mark beside its pictures, and kept no log of them.
_OLD_MARK, _OLD_FOLDERS = ".normvit-predictions", ("overlays", "masks")
_OLD_SUFFIXES = ("-grad-cam.png", "-norms.png", "-attention.png")
# Its other pictures had no mark. The sheet is known by its default place, and a plot by the results beside it.
_OLD_SHEET, _OLD_PLOTS = "runs/check/samples.png", {"loss.png": "results.json", "bench.png": "bench.json"}


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def canonical(name: str) -> str:
    """Normalize a name for comparing: macOS decomposes accents, and spreadsheets paste non-breaking spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def is_marked_as_output(has_file: Callable[[str], bool]) -> bool:
    """Return whether a folder is a run or has our mark. `has_file` says whether it holds a file of a given name."""
    return has_file(FOLDER_MARK) or has_file(".normvit-demo") or (has_file("data.jsonl.gz") and has_file("config.json"))


def has_corrections(mark: bytes, names: Iterable[str], read: Callable[[str], bytes]) -> bool:
    """Return whether the user has edited, added or deleted a file in a folder of predicted labels, making it data.

    Args:
        mark: The content of the folder's FOLDER_MARK. It is empty in other output, which never becomes data.
        names: The relative paths of the files that are now in the folder.
        read: Returns a file's content.
    """
    if not (written := dict(parse_log(mark))):
        return False
    if any(not any(map(is_system_file, name.split("/"))) for name in written.keys() ^ set(names)):
        return True
    return any(hashlib.sha256(read(name)).hexdigest() != written[name] for name in written if not is_image(name))


def listing(folder: str | Path, with_masks: bool = True) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's subfolders and of its files.

    Our output is left out, unless the folder holds nothing else: then it is what the user asked for. `with_masks`
    keeps predicted `masks` beside a folder `images`, as they are there to be corrected and trained on.
    """
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_system_file(entry.name)]
    except OSError as error:
        raise NormvitError(f"Cannot list {folder}: {error.strerror}.") from error
    folders = {entry.name for entry in entries if _is_folder(entry)}
    names = {entry.name for entry in entries} - {name for name in folders if _is_output(Path(folder, name))}
    ours = set(filter(_was_written_in(Path(folder)), names))
    if ours != names:
        names -= ours - {"masks"} if with_masks and "images" in names else ours
    return sorted(names & folders), sorted(names - folders)


def _was_written_in(folder: Path) -> Callable[[str], bool]:
    """Return a function that says whether we wrote the file or subfolder of a given name in this folder."""
    log, has_old_mark = WriteLog(folder), os.path.exists(folder / _OLD_MARK)

    def was_written(name: str) -> bool:
        if has_old_mark and (name in _OLD_FOLDERS or name.endswith(_OLD_SUFFIXES)):
            return True
        if name in _OLD_PLOTS and os.path.exists(folder / _OLD_PLOTS[name]):
            return True
        return log.owns(name) or (name == "samples.png" and (folder / name).absolute().match(_OLD_SHEET))

    return was_written


def _is_output(folder: Path) -> bool:
    """Return whether a folder holds our output and nothing else."""
    was_written, is_ours = _was_written_in(folder), False
    try:
        if os.path.isfile(mark := folder / FOLDER_MARK):
            names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
            return not has_corrections(mark.read_bytes(), names, lambda name: read_bytes(folder / name))
        if is_marked_as_output(lambda name: os.path.exists(folder / name)):
            return True
        with os.scandir(folder) as entries:
            for entry in (entry for entry in entries if not is_system_file(entry.name)):
                is_ours = was_written(entry.name) or (entry.is_dir(follow_symlinks=False) and _is_output(Path(entry)))
                if not is_ours:
                    break
    except (OSError, NormvitError):  # Reported when the folder itself is listed.
        return False
    return is_ours


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False


def walk_all(folder: str | Path) -> Iterator[str]:
    """Yield every file, relative to `folder`. Links are followed, but not to a parent or a folder already seen."""
    start = Path(folder)
    seen = {os.path.realpath(above) for above in (*start.resolve().parents, *start.absolute().parents)}
    seen.discard(os.path.realpath(start))
    pending = [""]
    while pending:
        prefix = pending.pop()
        here = os.path.join(folder, prefix)
        if (real := os.path.realpath(here)) in seen:
            continue
        seen.add(real)
        folders, files = listing(here, with_masks=False)
        pending += [f"{prefix}{name}/" for name in reversed(folders)]
        yield from (prefix + name for name in files)
