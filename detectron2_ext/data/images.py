"""The one image reader, so that proposals, boxes and pictures share one frame."""

import hashlib
import json
import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.limits import MAX_PIXELS
from detectron2_ext.errors import InputError, some
from detectron2_ext.files import atomic_write, cache_dir
from detectron2_ext.progress import parallel

Image.MAX_IMAGE_PIXELS = MAX_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# By EXIF orientation. From 5 on, width and height change places.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# File clocks can be this coarse, so a younger file could change again and keep its time stamps.
SETTLE_SECONDS = 2


class Facts(NamedTuple):
    stamp: str  # size and times of the file that the rest describes; empty when they prove nothing
    width: int
    height: int
    digest: str


def read_image(path: str | Path) -> np.ndarray:
    """The upright image as uint8 [H, W, 3] RGB."""
    with _opened(path) as image:
        return as_rgb(image)


def as_rgb(image: Image.Image) -> np.ndarray:
    """Any PIL image as upright uint8 [H, W, 3] RGB. What is transparent becomes white."""
    image.load()  # Pillow turns a TIFF as it loads it, and drops the tag.
    if (orientation := _orientation(image)) in TURNS:
        image = image.transpose(TURNS[orientation])
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255.
        image = Image.fromarray((np.asarray(image).astype(np.int32).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        stretched = (values - values.min()) / (np.ptp(values) or 1)
        image = Image.fromarray((255 * stretched).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def inspect_images(records: Sequence[Record]) -> list[Record]:
    """The records with their upright size and digest. One error names the images that cannot be used.

    A record that comes with a size and no digest has it from its annotation, and must agree with it.
    """
    facts, problems = _facts([record.path for record in records])
    inspected = []
    for record in records:
        if record.path not in facts:
            continue
        _, width, height, digest = facts[record.path]
        if record.width and not record.digest and (record.width, record.height) != (width, height):
            turned = (record.height, record.width) == (width, height)
            problems.append(
                f"{record.path}: its annotation says {record.width} x {record.height} but the upright image "
                f"is {width} x {height}, so its boxes would be misplaced. "
                + ("Were they drawn without its EXIF rotation?" if turned else "Was it resized?")
            )
        inspected.append(replace(record, width=width, height=height, digest=digest))
    if problems:
        listed = some(problems, 10, "\n  ")
        raise InputError(f"{len(problems)} of {len(records)} images cannot be used:\n  {listed}")
    return inspected


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    """Open an image. Whatever goes wrong, now or while decoding, names the file."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: damaged, or not an image of a known kind ({', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged: {error}"
        raise InputError(f"{path}: {cause}") from None


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # Viewers too show a picture with broken EXIF as it is stored.
        return 1


def _stamp(path: str) -> str:
    status = os.stat(path)
    settled = abs(time.time() - status.st_ctime) >= SETTLE_SECONDS
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if settled else ""


def _examine(path: str) -> Facts | InputError:
    """Decode the whole file, since only that finds a truncated one."""
    stamp = _stamp(path)
    try:
        with _opened(path) as image, open(path, "rb") as file:
            size = image.size
            reduced = image.draft("L", (1, 1))  # A JPEG then decodes in grey at an eighth of its size.
            image.load()
            width, height = size if reduced else image.size
            if _orientation(image) in (5, 6, 7, 8):
                width, height = height, width
            return Facts(stamp, width, height, hashlib.file_digest(file, "sha256").hexdigest()[:32])
    except InputError as error:
        return error


def _facts(paths: Sequence[str]) -> tuple[dict[str, Facts], list[str]]:
    """Facts by path, remembered or new, and a message for each image that has none."""
    memories = {folder: _recall(folder) for folder in {os.path.dirname(path) for path in paths}}
    facts, problems, unknown = {}, [], []
    for path in dict.fromkeys(paths):
        try:
            stamp = _stamp(path)
        except (OSError, ValueError) as error:
            problems.append(f"{path}: {'missing' if isinstance(error, FileNotFoundError) else error}")
            continue
        folder, name = os.path.split(path)
        known = memories[folder].get(name)
        if known and known[0] == stamp:
            facts[path] = Facts(*known)
        else:
            unknown.append(path)

    news: dict[str, dict[str, Facts]] = defaultdict(dict)
    for path, result in zip(unknown, parallel(_examine, unknown, "Checking images"), strict=True):
        if isinstance(result, InputError):
            problems.append(str(result))
            continue
        facts[path] = result
        if result.stamp:
            folder, name = os.path.split(path)
            news[folder][name] = result
    # Of two processes that write at once, one wins whole. The other's images are examined again some day.
    for folder, new in news.items():
        with atomic_write(_memory_file(folder), durable=False) as file:
            file.write(json.dumps({**_recall(folder), **new}).encode())
    return facts, problems


def _memory_file(folder: str) -> Path:
    return cache_dir("images") / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"


def _recall(folder: str) -> dict[str, list]:
    try:
        return json.loads(_memory_file(folder).read_bytes())
    except (OSError, ValueError):
        return {}
