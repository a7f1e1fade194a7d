"""The one image reader, so that proposals, boxes and pictures share one frame."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError, features
from PIL.JpegImagePlugin import JpegImageFile

from detectron2_ext.data.bit_depth import is_deep, read_samples, to_8_bits
from detectron2_ext.data.limits import MAX_PIXELS
from detectron2_ext.utils.errors import InputError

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


class ImageError(InputError):
    """A file that cannot be used as an image: its `path`, and the `reason`."""

    def __init__(self, path: str | Path, reason: str):
        super().__init__(path, reason)
        self.path, self.reason = str(path), reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def read_image(
    path: str | Path, stretch: bool = True, reduction: int = 1, content: bytes | None = None
) -> np.ndarray:
    """The upright image as uint8 [H, W, 3] RGB. See `as_rgb`, and `open_image` for `content`.

    A `reduction` of 2, 4 or 8 shrinks a JPEG by that factor as it is decoded. Other formats keep their size.
    """
    with open_image(path, content) as image:
        if reduction > 1 and isinstance(image, JpegImageFile):
            drafted = image.draft(None, (image.width // reduction or 1, image.height // reduction or 1))
            if drafted and (box := drafted[1])[2:] != image.size:  # the last row or column is partly padding
                return as_rgb(image.resize(image.size, Image.Resampling.BICUBIC, box))
        return as_rgb(image, stretch)


def jpeg_size(path: str | Path) -> tuple[int, int] | None:
    """A JPEG's upright width and height, from its header alone. None for another format."""
    with open_image(path) as image:
        return upright_size(image, image.size) if isinstance(image, JpegImageFile) else None


def upright_size(image: Image.Image, size: tuple[int, int]) -> tuple[int, int]:
    """`size` once the image is turned."""
    return size[::-1] if orientation_of(image) in (5, 6, 7, 8) else size


def as_rgb(image: Image.Image, stretch: bool = True) -> np.ndarray:
    """Any PIL image as upright uint8 [H, W, 3] RGB. What is transparent becomes white.

    With `stretch`, an image of more than 8 bits has the range that it uses mapped to 0..255.
    Without it, a 16-bit image keeps its high byte, which is what runs of format 1 were trained on.
    """
    samples = read_samples(image) if stretch and is_deep(image) else None
    if samples is None or image.format == "TIFF":
        image.load()  # Pillow turns a TIFF as it loads it, and drops the tag.
    orientation = orientation_of(image)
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


@contextmanager
def open_image(path: str | Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Open an image, or the `content` that it had. Whatever goes wrong, even in decoding, names the file."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, which scrambles a rotated one.
        with (
            open(path, "rb") if content is None else io.BufferedReader(io.BytesIO(content)) as file,
            Image.open(file, formats=_formats(file.peek(12))) as image,
        ):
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
    if head[8:11] == b"avi":
        if not features.check("avif"):
            raise NotImplementedError("this build of Pillow reads no AVIF: install the one on PyPI")
    elif not find_spec("pi_heif"):
        raise NotImplementedError("HEIC needs pi-heif, which has no build for Python 3.15: use Python 3.14")
    _register_plugins()
    return PLUGIN_FORMATS


@cache
def _register_plugins() -> None:
    """libheif turns a HEIC upright and resets its EXIF tag. An AVIF's rotation is reported as that tag."""
    import_module("PIL.AvifImagePlugin")
    if find_spec("pi_heif"):
        import_module("pi_heif").register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def orientation_of(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # Viewers too show a picture with broken EXIF as it is stored.
        return 1
