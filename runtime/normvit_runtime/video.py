"""Reads and writes video through PyAV, which is the optional `video` extra."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.reader import MAX_PIXELS, open_file

# FFmpeg goes by a file's content, and would follow a playlist to other files and hosts.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf"
_TICKS_A_SECOND = 90_000
_BT_601 = 6


class Frame(NamedTuple):
    """Where a frame lies in its video."""

    number: int
    # Seconds since the first frame.
    time: float
    # The video's average frames a second.
    rate: Fraction


def read(path: str) -> Iterator[tuple[Image.Image, Frame]]:
    """Yield a video's frames as a player shows them, turned upright if a phone stored them on their side."""
    import av

    number, start = -1, None
    try:
        with open_file(path) as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as source:
            stream: Any = source.streams.best("video")
            if stream is not None:
                stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
                rate = stream.average_rate or stream.guessed_rate or Fraction(25)
                for number, frame in enumerate(source.decode(stream)):
                    time = float(number / rate) if frame.time is None else frame.time
                    start = time if start is None else start
                    yield frame.to_image().rotate(frame.rotation, expand=True), Frame(number, time - start, rate)
    except (av.FFmpegError, OSError, ValueError) as error:
        where = f" after frame {number}" if number >= 0 else ", or not a video"
        raise UnreadableImage(f"{path}: damaged{where} ({getattr(error, 'strerror', None) or error})") from error
    if number < 0:
        raise UnreadableImage(f"{path}: it holds no video frames")


@contextlib.contextmanager
def writing(path: Path, size: tuple[int, int], rate: Fraction) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds an image, at a time in seconds, to a new H.264 file in an MP4 container."""
    import av

    last_tick = -1

    def add(image: Image.Image, time: float) -> None:
        nonlocal last_tick
        frame = av.VideoFrame.from_image(image)
        # An encoder refuses times that do not rise, which some cameras write.
        frame.pts = last_tick = max(round(time * _TICKS_A_SECOND), last_tick + 1)
        frame.time_base = Fraction(1, _TICKS_A_SECOND)
        target.mux(stream.encode(frame))

    try:
        with path.open("wb") as file, av.open(file, "w", "mp4") as target:
            stream: Any = target.add_stream("h264", rate.limit_denominator(1001), {"preset": "veryfast", "crf": "20"})
            # The colour layout that every player knows needs even sides.
            stream.pix_fmt, stream.width, stream.height = "yuv420p", *(side + side % 2 for side in size)
            stream.codec_context.time_base, stream.codec_context.colorspace = Fraction(1, _TICKS_A_SECOND), _BT_601
            yield add
            target.mux(stream.encode())
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from error
