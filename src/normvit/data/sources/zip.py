"""A zip file."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from normvit.data.sources.archive import Archive
from normvit_runtime.errors import NormvitError

# A large member that swells more than this is no image and no label file.
MAX_RATIO = 200
_LARGE = 64 << 20
_ENCRYPTED, _UTF8 = 0x1, 0x800
# Of a member's own header, only the lengths of the name and the extra field that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


class Zip(Archive):
    """A ZipFile keeps an open file and an object for each member, so only its figures are kept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                super().__init__(path, _members(archive))
        except (zipfile.BadZipFile, OSError, ValueError, OverflowError, NotImplementedError) as error:
            raise NormvitError(f"{path} is damaged or cut short ({error}). Fetch it again.") from None

    def open(self, name: str) -> IO[bytes]:
        member = zipfile.ZipInfo(name)
        member.file_size, offset, member.compress_size, member.compress_type, member.CRC = self.place(name)
        try:
            with open(self.root, "rb") as file:
                file.seek(offset)
                file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
                # One byte more than is declared reaches the checksum, and no further.
                return io.BytesIO(zipfile.ZipExtFile(file, "r", member).read(member.file_size + 1))
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError) as error:
            raise OSError(f"the zip file is damaged here ({error})") from None


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[str, tuple[int, ...]]]:
    for member in archive.infolist():
        name, size, where = member.filename, member.file_size, f"{member.filename} in {archive.filename}"
        if member.flag_bits & _ENCRYPTED:
            raise NormvitError(f"{where} needs a password. Unpack the archive.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NormvitError(f"{where} is packed by another method than deflate. Unpack the archive.")
        if size > max(_LARGE, MAX_RATIO * member.compress_size):
            raise NormvitError(f"{where} swells to {size >> 20:,} MiB, over the limit of {MAX_RATIO} times. Remove it.")
        if not member.flag_bits & _UTF8:
            # The name's own bytes, as unzip would write them. macOS stores UTF-8 without saying so.
            name = os.fsdecode(member.orig_filename.encode("cp437"))
        if not name.endswith(("/", "\\")):
            yield name, (size, member.header_offset, member.compress_size, member.compress_type, member.CRC)
