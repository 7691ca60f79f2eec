"""Writes output files, and replaces only those that we wrote and that nobody has edited since.

A hidden log in the output folder has a line for each write: the file's relative path and its SHA-256. The line is
appended before the file is renamed into place, so after a kill both the old and the new content are known.
"""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic

LOG = ".normvit-written"
# Walks from above skip a folder that has this file. In a folder of predicted labels it is also the log.
FOLDER_MARK = ".normvit-output"


def mark_folder(folder: Path) -> None:
    """Mark a folder that was new or empty as our output, so that directory walks from above skip all of it."""
    if not (folder / FOLDER_MARK).exists():
        atomic.write_bytes(folder / FOLDER_MARK, b"")


def parse_log(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield the relative path and the SHA-256 in each line of a log."""
    for line in content.splitlines():
        with contextlib.suppress(ValueError, TypeError):  # A line that a kill cut short.
            name, digest = json.loads(line)
            yield str(name), str(digest)


class WriteLog:
    """The hashes of the files that we wrote below one folder."""

    def __init__(self, folder: Path, log_name: str = LOG) -> None:
        self.folder, self.path = folder, folder / log_name
        # By the name of the folder's own entry, and then by each file's relative path.
        self.entries: dict[str, dict[str, set[str]]] = {}
        if os.path.isfile(self.path) and os.access(self.path, os.R_OK):
            for name, digest in parse_log(self.path.read_bytes()):
                self._hashes(name).add(digest)

    def _hashes(self, name: str) -> set[str]:
        return self.entries.setdefault(name.partition("/")[0], {}).setdefault(name, set())

    def add(self, name: str, content: Path) -> None:
        """Record that the file at the relative path `name` is about to get the bytes of `content`."""
        if (digest := _sha256(content)) not in self._hashes(name):
            # In a shared folder the log may be another user's. The file then counts as not ours, which loses nothing.
            with contextlib.suppress(PermissionError), self.path.open("ab") as log:
                log.write(f"\n{json.dumps([name, digest])}".encode())
            self._hashes(name).add(digest)

    def is_unedited(self, name: str) -> bool:
        """Return whether the file at this relative path is there, exactly as we wrote it."""
        path, hashes = self.folder / name, self.entries.get(name.partition("/")[0], {}).get(name)
        with contextlib.suppress(OSError):
            return bool(hashes and path.is_file() and not path.is_symlink() and _sha256(path) in hashes)
        return False

    def owns(self, entry: str) -> bool:
        """Return whether this name is an unedited file of ours, or a subfolder that we made and that still has one."""
        return any(map(self.is_unedited, self.entries.get(entry, ())))


class OutputFolder:
    """A folder that a command writes to. Names are relative to it, with forward slashes."""

    def __init__(self, path: str | os.PathLike[str], log_name: str = LOG) -> None:
        self.path = Path(path).expanduser()
        self._logs = {self.path: WriteLog(self.path, log_name)}

    def _locate(self, name: str) -> tuple[WriteLog, str]:
        """Return a file's log and its name in it. A subfolder that the user made has a log of its own."""
        folder = self.path
        while True:
            log = self._logs[folder] = self._logs.get(folder) or WriteLog(folder)
            first, _, rest = name.partition("/")
            if not rest or first in log.entries or not os.path.isdir(folder / first):
                return log, name
            folder, name = folder / first, rest

    def may_write(self, name: str) -> bool:
        """Return whether writing a file loses nothing: it is absent, empty, or ours and unedited."""
        path, (log, logged) = self.path / name, self._locate(name)
        is_empty = os.path.isfile(path) and not path.is_symlink() and not path.stat().st_size
        return not os.path.lexists(path) or is_empty or log.is_unedited(logged)

    def check(self, names: Iterable[str]) -> None:
        """Raise unless all these files may be written. Call it before any long work."""
        for name in itertools.filterfalse(self.may_write, names):
            raise NormvitError(
                f"{self.path / name} was not written by this version of normvit, or was edited since, and is left "
                "alone. Move it away, or write somewhere else."
            )

    def check_subfolder(self, name: str) -> None:
        """Raise if a subfolder holds files, and we never wrote to it."""
        log, _ = self._locate(f"{name}/file")
        if log.folder != self.path and not log.entries and any(log.folder.glob("[!.]*")):
            raise NormvitError(f"{log.folder} holds files that are not ours, and is left alone. Give another --out.")

    def free_name(self, name: str) -> str:
        """Return the first of name.ext, name-2.ext, name-3.ext and so on that may be written."""
        return next(filter(self.may_write, _numbered(name)))

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path to write, which becomes the named file if the block ends without an error."""
        log, logged = self._locate(name)
        # A subfolder that is about to be made is ours from here on.
        log.entries.setdefault(logged.partition("/")[0], {})
        with atomic.replacing(self.path / name) as partial:
            yield partial
            self.check([name])
            log.add(logged, partial)

    def write(self, name: str, content: bytes) -> str:
        """Write a file, and return its path."""
        with self.writing(name) as partial:
            partial.write_bytes(content)
        return str(self.path / name)


class OutputFile:
    """One file that a command will write. Creating it raises if the file may not be replaced."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        # /dev/stdout may lead to an ordinary file, which the shell has opened.
        if path.is_char_device() or path.is_fifo() or path.parent.as_posix() in ("/dev", "/dev/fd"):
            raise NormvitError(f"{path} is a device or a pipe. Name a file, or print results with --json or --csv -.")
        self.folder, self.name = OutputFolder(path.parent), path.name
        self.folder.check([self.name])

    def write(self, content: bytes) -> str:
        """Write the file, and return its path."""
        return self.folder.write(self.name, content)


def fresh_folder(name: str) -> Path:
    """Return the first of name, name-2, name-3 and so on that does not exist."""
    return Path(next(itertools.filterfalse(os.path.lexists, _numbered(name))))


def _numbered(name: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(name)
    return itertools.chain([name], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
