"""An uncompressed tar file, such as a WebDataset shard."""

import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import IO

from normvit.data.sources.archive import Archive
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import check_size
from normvit_runtime.files.listing import is_system_file

_BLOCK = 512
_MAX_HEADER_BYTES = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|linkpath|size)=([^\n]*)")
_FILE, _HARD_LINK, _PAX, _LONG_NAME, _LONG_LINK = b"0\x007", *b"1xLK"


class Tar(Archive):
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
            raise NormvitError(f"{path} is damaged, or no tar file ({error}). Fetch it again.") from None

    def open(self, name: str) -> IO[bytes]:
        size, offset = self.place(name)
        with open(self.root, "rb") as file:
            file.seek(offset)
            return io.BytesIO(file.read(size))

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        span, start = self.span(folder), len(folder) + bool(folder)
        with open(self.root, "rb", buffering=0) as file:
            for position, (size, offset) in zip(span, self.places[span.start : span.stop].tolist(), strict=True):
                name = self.names[position][start:]
                if name.lower().endswith(suffix) and "/" not in name and not is_system_file(name):
                    if size > limit:
                        check_size(self.path(self.names[position]), size, limit)
                    file.seek(offset)
                    yield name, file.read(size)


def _members(file: IO[bytes]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each file's size and offset. The tarfile module takes minutes over the headers of a million images."""
    offset, end = 0, file.seek(0, os.SEEK_END)
    is_shard = False
    stated: dict[bytes, bytes] = {}
    places: dict[bytes, tuple[int, int]] = {}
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
        if kind in _FILE:
            if name in places and is_shard:
                # WebDataset lets a key come again, as another sample. In any other tar, the later file is the newer.
                folder, _, base = name.rpartition(b"/")
                name = next(
                    n for count in itertools.count(2) if (n := b"%s/%d/%s" % (folder, count, base)) not in places
                )
            is_shard = is_shard or name.endswith(b".cls")
            place = places[name] = size, start
            yield os.fsdecode(name), place
        elif kind == _HARD_LINK and (target := stated.get(b"linkpath") or _text(header[157:257])) in places:
            yield os.fsdecode(name), places[target]
        stated = {}


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    try:
        return int(_text(field).strip() or b"0", 8)
    except ValueError:
        raise ValueError("a header does not give a size") from None
