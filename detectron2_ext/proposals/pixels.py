"""Per-pixel features for Selective Search. Images here are float32 [3, H, W] with values in 0..255."""

import numpy as np
from numba import njit

# Cached on disk, and free of the GIL so that threads search images side by side.
kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")

COLOUR_BINS = 25
TEXTURE_BINS = 32  # 8 directions x 4 strengths
BINS = 3 * (COLOUR_BINS + TEXTURE_BINS)

_levels = np.arange(4096) / 4095
LINEAR = np.where(_levels > 0.04045, ((_levels + 0.055) / 1.055) ** 2.4, _levels / 12.92).astype(np.float32)
CUBE_ROOT = np.where(_levels > 0.008856, np.cbrt(_levels), 7.787 * _levels + 16 / 116).astype(np.float32)


@kernel
def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    """A five-tap Gaussian blur: uint8 [H, W, 3] -> [3, H, W]."""
    height, width, _ = image.shape
    taps = np.exp(-0.5 * (np.arange(-2, 3) / sigma) ** 2)
    taps = (taps / taps.sum()).astype(np.float32)
    out = np.zeros((3, height, width), np.float32)
    line = np.empty(width + 4, np.float32)
    across = np.empty((height, width), np.float32)
    for c in range(3):
        for y in range(height):
            for x in range(width + 4):
                line[x] = image[y, min(max(x - 2, 0), width - 1), c]
            across[y] = 0
            for t in range(5):
                for x in range(width):
                    across[y, x] += taps[t] * line[x + t]
        for y in range(height):
            for t in range(5):
                source = across[min(max(y + t - 2, 0), height - 1)]
                for x in range(width):
                    out[c, y, x] += taps[t] * source[x]
    return out


@kernel
def to_hsv(rgb: np.ndarray) -> np.ndarray:
    out = np.empty_like(rgb)
    for y in range(rgb.shape[1]):
        for x in range(rgb.shape[2]):
            r, g, b = rgb[0, y, x], rgb[1, y, x], rgb[2, y, x]
            value = max(r, g, b)
            chroma = value - min(r, g, b)
            turn = g - b if value == r else b - r + 2 * chroma if value == g else r - g + 4 * chroma
            hue = turn / max(chroma, 1e-3)
            out[0, y, x] = (hue + 6 if hue < 0 else hue) * (255 / 6)
            out[1, y, x] = 255 * chroma / max(value, 1e-3)
            out[2, y, x] = value
    return out


@kernel
def to_lab(rgb: np.ndarray) -> np.ndarray:
    out = np.empty_like(rgb)
    step = 4095 / 255
    for y in range(rgb.shape[1]):
        for x in range(rgb.shape[2]):
            r = 4095 * LINEAR[int(rgb[0, y, x] * step + 0.5)]
            g = 4095 * LINEAR[int(rgb[1, y, x] * step + 0.5)]
            b = 4095 * LINEAR[int(rgb[2, y, x] * step + 0.5)]
            fx = CUBE_ROOT[int(0.4339 * r + 0.3762 * g + 0.1899 * b + 0.5)]
            fy = CUBE_ROOT[int(0.2126 * r + 0.7152 * g + 0.0722 * b + 0.5)]
            fz = CUBE_ROOT[int(0.0177 * r + 0.1095 * g + 0.8728 * b + 0.5)]
            out[0, y, x] = 2.55 * (116 * fy - 16)
            out[1, y, x] = 128 + 500 * (fx - fy)
            out[2, y, x] = 128 + 200 * (fy - fz)
    return out


@kernel
def to_rgi(rgb: np.ndarray) -> np.ndarray:
    """The shares of red and green, which shadows leave alone, and the intensity."""
    out = np.empty_like(rgb)
    for y in range(rgb.shape[1]):
        for x in range(rgb.shape[2]):
            total = rgb[0, y, x] + rgb[1, y, x] + rgb[2, y, x]
            out[0, y, x] = 255 * (rgb[0, y, x] + 3) / (total + 9)
            out[1, y, x] = 255 * (rgb[1, y, x] + 3) / (total + 9)
            out[2, y, x] = total / 3
    return out


@kernel
def histogram_bins(image: np.ndarray) -> np.ndarray:
    """uint8 [6, H * W]: the colour bin and the texture bin of each pixel in each channel, out of BINS."""
    _, height, width = image.shape
    bins = np.empty((6, height, width), np.uint8)
    for c in range(3):
        first = c * (COLOUR_BINS + TEXTURE_BINS)
        for y in range(height):
            row, above, below = image[c, y], image[c, max(y - 1, 0)], image[c, min(y + 1, height - 1)]
            for x in range(width):
                colour = min(max(int(row[x] * (COLOUR_BINS / 256)), 0), COLOUR_BINS - 1)
                dx, dy = row[min(x + 1, width - 1)] - row[max(x - 1, 0)], below[x] - above[x]
                direction = 4 * (dx > 0) + 2 * (dy > 0) + (abs(dx) > abs(dy))
                length = abs(dx) + abs(dy)
                strength = int(length > 3) + int(length > 10) + int(length > 30)
                bins[c, y, x] = first + colour
                bins[3 + c, y, x] = first + COLOUR_BINS + 4 * direction + strength
    return bins.reshape(6, -1)
