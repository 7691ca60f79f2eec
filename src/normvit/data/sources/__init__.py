"""Where a data set's bytes are kept. A storage is one file with a subclass of `ImageSource`."""

from normvit.data.sources.loose import LooseFiles
from normvit.data.sources.protocol import ImageSource

__all__ = ["ImageSource", "LooseFiles"]
