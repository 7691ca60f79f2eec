"""Reads uncompressed tar files, such as WebDataset shards, in place."""

import io
import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from typing import IO

from normvit.data.sources.archive import Archive, Member
from normvit.data.sources.names import span_below
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import check_size
from normvit_runtime.files.listing import is_system_file

_BLOCK = 512
_MAX_HEADER_BYTES = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|linkpath|size|GNU\.sparse\.(?:major|size))=([^\n]*)")
_FILE, _HARD_LINK, _SYMLINK, _SPARSE, _PAX, _LONG_NAME, _LONG_LINK = b"0\x007", *b"12SxLK"


class Tar(Archive):
    """A tar file, indexed by each member's size and offset."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            with open(path, "rb") as file:
                if file.read(8).startswith(_COMPRESSED):
                    raise NormvitError(
                        f"{path} is compressed as a whole, so its images cannot be read in any order. Decompress it "
                        "to a plain .tar, or unpack it."
                    )
                super().__init__(path, _members(file))
        except (OSError, ValueError) as error:
            raise NormvitError(f"{path} is damaged, or not a tar file ({error}). Fetch it again.") from None

    def open(self, name: str) -> IO[bytes]:
        size, offset = self.place(name)
        with open(self.root, "rb") as file:
            file.seek(offset)
            return io.BytesIO(file.read(size))

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        span, start = span_below(self.names, folder), len(folder) + bool(folder)
        with open(self.root, "rb", buffering=0) as file:
            for position, (size, offset) in zip(span, self.places[span.start : span.stop].tolist(), strict=True):
                name = self.names[position][start:]
                if name.lower().endswith(suffix) and "/" not in name and not is_system_file(name):
                    if size > limit:
                        check_size(self.path(self.names[position]), size, limit)
                    file.seek(offset)
                    yield name, file.read(size)


def _members(file: IO[bytes]) -> Iterator[Member]:
    """Yield the files and links. The tarfile module would take minutes over the headers of a million images."""
    offset, end = 0, file.seek(0, os.SEEK_END)
    is_shard = False
    # What extended headers say about the next member.
    stated: dict[bytes, bytes] = {}
    places: dict[bytes, tuple[int, int] | str] = {}
    while file.seek(offset) < end and (header := file.read(_BLOCK))[0]:
        if len(header) < _BLOCK:
            raise ValueError("it is cut short")
        kind, start = header[156], offset + _BLOCK
        size = int(stated[b"size"]) if b"size" in stated else _number(header[124:136])
        if size < 0 or start + size > end:
            raise ValueError("it is cut short")
        offset = start + size + -size % _BLOCK
        if kind in (_PAX, _LONG_NAME, _LONG_LINK):
            if size > _MAX_HEADER_BYTES:
                raise ValueError("a header is over the limit of 1 MiB")
            if kind == _PAX:
                stated.update(_PAX_FIELD.findall(file.read(size)))
            else:
                stated[b"path" if kind == _LONG_NAME else b"linkpath"] = _text(file.read(size))
            continue
        name = stated.get(b"path") or _text(header[:100])
        if header[345] and header[257:263] == b"ustar\0" and b"path" not in stated:
            name = _text(header[345:500]) + b"/" + name
        if kind == _SPARSE or b"GNU.sparse.major" in stated or b"GNU.sparse.size" in stated:
            raise NormvitError(f"{file.name} holds sparse files, which cannot be read in place. Unpack it.")
        if kind in _FILE and not name.endswith(b"/"):
            if name in places and is_shard:
                # In a WebDataset shard a repeated name is another sample. In any other tar it replaces the file.
                folder, _, base = name.rpartition(b"/")
                name = next(new for n in itertools.count(2) if (new := b"%s/%d/%s" % (folder, n, base)) not in places)
            is_shard = is_shard or name.endswith(b".cls")
            places[name] = size, start
            yield os.fsdecode(name), places[name]
        elif kind in (_HARD_LINK, _SYMLINK):
            target = stated.get(b"linkpath") or _text(header[157:257])
            # A hard link names an earlier member by its path from the top; a symbolic link starts from its folder.
            up = b"../" * posixpath.normpath(name).lstrip(b"/").count(b"/") if kind == _HARD_LINK else b""
            places[name] = (kind == _HARD_LINK and places.get(target)) or os.fsdecode(up + target)
            yield os.fsdecode(name), places[name]
        stated = {}


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """Parse a header's number, which is octal text or, in GNU tar, binary."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    try:
        return int(_text(field).strip() or b"0", 8)
    except ValueError:
        raise ValueError("a header does not give a size") from None
