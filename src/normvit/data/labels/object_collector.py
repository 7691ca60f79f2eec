"""Gathers the objects that a format reads, image by image, and checks them against their images."""

import contextlib
import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.boxes import OTHER_FRAME, Box, Misreading, clipped, is_far_out
from normvit.data.labels.collectors import case_notes
from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.objects import Annotations, ObjectSplit, frame_fault
from normvit.data.labels.split_names import splits_of
from normvit.data.sources import ImageSource
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError, UnreadableImage
from normvit_runtime.images.reader import opened, orientation

# Headers read before training. Any other image is checked when it is read.
_MOST_FRAMES_CHECKED = 5000


class Labelled(NamedTuple):
    """One object, in pixels. `shape` is COCO's polygons or run lengths."""

    name: str
    box: Box
    shape: Any = None
    crowd: bool = False


class ObjectCollector:
    """`classes` are the names that are known beforehand, with their ids. Any others follow in the order of names."""

    def __init__(self, source: ImageSource, classes: dict[str, int] | None = None) -> None:
        self.source, self.classes = source, classes or {}
        self.notes: list[str] = []
        self.faults: list[str] = []
        self.oddities = Counter[str]()
        self._positions: dict[str, int] = {}
        self._entries: dict[str, Annotations] = {}
        self._splits: dict[str, str] = {}
        self._box_count = 0
        # The image of each box that is far out of range.
        self._far_out: list[str] = []

    def size(self, file: str) -> tuple[int, int] | None:
        """Of the upright image. One that is unreadable is named and skipped when it is read."""
        frame = _frame(self.source, file)
        return frame and frame[0]

    def add(
        self, file: str, size: tuple[int, int] | None, objects: Iterable[Labelled], split: str | None = None
    ) -> None:
        """`size` is the frame that the objects are in. Without `split`, the file's folders tell."""
        if file in self._entries:
            self.faults.append(f"{self.source.path(file)} has two label files. Keep one.")
        objects = list(objects)
        self._box_count += len(objects)
        self._far_out += [file for one in objects if size and is_far_out(one.box, size)]
        kept = [(one, box) for one in objects if (box := clipped(one.box, size, self.oddities))]
        self._entries[file] = Annotations(
            len(self._entries) + 1,
            size,
            np.array([box for _, box in kept], np.float32).reshape(-1, 4),
            np.array([self._positions.setdefault(one.name, len(self._positions)) for one, _ in kept], np.int32),
            np.array([one.crowd for one, _ in kept], bool),
            tuple(pickle.dumps(one.shape) if one.shape else None for one, _ in kept),
        )
        if split:
            self._splits[file] = split

    def dataset(self, layout: str, label_files: Iterable[str], misreading: Misreading = OTHER_FRAME) -> DataSet:
        if len(self._far_out) >= max(misreading.least, misreading.share * self._box_count):
            self.faults.append(
                f"{len(self._far_out):,} of {self._box_count:,} boxes reach far outside their image, as in "
                f"{self.source.path(self._far_out[0])}. {misreading.cause}"
            )
        notes = self.notes + [f"{count:,} {oddity}" for oddity, count in self.oddities.items()]
        shapes = [shape for entry in self._entries.values() for shape in entry.shapes or ()]
        if not shapes:
            reasons = " ".join([*self.faults[:3], *(f"{note}." for note in notes)])
            raise NormvitError(f"The {layout} labels in {self.source.root} hold no usable object. {reasons}".strip())
        has_masks = 2 * shapes.count(None) <= len(shapes)
        if has_masks and None in shapes:
            notes.append(f"{shapes.count(None):,} objects have no mask, so their box stands in")
        elif not has_masks and any(shapes):
            notes.append(
                f"only {sum(map(bool, shapes)):,} of {len(shapes):,} objects have a mask, so boxes are learned"
            )
        added = sorted(set(self._positions) - set(self.classes))
        ids = self.classes | {name: key for key, name in enumerate(added, max(self.classes.values(), default=0) + 1)}
        order = {name: index for index, name in enumerate(ids)}
        position = np.array([order[name] for name in self._positions], np.int32)
        by_folder = splits_of({parent_of(file) for file in self._entries})
        members: dict[str, dict[str, Annotations]] = {}
        for file, entry in self._entries.items():
            if split := self._splits.get(file) or by_folder[parent_of(file)]:
                shaped = entry.shapes if has_masks else None
                members.setdefault(split, {})[file] = entry._replace(labels=position[entry.labels], shapes=shaped)
        splits: dict[str, Split] = {}
        for split, entries in members.items():
            if any(len(entry.labels) for entry in entries.values()):
                splits[split] = made = ObjectSplit(self.source, Names(entries), objects_array(list(entries.values())))
                check_frames(made, self.faults, notes)
            else:
                notes.append(f"the {split} split has no objects and is left out")
        if not splits:
            raise NormvitError(f"No split of {self.source.root} has an object. Move the labelled images into one.")
        notes += case_notes(list(ids))
        return DataSet(
            layout,
            self.source.root,
            list(ids),
            splits,
            notes,
            self.faults,
            list(ids.values()),
            has_masks=has_masks,
            label_files=Names(label_files),
        )


def _frame(source: ImageSource, file: str) -> tuple[tuple[int, int], int] | None:
    """The upright size, and the EXIF orientation."""
    with contextlib.suppress(UnreadableImage), opened(source.image(file)) as image:
        turn = orientation(image)
        return image.size[::-1] if turn > 4 else image.size, turn
    return None


def check_frames(split: ObjectSplit, faults: list[str], notes: list[str]) -> None:
    doubtful = []
    for index in range(0, len(split), -(-len(split) // _MOST_FRAMES_CHECKED)):
        if frame := _frame(split.source, split.files[index]):
            entry: Annotations = split.targets[index]
            if fault := frame_fault(entry.size, *frame):
                faults.append(
                    f"{split.path(index)}: {fault}. Export the labels for these images, or mend width and height."
                )
            elif len(entry.labels) and frame_is_ambiguous(*frame):
                doubtful.append(split.path(index))
    notes += frame_notes(doubtful)


def frame_is_ambiguous(size: tuple[int, int], turn: int) -> bool:
    """Whether a photo has the same size before and after its EXIF turn, so that its labels could be for either."""
    return 1 < turn <= 4 or (turn > 4 and size[0] == size[1])


def frame_notes(paths: Sequence[str]) -> list[str]:
    note = (
        f"the frame of the labels is ambiguous for {len(paths):,} photos whose EXIF orientation leaves their size the "
        f"same: {some_of(paths, 3)}. They are taken to be upright. Look at the samples of `normvit check`, and if "
        "labels lie off their objects, strip the orientation tag"
    )
    return [note] if paths else []
