"""Hashes whole files, and remembers the results in the user's cache folder so that each file is read once."""

import contextlib
import hashlib
import itertools
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import platformdirs

from normvit.data.sources import ImageSource, LooseFiles
from normvit.data.sources.archive import Archive
from normvit_runtime.console import say

PREFIX, MISSING = "sha256:", "missing"
_BATCH, _THREADS, _SECONDS_BETWEEN_MESSAGES = 512, 4, 15


def file_hashes(source: ImageSource, names: Iterable[str]) -> Iterator[str]:
    """Yield "sha256:" and the hex digest of each file, or "missing" for one that cannot be read."""
    names, done, said_at = iter(names), 0, time.monotonic()
    while batch := list(itertools.islice(names, _BATCH)):
        yield from _hash_batch(source, batch)
        done += len(batch)
        if time.monotonic() - said_at > _SECONDS_BETWEEN_MESSAGES:
            say(f"data     hashed {done:,} files; later commands reuse the results")
            said_at = time.monotonic()


def _hash_batch(source: ImageSource, names: list[str]) -> list[str]:
    versions = {name: found for name in names if (found := _path_and_version(source, name))}
    paths = [path for path, _ in versions.values()]
    stored = dict(_execute(f"SELECT * FROM hashes WHERE path IN ({','.join('?' * len(paths))})", paths))
    hashes = {}
    for name, (path, version) in versions.items():
        if isinstance(entry := stored.get(path), bytes) and entry == _entry(entry[:32], path, version):
            hashes[name] = entry[:32]
    unknown = [name for name in names if name not in hashes]
    with ThreadPoolExecutor(_THREADS) as pool:
        hashes |= zip(unknown, pool.map(lambda name: _sha256(source, name), unknown), strict=True)
    if new := [name for name in unknown if hashes[name] and name in versions]:
        values = [value for name in new for value in (versions[name][0], _entry(hashes[name], *versions[name]))]
        _execute(f"REPLACE INTO hashes VALUES {','.join(['(?, ?)'] * len(new))}", values)
    return [PREFIX + hashes[name].hex() if hashes[name] else MISSING for name in names]


def _sha256(source: ImageSource, name: str) -> bytes:
    """Return a file's digest, or no bytes if it cannot be read."""
    try:
        with source.open(name) as file:
            return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
    except (OSError, ValueError):
        return b""


def _path_and_version(source: ImageSource, name: str) -> tuple[bytes, bytes] | None:
    """Return a file's absolute path, and the size and times of it or of its archive. None if it is not to be cached."""
    source, name = source.locate(name)
    if not isinstance(source, LooseFiles | Archive):
        return None
    path = os.path.join(os.path.abspath(source.root), name)
    try:
        status = os.stat(source.root if isinstance(source, Archive) else path)
    except (OSError, ValueError):
        return None
    # A file that is edited again within the same tick of the file system's clock keeps its times.
    for changed in (status.st_mtime_ns, status.st_ctime_ns):
        if abs(time.time_ns() - changed) < (20_000_000 if changed % 10**9 else 2 * 10**9):
            return None
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return path.encode(errors="surrogatepass"), repr(version).encode()


def _entry(digest: bytes, path: bytes, version: bytes) -> bytes:
    """Return the value to cache: the digest, then a checksum that fails if the file or the entry has changed."""
    return digest + hashlib.blake2b(digest + path + version, digest_size=8).digest()


def _execute(statement: str, values: list[bytes]) -> list[Any]:
    """Run one SQL statement on the cache. An unwritable cache is ignored, and a damaged one is deleted."""
    path = platformdirs.user_cache_path("normvit") / "hashes.sqlite3"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as cache:
            cache.execute("PRAGMA synchronous = OFF")
            cache.execute("CREATE TABLE IF NOT EXISTS hashes (path BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID")
            return cache.execute(statement, values).fetchall()
    except (OSError, sqlite3.OperationalError):
        return []
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        with contextlib.suppress(OSError):
            path.unlink()
        return []
