"""Images that exist only inside LabelMe's JSON files."""

import base64
import io
import re
from typing import IO

from normvit.data.sources.protocol import ImageSource

# Found in the bytes, since the rest of the file may be in any code page. Some writers make it a data URL.
_IMAGE_DATA = re.compile(rb'"imageData"\s*:\s*"(?:data:[^",]*,)?([^"]*)"')
_LINE_BREAK = re.compile(rb"\\[nr]")


class Embedded(ImageSource):
    """Another source, in which a JSON file opens as the image that it holds."""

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
