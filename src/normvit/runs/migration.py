"""Upgrades runs of format versions 1 and 2 where that needs their images. normvit_runtime.migration does the rest.

Those formats knew a file by its size and a CRC of its first and last 16 KB, called its stamp here.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.objects import ObjectSplit
from normvit.data.sources import ImageSource
from normvit.data.splits.copies import near_identical_clusters
from normvit.data.splits.groups import grouped
from normvit.data.splits.hashes import MISSING, PREFIX, file_hashes
from normvit.data.splits.holdout import concatenated, fingerprint, held_out, unpack_mask
from normvit.data.splits.manifest import Row
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.files import atomic

# In a set of more images than this, a stamp was the file's size alone.
_MAX_SAMPLED_IMAGES, _SAMPLE_BYTES = 100_000, 16384
# In a set of more images than this, format 2 did not look for resized copies.
_MAX_COMPARED_IMAGES = 30_000


def migrated_rows(rows: list[Row], folder: Path, splits: Iterable[Split]) -> list[Row]:
    """Return an old run's image list, with each unchanged image's size and partial CRC replaced by its hash.

    In format 2 the run's `folder` also has data.crc32: a CRC of each row's files, or over 4 GB of its mask alone.
    """
    if any(row.content.startswith(PREFIX) for row in rows):
        return rows
    crc_file = folder / "data.crc32"
    crcs = np.frombuffer(crc_file.read_bytes(), "<u4").tolist() if crc_file.exists() else [0] * len(rows)
    if len(crcs) != len(rows):
        raise ValueError(f"it does not match {crc_file.name}")
    sampled, has_crcs, stamps = any(":" in row.content for row in rows), any(crcs), {row.content for row in rows}

    def keys(file: str, stamp: str, crc: int) -> list[tuple[str, str, int]]:
        # An image may have been moved. A size alone tells little, so then its base name must match too.
        return [(file, stamp, crc), ("" if sampled else file.rpartition("/")[2], stamp, crc)]

    hashes: dict[tuple[str, str, int], str] = {}
    for split in splits:
        found = []
        for files in map(split.sources, range(len(split))):
            if (stamp := " ".join(_stamp(split.source, file, sampled) for file in files)) in stamps:
                found.append((files, stamp))
        digests = file_hashes(split.source, (file for files, _ in found for file in files))
        for files, stamp in found:
            content = " ".join(itertools.islice(digests, len(files)))
            for crc in (_crc(split.source, files), _crc(split.source, files[1:])) if has_crcs else (0,):
                hashes |= dict.fromkeys(keys(files[0], stamp, crc), content)
    return [
        row._replace(content=next(filter(None, map(hashes.get, keys(row.file, row.content, crc))), row.content))
        for row, crc in zip(rows, crcs, strict=True)
    ]


def migrate_teacher_cache(recipe_file: Path, images: Split, digest: str) -> None:
    """Upgrade a teacher cache that format version 2 wrote for `images`, by recording their new hash, `digest`.

    Its outputs have no checksums, so they are then computed again.
    """
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        recipe = json.loads(recipe_file.read_bytes())
        if not recipe["images"].startswith(PREFIX):
            sampled = len(images) <= _MAX_SAMPLED_IMAGES
            rows = (["all", file, "", _stamp(images.source, file, sampled)] for file in images.files)
            lines = (f"{json.dumps(row)}\n" for row in rows)
            if recipe["images"] == hashlib.sha256("".join(lines).encode()).hexdigest():
                atomic.write_json(recipe_file, recipe | {"images": digest})


def without_new_splits(card: Card, dataset: DataSet) -> DataSet:
    """Merge the data's splits into one if an old run saw it as unsplit and held out its own validation images."""
    if card.holdout and card.holdout.rule and len(dataset.splits) > 1:
        whole = concatenated(list(dataset.splits.values()))
        for split in (whole, whole.subset(np.argsort(np.array(list(whole.files), object)))):
            if fingerprint(split) == card.holdout.fingerprint:
                return dataclasses.replace(dataset, splits={"all": split})
    return dataset


def with_difficult_objects(dataset: DataSet, rows: list[Row]) -> DataSet:
    """Return the data with `difficult` and `ignore` cleared in each image that an old run's `rows` list that way."""
    stored, splits, count = {(row.file, row.label) for row in rows}, dict(dataset.splits), 0
    for name, split in splits.items():
        if isinstance(split, ObjectSplit):
            entries = [entry._replace(crowd=np.zeros_like(entry.crowd)) for entry in split.targets]
            cleared, targets = dataclasses.replace(split, targets=objects_array(entries)), split.targets.copy()
            for index, entry in enumerate(split.targets):
                if entry.crowd.any() and (split.files[index], cleared.label_text(index, dataset.classes)) in stored:
                    targets[index], count = entries[index], count + entry.crowd.sum()
            splits[name] = dataclasses.replace(split, targets=targets)
    if count:
        warn(f"this run began before `difficult` and `ignore` were read, so it goes on using {count:,} such objects")
    return dataclasses.replace(dataset, splits=splits)


def held_out_by(card: Card, split: Split) -> np.ndarray:
    """Return a mask of the images of `split` that a model held out for validation. For old runs it is recomputed.

    Format versions 1 and 2 stored only the share and the seed.
    """
    assert card.holdout is not None
    if card.holdout.rule is None:
        return unpack_mask(card.holdout.mask, len(split))
    if card.holdout.rule == "v1":
        return held_out(dataclasses.replace(split, groups=None), card.holdout.fraction, card.holdout.seed)
    return held_out(grouped(split, card.read_options, _v2_copies)[0], card.holdout.fraction, card.holdout.seed)


def _v2_copies(split: Split, thumbnails: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    return near_identical_clusters(thumbnails, turned=False)[0] if len(split) <= _MAX_COMPARED_IMAGES else [], []


def _stamp(source: ImageSource, name: str, sampled: bool) -> str:
    source, name = source.locate(name)
    if not sampled and source.root.suffix.lower() == ".parquet":
        return f"in{source.root.stat().st_size}"
    try:
        if not ((size := source.size(name)) and sampled):
            return MISSING if size is None else str(size)
        with source.open(name) as file:
            start = file.read(_SAMPLE_BYTES)
            file.seek(max(len(start), size - _SAMPLE_BYTES))
            return f"{size}:{zlib.crc32(start + file.read()):x}"
    except OSError:
        return MISSING


def _crc(source: ImageSource, names: Sequence[str]) -> int:
    crc = 0
    for name in names:
        with contextlib.suppress(OSError), source.open(name) as file:
            while part := file.read(1 << 20):
                crc = zlib.crc32(part, crc)
    return crc
