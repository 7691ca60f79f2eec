"""Collects the objects that a format reads, image by image, into a data set."""

import contextlib
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.boxes import OVERRUN_LIMIT, Box, OverrunLimit, clipped, overruns
from normvit.data.labels.collectors import case_notes
from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.image_sizes import check_sizes, size_and_orientation
from normvit.data.labels.objects import Annotations, ObjectSplit
from normvit.data.labels.split_names import splits_of
from normvit.data.sources import ImageSource
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical


class LabelledObject(NamedTuple):
    """One labelled object, in pixels. `shape` is COCO's polygons or RLE. A `crowd` is neither learned nor scored."""

    name: str
    box: Box
    shape: Any = None
    crowd: bool = False


def class_name(value: object) -> str:
    """Return a label from a JSON or XML file as text. Null, NaN and anything but text or a number give ""."""
    return canonical(str(value)) if isinstance(value, str | int | float) and value == value else ""


def is_ignored(fields: Mapping[str, Any]) -> bool:
    """Return whether an object's fields say that it is neither to be learned nor scored."""
    return any(str(fields.get(flag)).lower() in ("1", "1.0", "true") for flag in ("iscrowd", "ignore", "difficult"))


class ObjectCollector:
    """Collects each image's objects, clips their boxes and numbers their classes.

    With `lenient`, repeated images and objects are kept, as pycocotools scores them, and any boxes may overrun.
    """

    def __init__(self, source: ImageSource, lenient: bool = False) -> None:
        self.source, self.lenient, self.notes, self.faults = source, lenient, list[str](), list[str]()
        # The classes that the format declares, with their ids. Any others follow in the order of their names.
        self.classes: dict[str, int] = {}
        # How often each change was made to the labels, by a phrase that follows the count in a note.
        self.changes = Counter[str]()
        self._positions: dict[str, int] = {}
        self._entries: list[tuple[str | None, str, Annotations]] = []
        self._added: set[tuple[str | None, str]] = set()
        self._box_count, self._overrun_images = 0, list[str]()

    @contextlib.contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Record an error in parsing a label file as a fault, and go on."""
        try:
            yield
        except NormvitError as error:
            self.faults.append(f"{str(error).removesuffix('.')}.")
        except (KeyError, TypeError, ValueError) as error:
            self.faults.append(f"{self.source.path(file)}: {error}{' is missing' * isinstance(error, KeyError)}.")

    def size(self, file: str) -> tuple[int, int] | None:
        """Return the upright image's size, or None for an unreadable one, which is reported when it is read."""
        return (size_and_orientation(self.source, file) or [None])[0]

    def add(
        self,
        file: str,
        size: tuple[int, int] | None,
        objects: Iterable[LabelledObject],
        split: str | None = None,
        image_id: Any = None,
    ) -> None:
        """Add an image, whose objects are labelled for this `size`. Without `split`, the file's folders give it."""
        if (split, file) in self._added and self.lenient:
            self.changes["images are listed again under another id, and count again with that id's objects"] += 1
        elif (split, file) in self._added:
            self.faults.append(f"{self.source.path(file)} has two label files. Keep one.")
        self._added.add((split, file))
        kept: dict[Any, tuple[LabelledObject, bytes | None]] = {}
        for index, one in enumerate(objects):
            self._box_count += 1
            if one.crowd and not self.lenient:
                self.changes["objects are marked as crowds, ignored or difficult, and are not learned or scored"] += 1
            self._overrun_images += [file] if size and not self.lenient and overruns(one.box, size) else []
            if box := clipped(one.box, size, self.changes):
                shape = pickle.dumps(one.shape) if one.shape else None
                key = index if self.lenient else (one.name, one.box, shape, one.crowd)
                # The last copy stays, since later shapes are painted over earlier ones.
                if kept.pop(key, None):
                    self.changes["objects repeat another exactly and are dropped"] += 1
                kept[key] = one._replace(box=box), shape
        entry = Annotations(
            len(self._entries) + 1 if image_id is None else image_id,
            size,
            np.array([one.box for one, _ in kept.values()], np.float32).reshape(-1, 4),
            np.array([self._positions.setdefault(o.name, len(self._positions)) for o, _ in kept.values()], np.int32),
            np.array([one.crowd for one, _ in kept.values()], bool),
            tuple(shape for _, shape in kept.values()),
        )
        self._entries.append((split, file, entry))

    def dataset(self, layout: str, label_files: Iterable[str], limit: OverrunLimit = OVERRUN_LIMIT) -> DataSet:
        """Build the data set, recording an error in it if too many boxes reach outside their image, by `limit`."""
        if len(self._overrun_images) >= max(limit.boxes, limit.share * self._box_count):
            self.faults.append(
                f"{len(self._overrun_images):,} of {self._box_count:,} boxes reach far outside their image, as in "
                f"{self.source.path(self._overrun_images[0])}. {limit.advice}"
            )
        notes = self.notes + [f"{count:,} {change}" for change, count in self.changes.items()]
        if not (members := self._by_split(notes)):
            reasons = " ".join(self.faults[:3] or [f"{note}." for note in notes])
            raise NormvitError(f"The {layout} labels in {self.source.root} hold no usable object. {reasons}".strip())
        added = sorted(self._positions.keys() - self.classes.keys())
        ids = self.classes | {name: key for key, name in enumerate(added, max(self.classes.values(), default=0) + 1)}
        order, has_masks = {name: index for index, name in enumerate(ids)}, _has_masks(members.values(), notes)
        position, splits = np.array([order[name] for name in self._positions], np.int32), dict[str, Split]()
        for split, own in members.items():
            entries = [e._replace(labels=position[e.labels], shapes=e.shapes if has_masks else None) for _, e in own]
            splits[split] = ObjectSplit(self.source, Names(file for file, _ in own), objects_array(entries))
            check_sizes(splits[split], self.faults, notes)
            if all(entry.crowd.all() for entry in entries):
                self.faults.append(
                    f"Every object of the {split} split in {self.source.root} is a crowd, or is marked ignore or "
                    "difficult, and those are neither learned nor scored. Set the flag to 0."
                )
        notes += case_notes(list(ids))
        found = layout, self.source.root, list(ids), splits, notes, self.faults, list(ids.values())
        return DataSet(*found, has_masks=has_masks, label_files=Names(label_files))

    def _by_split(self, notes: list[str]) -> dict[str, list[tuple[str, Annotations]]]:
        """Return the images of each split that has any object."""
        by_folder = splits_of(parent_of(file) for _, file, _ in self._entries)
        members: dict[str, list[tuple[str, Annotations]]] = {}
        for stated, file, entry in self._entries:
            if split := stated or by_folder[parent_of(file)]:
                members.setdefault(split, []).append((file, entry))
        empty = [split for split, own in members.items() if not any(len(entry.labels) for _, entry in own)]
        notes += [f"the {split} split has no objects and is left out" for split in empty if split != "all"]
        return {split: own for split, own in members.items() if split not in empty}


def _has_masks(splits: Iterable[list[tuple[str, Annotations]]], notes: list[str]) -> bool:
    """Return whether masks are learned: at least half the objects have one, and some in every split."""
    masked = [[bool(shape) for _, entry in own for shape in entry.shapes or ()] for own in splits]
    count, total = sum(map(sum, masked)), sum(map(len, masked))
    if (learned := 2 * count >= total and all(map(any, masked))) and count < total:
        notes.append(f"{total - count:,} objects have no mask, so their box stands in")
    elif count and not learned:
        notes.append(f"only {count:,} of {total:,} objects have a mask, so boxes are learned")
    return learned
