"""Reading a video's frames upright, and writing pictures as a video. Both need PyAV."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detectron2_ext.data.decoding import ImageError
from detectron2_ext.data.our_output import MARK
from detectron2_ext.utils.files import atomic_write

TICK = Fraction(1, 1000)  # of a second: the unit of time in a written video
BARE_RATE = 25  # frames a second of a stream that states none, as in FFmpeg


class Frame(NamedTuple):
    seconds: float  # since the first frame
    pixels: np.ndarray  # uint8 [H, W, 3] RGB, as a player shows them


@contextmanager
def _open(path: str | Path) -> Iterator[Any]:
    """Whatever goes wrong, now or while decoding, is an ImageError."""
    if not find_spec("av"):
        raise ImageError(path, "reading a video needs PyAV: pip install av")
    import av

    try:
        # A playlist can bear a video's name. With no protocol allowed, it opens no other file or address.
        with (
            open(path, "rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            yield container
    except (av.FFmpegError, OSError) as error:
        raise ImageError(path, f"damaged, or not a video of a known kind ({error.strerror})") from None


def expected_frames(path: str | Path, fps: float) -> int:
    """About how many frames `read_frames` gives. It raises ImageError if not even the first can be read."""
    with _open(path) as container:
        if not next(_decoded(container), None):
            raise ImageError(path, "it holds no video frame")
        rate = container.streams.best("video").average_rate or BARE_RATE
        return math.ceil((container.duration or 0) / 1e6 * min(fps or rate, rate))


def read_frames(path: str | Path, fps: float) -> Iterator[Frame]:
    """The first frame in each 1 / `fps` of a second, or every frame if `fps` is 0. It raises ImageError."""
    last_slot = -1
    with _open(path) as container:
        for index, (seconds, frame, aspect) in enumerate(_decoded(container)):
            slot = math.floor((seconds + TICK / 2) * fps) if fps else index
            if slot > last_slot:
                last_slot = slot
                pixels = frame.to_ndarray(width=round(frame.width * aspect), format="rgb24")
                yield Frame(seconds, _upright(pixels, frame))


def _decoded(container: Any) -> Iterator[tuple[float, Any, float]]:
    """Each frame with its time and the aspect ratio of its pixels. A bare stream has a rate, but no times."""
    if stream := container.streams.best("video"):
        start = None
        for index, frame in enumerate(container.decode(stream)):
            time = index / (stream.guessed_rate or BARE_RATE) if frame.time is None else frame.time
            start = time if start is None else start
            yield float(time - start), frame, stream.sample_aspect_ratio or 1


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Phones store frames as the sensor gave them. A matrix shows (x, y) at (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


@contextmanager
def write_video(path: Path, fps: float) -> Iterator[Callable[[Image.Image, float], None]]:
    """A marked MP4. The block adds each picture with its time in seconds, about `fps` a second if not 0."""
    import av

    with atomic_write(path, durable=False) as file, av.open(file, "w", "mp4") as container:
        container.metadata["comment"] = MARK.decode()
        codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
        rate = Fraction(min(max(fps or 30, 0.1), 240)).limit_denominator(1000)
        stream: Any = container.add_stream(codec, rate, {"preset": "veryfast", "bf": "0"}, time_base=TICK)
        stream.codec_context.time_base = TICK
        last_tick = -1

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal last_tick
            if last_tick < 0:  # players need even sides
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            frame.pts = last_tick = max(round(seconds / TICK), last_tick + 1)
            frame.time_base = TICK
            container.mux(stream.encode(frame))

        yield add
        if last_tick >= 0:
            container.mux(stream.encode())


def is_marked_video(path: str | Path) -> bool:
    """Whether `write_video` wrote it. Its comment is the last thing in the file."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-200, os.SEEK_END)
        return MARK in file.read()
    return False
