"""Reads TIFF files that Pillow cannot open, or would cut to 8 bits: float64, deep colour, and more than four bands."""

from typing import IO, Any

import numpy as np

_ORIENTATION, _PROFILE = 274, 34675
_MAX_BYTES = 4 << 30
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Bands:
    """A TIFF's first page, read by tifffile, with the attributes of a Pillow image that our readers use."""

    format, mode = "bands", "F"

    def __init__(self, stream: IO[bytes]) -> None:
        import tifffile

        stream.seek(0)
        self._page = tifffile.TiffFile(stream, name="image.tif").pages.first
        self.tag_v2 = {tag.code: tag.value for tag in self._page.tags}
        self.width, self.height = self.size = self._page.imagewidth, self._page.imagelength
        self.info: dict[str, Any] = {"icc_profile": self.tag_v2.get(_PROFILE)}

    @property
    def is_decodable(self) -> bool:
        """Whether tifffile can decompress it. Some compressions need the imagecodecs package."""
        import tifffile

        return self._page.compression in tifffile.TIFF.DECOMPRESSORS

    def values(self) -> np.ndarray:
        """Return the pixels as (height, width) or (height, width, bands)."""
        if self._page.nbytes > _MAX_BYTES:
            raise ValueError(f"its pixels are over the limit of {_MAX_BYTES >> 30} GiB")
        values = self._page.asarray(maxworkers=1)
        return np.moveaxis(values, 0, -1) if self._page.axes == "SYX" else values

    def getexif(self) -> dict[int, int]:
        return {_ORIENTATION: int(self.tag_v2.get(_ORIENTATION, 1))}

    def draft(self, mode: None, size: tuple[int, int]) -> None:
        """Do nothing, since only a JPEG can be decoded at a smaller size."""
