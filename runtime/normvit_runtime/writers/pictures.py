"""Writes what `predict --out` gives: an overlay of each image or video, and a segmenter's masks."""

import contextlib
import glob
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from normvit_runtime import video
from normvit_runtime.drawing.files import encoded
from normvit_runtime.files.outputs import OutputFolder
from normvit_runtime.inputs.arrays import read_input
from normvit_runtime.inputs.feed import Feed, Input
from normvit_runtime.inputs.paths import is_video
from normvit_runtime.tasks.prediction import Prediction

_LONGEST_JPEG_SIDE = 65_000


def fresh_folder(stem: str) -> Path:
    """Return the first of stem, stem-2, stem-3 and so on that does not exist."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


class PictureFolder(contextlib.ExitStack):
    """The output folder. It is a context manager, as a video stays open until its last frame."""

    def __init__(self, path: Path, feed: Feed, has_masks: bool) -> None:
        super().__init__()
        self.folder, self.decoding = OutputFolder(path), feed.decoding
        self._add_frame: Callable[[Image.Image, float], None]
        if has_masks:
            # Predicted masks among the user's own would pass for labels.
            self.folder.check_subfolder("masks")
        self.folder.check(name for entry in feed.known for name in self._planned(entry, has_masks))

    def _planned(self, entry: Input, has_masks: bool) -> Iterator[str]:
        """Yield the files that an input would replace."""
        yield f"overlays/{entry.stem}.{'mp4' if is_video(entry.path) else 'jpg'}"
        if has_masks and is_video(entry.path):
            pattern = f"masks/{glob.escape(entry.stem)}-[0-9]*.png"
            yield from (Path(name).as_posix() for name in glob.glob(pattern, root_dir=self.folder.path))
        elif has_masks:
            yield f"masks/{entry.stem}.png"

    def write(self, entry: Input, prediction: Prediction) -> dict[str, str]:
        """Write one image's files, and return their paths by kind."""
        drawn = prediction.drawn(read_input(entry.image, None, self.decoding))
        if entry.frame:
            written = {"overlay": self._write_frame(f"overlays/{entry.stem}.mp4", drawn, entry.frame)}
        else:
            suffix, kind = ("jpg", "JPEG") if max(drawn.size) <= _LONGEST_JPEG_SIDE else ("png", "PNG")
            written = {"overlay": self.folder.write(f"overlays/{entry.stem}.{suffix}", encoded(drawn, kind))}
        for name, image in prediction.images().items():
            written[name] = self.folder.write(f"{name}s/{entry.own_stem}.png", encoded(image, "PNG"))
        return written

    def _write_frame(self, name: str, image: Image.Image, frame: video.Frame) -> str:
        if frame.number == 0:
            self.close()
            partial = self.enter_context(self.folder.writing(name))
            self._add_frame = self.enter_context(video.writing(partial, image.size, frame.rate))
        self._add_frame(image, frame.time)
        return str(self.folder.path / name)
