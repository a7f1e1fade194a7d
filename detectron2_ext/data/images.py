"""Inspecting images: each is decoded once, to learn its upright size and that it is whole."""

import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detectron2_ext.data.bit_depth import is_deep, read_samples
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.decoding import ImageError, as_rgb, open_image, read_image, upright_size
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import atomic_write, cache_dir
from detectron2_ext.utils.progress import parallel

__all__ = ["ImageError", "as_rgb", "inspect_images", "read_image", "usable_images"]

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


def inspect_images(records: Sequence[Record], stretch: bool = True) -> list[Record]:
    """The records with their upright size and digest. One error names the images that cannot be used.

    A record that comes with a size and no digest has it from its annotation, and must agree with it.
    """
    inspected, errors = usable_images(records, stretch)
    if errors:
        listed = join_truncated(errors, 10, "\n  ")
        raise InputError(f"{len(errors)} of {len(records)} images cannot be used:\n  {listed}")
    return inspected


def usable_images(
    records: Sequence[Record], stretch: bool = True, quick: bool = False
) -> tuple[list[Record], list[ImageError]]:
    """Like `inspect_images`, but it returns the records that can be used, and an error for each other.

    With `quick`, a JPEG that has its end marker is not decoded, so reading it later may still fail.
    """
    infos, errors = _infos([record.path for record in records], stretch, quick)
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


def _stamp(path: str) -> str:
    status = os.stat(path)
    settled = abs(time.time() - status.st_ctime) >= SETTLE_SECONDS
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if settled else ""


def _examine(path: str, stretch: bool, quick: bool) -> ImageInfo | ImageError:
    """Decode the whole file, since only that finds every truncated one."""
    try:
        with open_image(path) as image:
            stamp, size, deep = _stamp(path), image.size, is_deep(image)
            if deep and stretch and image.format == "TIFF":  # not every layout can be read in full
                read_samples(image)
            is_jpeg = image.draft("L", (1, 1))  # A JPEG then decodes in grey at an eighth of its size.
            if not (quick and is_jpeg and _has_end_marker(path)):
                image.load()
            width, height = upright_size(image, size if is_jpeg else image.size)
            return ImageInfo(stamp, width, height, file_digest(path)[:32], deep)
    except ImageError as error:
        return error.with_traceback(None)


def _has_end_marker(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(-2, os.SEEK_END)
        return file.read() == b"\xff\xd9"


def _infos(paths: Sequence[str], stretch: bool, quick: bool) -> tuple[dict[str, ImageInfo], list[ImageError]]:
    """Each path's ImageInfo, cached or new, and an error for each image that has none."""
    caches = {
        folder: (_load_cache(folder, quick=True) if quick else {}) | _load_cache(folder, quick=False)
        for folder in {os.path.dirname(path) for path in paths}
    }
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
    results = parallel(lambda path: _examine(path, stretch, quick), unknown, "Checking images")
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
        with atomic_write(_cache_file(folder, quick), durable=False) as file:
            file.write(json.dumps({**_load_cache(folder, quick), **new}).encode())
    return infos, errors


def _cache_file(folder: str, quick: bool = False) -> Path:
    """Quick checks are kept apart, since they do not show that a file is whole."""
    name = hashlib.sha256(os.fsencode(folder) + b"\0quick" * quick).hexdigest()[:32]
    return cache_dir("images") / f"{name}-{CACHE_VERSION}.json"


def _load_cache(folder: str, quick: bool) -> dict[str, list]:
    try:
        return json.loads(_cache_file(folder, quick).read_bytes())
    except (OSError, ValueError):
        return {}
