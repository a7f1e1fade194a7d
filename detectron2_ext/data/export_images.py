"""How each image enters an export: as a link, as a copy, or encoded again."""

import os
import shutil
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import ExifTags, Image

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.decoding import PLUGIN_FORMATS, open_image, read_image

JPEG_END = b"\xff\xd9"
# Generous figures for photos, from which the size of an image that is encoded again is estimated.
BYTES_PER_PIXEL = {".jpg": 1, ".png": 2}


class ExportedImage(NamedTuple):
    """The plan for one image.

    Attributes:
        source: The original's path.
        suffix: Of the new file: .jpg or .png.
        action: How the new file is made.
        size: The bytes that it will take; an estimate for "encode".
    """

    source: str
    suffix: str
    action: Literal["link", "copy", "encode"]
    size: int

    def write(self, target: Path) -> None:
        if self.action == "link":
            target.symlink_to(os.path.abspath(self.source))
        elif self.action == "copy":
            shutil.copyfile(self.source, target)
        else:
            Image.fromarray(read_image(self.source)).save(target, quality=95, subsampling=0)


def plan_image(record: Record, link: bool, only_jpeg: bool) -> ExportedImage:
    """What to do with an inspected record's image.

    Tools disagree about EXIF rotation and unusual pixels, so only upright 8-bit files stay as they are.
    """
    with open_image(record.path) as image:
        jpeg = image.format in ("JPEG", "MPO")
        suffix = (
            ".jpg" if jpeg or only_jpeg or image.format in PLUGIN_FORMATS else ".png"
        )  # photos stay small
        wanted_format = jpeg or (image.format == "PNG" and not only_jpeg)
        # The mode does not tell the depth: Pillow opens a 16-bit colour PNG as RGB.
        if not wanted_format or record.deep or not _is_upright_rgb_or_grey(image):
            size = record.width * record.height * BYTES_PER_PIXEL[suffix]
            return ExportedImage(record.path, suffix, "encode", size)
    # Ultralytics saves over a JPEG that has bytes after its end marker, and would do so through a link.
    if link and (not jpeg or _ends_with(record.path, JPEG_END)):
        return ExportedImage(record.path, suffix, "link", 0)
    return ExportedImage(record.path, suffix, "copy", os.path.getsize(record.path))


def _is_upright_rgb_or_grey(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "L") or image.has_transparency_data:
        return False
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except (SyntaxError, struct.error):  # Another tool may read a rotation from broken EXIF, or fail on it.
        return False


def _ends_with(path: str, ending: bytes) -> bool:
    with open(path, "rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
