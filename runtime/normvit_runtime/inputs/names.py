"""Gives each input a distinct name for its output files."""

import hashlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from normvit_runtime.files.atomic import MAX_NAME_BYTES
from normvit_runtime.files.listing import canonical, is_image


class Stems:
    """Makes unique names for output files, from each input's path below the common folder of `paths`.

    Without `paths`, as in a lazy feed, a file is named by its base name.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        folders = {os.path.dirname(os.path.abspath(path)) for path in paths}
        self._root, self._taken = os.path.commonpath(list(folders)) if folders else None, set[str]()

    def for_file(self, path: str, suffix_bytes: int) -> str:
        """Return an unused output name for an input file, short enough for a suffix of `suffix_bytes` bytes."""
        name = os.path.relpath(path, self._root) if self._root else os.path.basename(path)
        return self.take(*os.path.splitext(name), suffix_bytes)

    def take(self, stem: str, suffix: str = ".png", suffix_bytes: int = 0) -> str:
        """Reserve and return the output name `stem`, adding the input's suffix or a number if it is taken."""
        # Counting from the start would get ever slower for a camera that keeps rewriting one file.
        numbers = itertools.count(len(self._taken))
        choices = itertools.chain([stem, f"{stem}-{suffix[1:]}"], (f"{stem}-{number}" for number in numbers))
        while True:
            choice = _shortened(Path(next(choices)), MAX_NAME_BYTES - suffix_bytes)
            # A label file may be called a.txt or a.png.txt, so the stems a and a.png would claim the same one.
            key = canonical(os.path.splitext(choice)[0] if is_image(choice) else choice).casefold()
            if key not in self._taken:
                self._taken.add(key)
                return choice


def _shortened(path: Path, max_bytes: int) -> str:
    if len(name := os.fsencode(path.name)) > max_bytes:
        digest = f"-{hashlib.sha256(name).hexdigest()[:8]}"
        path = path.with_name(name[: max_bytes - len(digest)].decode(errors="ignore") + digest)
    return path.as_posix()
