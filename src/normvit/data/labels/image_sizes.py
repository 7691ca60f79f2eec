"""Checks that labels were drawn for the size and EXIF orientation that their images have."""

import contextlib
from collections.abc import Sequence

from normvit.data.labels.dataset import Split
from normvit.data.sources import ImageSource
from normvit_runtime.console import some_of
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.reader import opened, orientation

# This many headers are read before training. Any other image is checked when it is read.
_MAX_CHECKED = 5000


def size_and_orientation(source: ImageSource, file: str) -> tuple[tuple[int, int], int] | None:
    """Return an image's upright size and EXIF orientation, or None if it cannot be read."""
    with contextlib.suppress(UnreadableImage), opened(source.image(file)) as image:
        turn = orientation(image)
        return image.size[::-1] if turn > 4 else image.size, turn
    return None


def size_fault(stated: tuple[int, int] | None, upright: tuple[int, int], turn: int) -> str | None:
    """Return a message if the labels' `stated` size is neither the upright image's nor the stored one's."""
    if stated is None or stated == upright or (turn > 4 and stated == upright[::-1]):
        return None
    return f"the image is {upright[0]} x {upright[1]}, but its labels are for {stated[0]} x {stated[1]}"


def check_sizes(split: Split, faults: list[str], notes: list[str]) -> None:
    """Compare a sample of a split's images with the sizes that their Annotations state."""
    ambiguous = []
    for index in range(0, len(split), -(-len(split) // _MAX_CHECKED)):
        if header := size_and_orientation(split.source, split.files[index]):
            if fault := size_fault(split.targets[index].size, *header):
                faults.append(f"{split.path(index)}: {fault}. Export the labels again, or correct width and height.")
            elif len(split.targets[index].labels) and turn_keeps_size(*header):
                ambiguous.append(split.path(index))
    notes += orientation_notes(ambiguous)


def turn_keeps_size(size: tuple[int, int], turn: int) -> bool:
    """Return whether EXIF turns a photo without changing its size, so that labels could be for either orientation."""
    return 1 < turn <= 4 or (turn > 4 and size[0] == size[1])


def orientation_notes(paths: Sequence[str]) -> list[str]:
    """Return a note that names the photos whose labels could be for either orientation, if there are any."""
    note = (
        f"the orientation of the labels is ambiguous for {len(paths):,} photos that EXIF turns without changing their "
        f"size: {some_of(paths, 3)}. They are taken to be upright. Look at the samples of `normvit check`, and if "
        "labels lie off their objects, strip the orientation tag"
    )
    return [note] if paths else []
