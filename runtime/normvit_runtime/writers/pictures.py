"""Writes what `predict --out` gives: an overlay of each image or video, and a segmenter's masks."""

import contextlib
import glob
from collections.abc import Generator, Iterator
from fractions import Fraction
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
_VideoWriter = Generator[None, tuple[Image.Image, float], None]


class PictureFolder:
    """The folder for overlays and masks. Call `close` at the end, as a video stays open for more frames."""

    def __init__(self, path: Path, feed: Feed, has_masks: bool) -> None:
        self.folder, self.decoding = OutputFolder(path), feed.decoding
        self._video: _VideoWriter | None = None
        if has_masks:
            # Predicted masks among the user's own would pass for labels.
            self.folder.check_subfolder("masks")
        self.folder.check(name for entry in feed.known for name in self._planned(entry, has_masks))

    def _planned(self, entry: Input, has_masks: bool) -> Iterator[str]:
        """Yield the paths of the overlay and masks that writing an input's results would overwrite."""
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
        if frame.number == 0 or self._video is None:
            self.close()
            self._video = self._video_writer(name, image.size, frame.rate)
            next(self._video)
        self._video.send((image, frame.time))
        return str(self.folder.path / name)

    def _video_writer(self, name: str, size: tuple[int, int], rate: Fraction) -> _VideoWriter:
        """A coroutine that writes each (image, time) sent to it to a video. Only a write error discards the file."""
        with (
            self.folder.writing(name) as partial,
            video.writing(partial, size, rate) as add_frame,
            contextlib.suppress(GeneratorExit),
        ):
            while True:
                add_frame(*(yield))

    def close(self) -> None:
        """Finish the open video, with the frames that it has so far."""
        if self._video:
            self._video.close()
