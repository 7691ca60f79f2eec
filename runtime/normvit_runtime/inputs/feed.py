"""Turns whatever the user gave `predict` into a sequence of named images."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from normvit_runtime import video
from normvit_runtime.errors import NormvitError, UnreadableImage, require_extra
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.inputs.arrays import copied, is_tensor
from normvit_runtime.inputs.names import Stems
from normvit_runtime.inputs.paths import UNPACK_IT, files_named, is_archive, is_video

_FRAME_SUFFIX = "-{:07d}"


class Input(NamedTuple):
    """One image to predict on, or a video that has not been opened yet."""

    # Anything that `read_input` takes.
    image: Any
    # The relative name of its output files, without a suffix.
    stem: str
    path: str | None = None
    frame: video.Frame | None = None

    @property
    def own_stem(self) -> str:
        """The name of this image's output files, without a suffix. A video frame's has its number added."""
        return self.stem + _FRAME_SUFFIX.format(self.frame.number) if self.frame else self.stem


class Feed:
    """The inputs of one call. A list is checked at once; any other iterable is read only as far as it is used.

    Args:
        images: What the user gave.
        decoding: The model's decoding rules.
        is_lazy: Whether a generator of paths is read only as needed too. Otherwise it counts as a list.
        suffix_bytes: The longest suffix that an output file adds to a stem.
    """

    def __init__(self, images: Any, decoding: Decoding, is_lazy: bool = False, suffix_bytes: int = len(".json")):
        is_single = _is_path(images) or (_is_in_memory(images) and getattr(images, "ndim", 0) != 4)
        if is_single or not isinstance(images, Iterable):
            images = [images]
        if not isinstance(images, list | tuple) and (isinstance(images, Collection) or not is_lazy):
            images = _listed_if_paths(iter(images))
        self.decoding, self.suffix_bytes, self.is_list = decoding, suffix_bytes, isinstance(images, list | tuple)
        items = list(_expanded(images)) if self.is_list else []
        # Among images, an archive is skipped like any other unreadable file.
        if items and all(map(is_archive, items)):
            raise NormvitError(f"{items[0]} {UNPACK_IT}.")
        paths = [item for item in items if isinstance(item, str)]
        self._stems, self._lists_paths = Stems(paths), bool(paths)
        # The inputs that are known before any is read, so that their outputs can be checked.
        self.known = list(self._named(items))
        self.has_video = any(map(is_video, items))
        self._inputs: Iterable[Input] = self.known if self.is_list else self._named(_expanded(images))

    def _named(self, items: Iterable[Any]) -> Iterator[Input]:
        for index, item in enumerate(items):
            if isinstance(item, str):
                if is_video(item):
                    require_extra("video", "av")
                room = self.suffix_bytes + is_video(item) * len(_FRAME_SUFFIX.format(0))
                yield Input(item, self._stems.for_file(item, room), item)
            else:
                # Only a file's name can clash with these. An endless feed reserves none, to stay in constant memory.
                yield Input(item, self._stems.take(f"image-{index}") if self._lists_paths else f"image-{index}")

    def __iter__(self) -> Iterator[Input]:
        """Yield each image and video frame. One in memory is copied at once, as a camera may reuse its buffer."""
        for entry in self._inputs:
            try:
                if is_video(entry.path):
                    yield from (entry._replace(image=image, frame=frame) for image, frame in video.read(entry.image))
                else:
                    yield entry if entry.path else entry._replace(image=copied(entry.image, self.decoding))
            except UnreadableImage as error:
                yield entry._replace(image=error)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_in_memory(item: Any) -> bool:
    return isinstance(item, bytes | Image.Image | np.ndarray) or is_tensor(item)


def _listed_if_paths(items: Iterator[Any]) -> Iterable[Any]:
    """Return the items as a list if all are paths, and else as a lazy iterator, as images may share one buffer."""
    paths: list[Any] = []
    for item in items:
        if not _is_path(item):
            return itertools.chain(paths, [item], items)
        paths.append(item)
    return paths


def _expanded(items: Iterable[Any]) -> Iterator[Any]:
    """Yield the items, with each folder or glob replaced by its files."""
    for item in items:
        if not _is_path(item) and not _is_in_memory(item):
            raise NormvitError(f"Cannot predict on a {type(item).__name__}. Give paths, bytes, PIL images or arrays.")
        yield from files_named(os.path.expanduser(item)) if _is_path(item) else [item]
