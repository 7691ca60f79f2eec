"""Checksums of a data set's whole files. The manifest covers only their sizes, starts and ends."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from normvit.data.labels.dataset import Split

# Beyond this, reading every image would hold up each start for minutes. Label files, such as masks, are always read.
MOST_IMAGE_BYTES = 4 << 30


def file_checksums(splits: Sequence[Split]) -> bytes:
    """A CRC-32 for each image, over its file and its label files."""
    sizes = (split.source.size(name) or 0 for split in splits for name in split.files)
    first = int(any(total > MOST_IMAGE_BYTES for total in itertools.accumulate(sizes)))
    sums = (_crc32(split, split.sources(index)[first:]) for split in splits for index in range(len(split)))
    return np.fromiter(sums, "<u4").tobytes()


def changed_images(splits: Sequence[Split], names: Sequence[str], before: bytes) -> list[str]:
    """`before` are the `file_checksums` of the images `names`, from an earlier time."""
    old = dict(zip(names, np.frombuffer(before, "<u4").tolist(), strict=True))
    files = (name for split in splits for name in split.files)
    new = zip(files, np.frombuffer(file_checksums(splits), "<u4").tolist(), strict=True)
    return [name for name, checksum in new if old.get(name, checksum) != checksum]


def _crc32(split: Split, names: list[str]) -> int:
    crc = 0
    for name in names:
        try:
            with split.source.open(name) as file:
                while part := file.read(1 << 20):
                    crc = zlib.crc32(part, crc)
        except OSError:  # Reported when a batch asks for it.
            continue
    return crc
