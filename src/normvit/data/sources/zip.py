"""Reads zip files in place."""

import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from normvit import textfile
from normvit.data.sources.archive import Archive, Member
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

# A large member that expands more than this is a zip bomb.
MAX_RATIO = 200
_LARGE, _MAX_LINK_BYTES = 64 << 20, 4096
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
# Windows writes names in its DOS code pages. macOS writes UTF-8 without saying so.
_NAME_ENCODINGS = ("utf-8", "cp437", "cp850", "cp852", "cp866", "cp1252", "cp932", "gb18030", "cp949", "cp950")
# The lengths of the name and the extra field, which lie between a member's header and its data.
_LOCAL_HEADER = struct.Struct("<26xHH")


class Zip(Archive):
    """A zip file, indexed by each member's sizes and offset. A ZipFile would keep an object for each."""

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                names, notes = _decoded_names(archive.infolist(), path, encoding)
                super().__init__(path, _members(archive, names))
                self.notes = [*self.notes, *notes]
        except (zipfile.BadZipFile, OSError, ValueError, OverflowError, NotImplementedError) as error:
            raise NormvitError(f"{path} is damaged or cut short ({error}). Fetch it again.") from None

    def open(self, name: str) -> IO[bytes]:
        member = zipfile.ZipInfo(name)
        member.file_size, offset, member.compress_size, member.compress_type, member.CRC = self.place(name)
        try:
            with open(self.root, "rb") as file:
                file.seek(offset)
                file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
                # Asking for one byte more than is declared makes zipfile verify the checksum.
                return io.BytesIO(zipfile.ZipExtFile(file, "r", member).read(member.file_size + 1))
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError) as error:
            raise OSError(f"the zip file is damaged here ({error})") from None


def _decoded_names(
    members: list[zipfile.ZipInfo], path: str | os.PathLike[str], encoding: str | None
) -> tuple[list[str], list[str]]:
    """Return the members' names as text, and a note if their code page had to be guessed."""
    names = list(map(_stated_name, members))
    # Each folder counts once, however many files it holds. No code page has "/" inside a character.
    parts = {part for name in names if isinstance(name, bytes) for part in name.split(b"/") if not part.isascii()}
    content, where = b"\n".join(sorted(parts)), f"A name in {path}"
    found = textfile.decode(content, where, among=_NAME_ENCODINGS)
    is_guess = found.encoding != "utf-8"
    used = textfile.decode(content, where, encoding).encoding if encoding and is_guess else found.encoding
    note = (
        f"the names in {path} are read as {used}: {some_of(found.text.splitlines(), 4)}; if they look wrong, give "
        "--encoding (such as shift_jis, gbk or cp850)"
    )
    return [n if isinstance(n, str) else n.decode(used) for n in names], [note] * (is_guess and not encoding)


def _stated_name(member: zipfile.ZipInfo) -> str | bytes:
    """Return a member's name as text if the zip file states its encoding, and else as bytes."""
    if member.flag_bits & _UTF8:
        return member.orig_filename
    raw, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        # The Unicode Path field is out of date if its checksum is not that of the plain name.
        if kind == _UNICODE_PATH and size > 5 and extra[4:9] == struct.pack("<BI", 1, zlib.crc32(raw)):
            return extra[9 : 4 + size].decode()
        extra = extra[4 + size :]
    return raw.decode() if raw.isascii() else raw


def _members(archive: zipfile.ZipFile, names: list[str]) -> Iterator[Member]:
    """Yield the files and links, refusing any that cannot be read in place."""
    for member, name in zip(archive.infolist(), names, strict=True):
        size, where = member.file_size, f"{name} in {archive.filename}"
        if member.flag_bits & _ENCRYPTED:
            raise NormvitError(f"{where} needs a password. Unpack the archive.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NormvitError(f"{where} is compressed by a method other than deflate. Unpack the archive.")
        if size > max(_LARGE, MAX_RATIO * member.compress_size):
            raise NormvitError(f"{where} swells to {size >> 20:,} MiB, over the limit of {MAX_RATIO} times. Remove it.")
        if stat.S_ISLNK(member.external_attr >> 16) and size <= _MAX_LINK_BYTES:
            yield name, os.fsdecode(archive.read(member))
        elif not name.endswith(("/", "\\")):
            yield name, (size, member.header_offset, member.compress_size, member.compress_type, member.CRC)
