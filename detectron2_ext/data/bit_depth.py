"""Images with more than 8 bits a sample: reading all their bits, and mapping them to 8."""

import re

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, SAMPLEFORMAT

OUTLIERS = 0.001  # the fraction of samples at each end that may be hot or dead pixels
NO_DATA = (0, 65535)  # what sensors and mosaics write where they have no reading
FULL_RANGE = 2**15  # a 16-bit image whose values span more than this is an ordinary picture


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a sample. A colour image tells this only before it is loaded."""
    if image.mode.startswith(("I", "F")):
        return True
    tiles = getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not tiles:
        return False
    codec, _, _, args = tiles[0]
    if image.format == "TIFF":
        return 16 in _tag(image, BITSPERSAMPLE, ())
    if image.format == "PPM":
        return codec == "ppm" and args[-1] > 255
    return image.format == "PNG" and ";16" in args


def read_samples(image: Image.Image) -> np.ndarray:
    """A deep image's values: [H, W] for grey, and uint16 [H, W, 3 or 4] for colour."""
    if image.mode not in ("RGB", "RGBA"):
        # libtiff gives this machine's byte order, which Pillow allows for only in unsigned 16-bit images.
        if (tiles := getattr(image, "tile", None)) and tiles[0].codec_name == "libtiff":
            raw_mode, *rest = tiles[0].args
            tiles[0] = tiles[0]._replace(args=(re.sub(r"B(?=[SF]$)", "N", raw_mode), *rest))
        unsigned = 32 in _tag(image, BITSPERSAMPLE, ()) and _tag(image, SAMPLEFORMAT, (1,)) == (1,)
        return np.asarray(image).view(np.uint32) if unsigned else np.asarray(image)  # Pillow's are signed
    high, low = _decode_byte(image, low=False), _decode_byte(image, low=True)
    # Pillow ignores the raw mode for compressed colour planes, and gives the high bytes again.
    if _tag(image, PLANAR_CONFIGURATION, 1) == 2 and np.array_equal(high, low) and np.ptp(high[..., :3]) < 64:
        raise NotImplementedError("16-bit colour in compressed planes. Save it interleaved, or uncompressed")
    return high.astype(np.uint16) << 8 | low


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """uint8 of the same shape. All channels share one range, so that colours keep their balance."""
    is_16_bit = samples.dtype.kind != "f" and samples.min() >= 0 and samples.max() <= 65535
    if is_16_bit and not ((samples % 257).any() and (samples % 256).any()):  # 8 bits, scaled up
        return (samples >> 8).astype(np.uint8)
    low, high = _used_range(samples)
    if is_16_bit and not 0 < high - low <= FULL_RANGE:
        return (samples >> 8).astype(np.uint8)
    stretched = (samples.clip(low, high) - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(stretched, copy=False).round().astype(np.uint8)


def _used_range(samples: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value, leaving out the few that lie far from all the others."""
    values = samples[np.isfinite(samples)]
    if not values.size:
        return 0, 0
    readings = values[(values != NO_DATA[0]) & (values != NO_DATA[1])]
    if readings.size:
        trim = max(int(OUTLIERS * readings.size), min(16, readings.size // 100))
        readings.partition([trim, -1 - trim])
        low, high = float(readings[trim]), float(readings[-1 - trim])
        if margin := (high - low) / 2:
            values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min()), float(values.max())


def _decode_byte(image: Image.Image, low: bool) -> np.ndarray:
    """One byte of each sample of a 16-bit colour image that is not loaded yet, as uint8 [H, W, 3 or 4].

    Pillow keeps only the high byte. Told that the file has the other byte order, it keeps the low one.
    """
    copy = Image.open(image.fp, formats=[str(image.format)])  # type: ignore[attr-defined]
    tiles, channels = [], list(range(len(image.mode)))
    for tile in copy.tile:
        raw_mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if raw_mode == "LA;16B":  # it has no other byte order, so its four bytes are read as channels
            raw_mode, channels = "RGBA", [low + i for i in (0, 0, 0, 2)]
        else:
            if tile.codec_name == "ppm":
                tile, raw_mode, rest = tile._replace(codec_name="raw"), "RGB;16B", [0, 1]
            elif ";" not in raw_mode:  # one plane of a TIFF
                raw_mode += ";16B" if copy.tag_v2.prefix == b"MM" else ";16L"  # type: ignore[attr-defined]
            raw_mode = raw_mode.replace("RGBa", "RGBA")
            if low:
                raw_mode = re.sub(r".$", lambda order: "L" if order[0] == "B" else "B", raw_mode)
        tiles.append(tile._replace(args=(raw_mode, *rest)))
    copy.tile = tiles
    return np.asarray(copy)[..., channels]


def _tag[T](image: Image.Image, tag: int, default: T) -> T:
    return getattr(image, "tag_v2", {}).get(tag, default)
