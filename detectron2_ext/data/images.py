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
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError, features

from detectron2_ext.data.bit_depth import is_deep, read_samples, to_8_bits
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.limits import MAX_PIXELS
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import atomic_write, cache_dir
from detectron2_ext.utils.progress import parallel

Image.MAX_IMAGE_PIXELS = MAX_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
PLUGIN_FORMATS = ("AVIF", "HEIF")  # their decoders are imported when the first such file is met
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
CACHE_VERSION = 2  # raise it whenever ImageInfo changes


class ImageInfo(NamedTuple):
    """What is cached about an image file. The fields but the first are those of Record.

    Attributes:
        stamp: The size and times of the file that the rest describes; empty when they prove nothing.
    """

    stamp: str
    width: int
    height: int
    digest: str
    deep: bool


class ImageError(InputError):
    """A file that cannot be used as an image: its `path`, and the `reason`."""

    def __init__(self, path: str | Path, reason: str):
        super().__init__(path, reason)
        self.path, self.reason = str(path), reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def read_image(path: str | Path, stretch: bool = True) -> np.ndarray:
    """The upright image as uint8 [H, W, 3] RGB. See `as_rgb`."""
    with open_image(path) as image:
        return as_rgb(image, stretch)


def as_rgb(image: Image.Image, stretch: bool = True) -> np.ndarray:
    """Any PIL image as upright uint8 [H, W, 3] RGB. What is transparent becomes white.

    With `stretch`, an image of more than 8 bits has the range that it uses mapped to 0..255.
    Without it, a 16-bit image keeps its high byte, which is what runs of format 1 were trained on.
    """
    samples = read_samples(image) if stretch and is_deep(image) else None
    if samples is None or image.format == "TIFF":
        image.load()  # Pillow turns a TIFF as it loads it, and drops the tag.
    orientation = _orientation(image)
    if samples is not None:
        alpha = samples[..., 3] >> 8 if samples.shape[2:] == (4,) else None
        image = Image.fromarray(to_8_bits(samples if alpha is None else samples[..., :3]))
        if alpha is not None:
            image.putalpha(Image.fromarray(alpha.astype(np.uint8)))
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    if image.mode.startswith("I"):  # Pillow's conversion clips 16 bits at 255.
        image = Image.fromarray((np.asarray(image).astype(np.int32).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        stretched = (values - values.min()) / (np.ptp(values) or 1)
        image = Image.fromarray((255 * stretched).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def inspect_images(records: Sequence[Record], stretch: bool = True) -> list[Record]:
    """The records with their upright size and digest. One error names the images that cannot be used.

    A record that comes with a size and no digest has it from its annotation, and must agree with it.
    """
    inspected, errors = usable_images(records, stretch)
    if errors:
        listed = join_truncated(errors, 10, "\n  ")
        raise InputError(f"{len(errors)} of {len(records)} images cannot be used:\n  {listed}")
    return inspected


def usable_images(records: Sequence[Record], stretch: bool = True) -> tuple[list[Record], list[ImageError]]:
    """Like `inspect_images`, but it returns the records that can be used, and an error for each other."""
    infos, errors = _infos([record.path for record in records], stretch)
    inspected = []
    for record in records:
        if record.path not in infos:
            continue
        _, width, height, digest, deep = infos[record.path]
        if record.width and not record.digest and (record.width, record.height) != (width, height):
            turned = (record.height, record.width) == (width, height)
            reason = (
                f"its annotation says {record.width} x {record.height} but the upright image "
                f"is {width} x {height}, so its boxes would be misplaced. "
                + ("Were they drawn without its EXIF rotation?" if turned else "Was it resized?")
            )
            errors.append(ImageError(record.path, reason))
        else:
            inspected.append(
                replace(record, width=width, height=height, digest=digest, deep=deep, stretch=stretch)
            )
    return inspected, errors


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open an image. Whatever goes wrong, now or while decoding, names the file."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, which scrambles a rotated one.
        with open(path, "rb") as file, Image.open(file, formats=_formats(file.peek(12))) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ImageError(path, f"over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        kinds = ", ".join(FORMATS + PLUGIN_FORMATS)
        raise ImageError(path, f"damaged, or not an image of a known kind ({kinds})") from None
    except NotImplementedError as error:
        raise ImageError(path, str(error)) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged: {error}"
        raise ImageError(path, cause) from None


def _formats(head: bytes) -> tuple[str, ...]:
    """The formats to try on a file that starts so. Its suffix is no guide: phones name HEIC files .jpg."""
    if head[4:8] != b"ftyp":
        return FORMATS
    _register_plugins()
    if head[8:11] == b"avi" and not (features.check("avif") or find_spec("pillow_avif")):
        raise NotImplementedError("this build of Pillow reads no AVIF: pip install pillow-avif-plugin")
    return PLUGIN_FORMATS


@cache
def _register_plugins() -> None:
    """libheif turns a HEIC upright and resets its EXIF tag. An AVIF's rotation is reported as that tag."""
    import_module("pi_heif").register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    import_module("PIL.AvifImagePlugin")
    if not features.check("avif") and find_spec("pillow_avif"):  # conda-forge builds Pillow without AVIF
        import_module("pillow_avif")


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # Viewers too show a picture with broken EXIF as it is stored.
        return 1


def _stamp(path: str) -> str:
    status = os.stat(path)
    settled = abs(time.time() - status.st_ctime) >= SETTLE_SECONDS
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if settled else ""


def _examine(path: str, stretch: bool) -> ImageInfo | ImageError:
    """Decode the whole file, since only that finds a truncated one."""
    try:
        with open_image(path) as image:
            stamp, size, deep = _stamp(path), image.size, is_deep(image)
            if deep and stretch and image.format == "TIFF":  # not every layout can be read in full
                read_samples(image)
            reduced = image.draft("L", (1, 1))  # A JPEG then decodes in grey at an eighth of its size.
            image.load()
            width, height = size if reduced else image.size
            if _orientation(image) in (5, 6, 7, 8):
                width, height = height, width
            return ImageInfo(stamp, width, height, file_digest(path)[:32], deep)
    except ImageError as error:
        return error.with_traceback(None)


def _infos(paths: Sequence[str], stretch: bool) -> tuple[dict[str, ImageInfo], list[ImageError]]:
    """Each path's ImageInfo, cached or new, and an error for each image that has none."""
    caches = {folder: _load_cache(folder) for folder in {os.path.dirname(path) for path in paths}}
    infos, errors, unknown = {}, [], []
    for path in dict.fromkeys(paths):
        try:
            stamp = _stamp(path)
        except (OSError, ValueError) as error:
            errors.append(ImageError(path, "missing" if isinstance(error, FileNotFoundError) else str(error)))
            continue
        folder, name = os.path.split(path)
        known = caches[folder].get(name)
        if known and known[0] == stamp:
            infos[path] = ImageInfo(*known)
        else:
            unknown.append(path)

    additions: dict[str, dict[str, ImageInfo]] = defaultdict(dict)
    results = parallel(lambda path: _examine(path, stretch), unknown, "Checking images")
    for path, result in zip(unknown, results, strict=True):
        if isinstance(result, ImageError):
            errors.append(result)
            continue
        infos[path] = result
        if result.stamp:
            folder, name = os.path.split(path)
            additions[folder][name] = result
    # Of two processes that write at once, one wins whole. The other's images are examined again some day.
    for folder, new in additions.items():
        with atomic_write(_cache_file(folder), durable=False) as file:
            file.write(json.dumps({**_load_cache(folder), **new}).encode())
    return infos, errors


def _cache_file(folder: str) -> Path:
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    return cache_dir("images") / f"{name}-{CACHE_VERSION}.json"


def _load_cache(folder: str) -> dict[str, list]:
    try:
        return json.loads(_cache_file(folder).read_bytes())
    except (OSError, ValueError):
        return {}
