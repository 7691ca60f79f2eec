"""Reads the images that LabelMe embeds in its JSON files."""

import base64
import io
import re
from typing import IO

from normvit.data.sources.protocol import ImageSource

# Searched for in bytes, since the rest of the file may be in any code page. Some tools write a data URL.
_IMAGE_DATA = re.compile(rb'"imageData"\s*:\s*"(?:data:[^",]*,)?([^"]*)"')
_LINE_BREAK = re.compile(rb"\\[nr]")


class Embedded(ImageSource):
    """Wraps a source so that opening a JSON file gives the image embedded in it."""

    def __init__(self, source: ImageSource) -> None:
        self.source, self.root = source, source.root

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        return self.source.listing(folder)

    def size(self, name: str) -> int | None:
        if not name.lower().endswith(".json"):
            return self.source.size(name)
        try:
            return self.open(name).seek(0, io.SEEK_END)
        except OSError:
            return None

    def path(self, name: str) -> str:
        return self.source.path(name)

    def open(self, name: str) -> IO[bytes]:
        if not name.lower().endswith(".json"):
            return self.source.open(name)
        with self.source.open(name) as file:
            found = _IMAGE_DATA.search(file.read().replace(b"\0", b""))
        try:
            return io.BytesIO(base64.b64decode(_LINE_BREAK.sub(b"", found[1]) if found else b""))
        except ValueError as error:
            raise OSError(f"its imageData is damaged ({error})") from None
