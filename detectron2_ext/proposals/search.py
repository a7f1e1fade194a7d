"""Selective Search (Uijlings et al., 2013): the boxes of several region hierarchies, ranked together."""

import numpy as np
from PIL import Image

from detectron2_ext.proposals.grouping import describe, group
from detectron2_ext.proposals.pixels import histogram_bins, kernel, smooth, to_hsv, to_lab, to_rgi
from detectron2_ext.proposals.segmentation import segment, sorted_edges

SIDE = 500  # larger images are shrunk to this longest side, and the sizes below are for it
MIN_BOX_SIDE = 16
# The list starts with boxes that are far apart, for recall. Closer variants follow, for tightness.
FIRST_BOXES, FIRST_OVERLAP = 500, 0.7
MAX_BOXES, MAX_OVERLAP = 2000, 0.9
SIGMA = 0.5  # more blur loosens the boxes of small objects
# Each colour space, with the scales at which it is segmented.
SPACES = ((to_hsv, (50, 150)), (to_lab, (50, 150)), (to_rgi, (50,)))
# Weights of colour, texture, size, fill and border.
MIXES = np.array([(1, 1, 1, 1, 0), (1, 1, 1, 1, 1), (0.5, 0.5, 2, 2, 1), (1, 1, 4, 1, 1)], np.float32)


def selective_search(image: np.ndarray, seed: int = 0) -> np.ndarray:
    """uint8 [H, W, 3] RGB -> float32 [N, 4] in its pixels, best first, with 1 <= N <= MAX_BOXES."""
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise ValueError(f"expected a uint8 image of shape [H, W, 3], not {image.dtype} {image.shape}")
    small = _shrink(image)
    height, width, _ = small.shape
    zoom = max(height, width) / SIDE
    rgb = smooth(small, SIGMA)

    hierarchies = []
    for convert, scales in SPACES:
        channels = convert(rgb)
        edges, bins = sorted_edges(channels), histogram_bins(channels)
        for scale in scales:
            labels, borders = segment(edges, height * width, float(scale), round(scale * zoom))
            regions = describe(labels, borders, bins, width)
            hierarchies += [group(regions, mix)[::-1] for mix in MIXES]

    # A box ranks by its depth in its hierarchy, times a random factor that interleaves the hierarchies.
    boxes = np.concatenate(hierarchies)
    depth = np.concatenate([np.arange(1, len(hierarchy) + 1) for hierarchy in hierarchies])
    boxes = boxes[np.argsort(depth * np.random.default_rng(seed).uniform(1, 2, len(depth)), kind="stable")]
    least = np.minimum(MIN_BOX_SIDE * zoom, (width, height))
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= least).all(axis=1)]
    first = _distinct(boxes, FIRST_OVERLAP, FIRST_BOXES)
    boxes = _distinct(np.concatenate([first, boxes]), MAX_OVERLAP, MAX_BOXES)
    return (boxes * np.tile(image.shape[1::-1], 2) / np.tile((width, height), 2)).astype(np.float32)


def _shrink(image: np.ndarray) -> np.ndarray:
    """A writable, contiguous copy of at most SIDE pixels a side, so that the kernels compile only once."""
    height, width, _ = image.shape
    factor = SIDE / max(height, width)
    if factor >= 1:
        return np.array(image, order="C")
    size = (max(round(width * factor), 1), max(round(height * factor), 1))
    return np.array(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))


@kernel
def _distinct(boxes: np.ndarray, max_overlap: float, limit: int) -> np.ndarray:
    """The first `limit` of the boxes [N, 4] that overlap no earlier kept box by more than that IoU."""
    kept = np.empty((5, limit), np.float32)  # x1, y1, x2, y2, area
    count = 0
    bound = np.float32(max_overlap / (1 + max_overlap))  # of the intersection over the summed areas
    zero = np.float32(0)
    for x1, y1, x2, y2 in boxes:
        area = (x2 - x1) * (y2 - y1)
        close = False
        for k in range(count):
            width = max(min(x2, kept[2, k]) - max(x1, kept[0, k]), zero)
            height = max(min(y2, kept[3, k]) - max(y1, kept[1, k]), zero)
            close |= width * height > bound * (area + kept[4, k])
        if not close:
            kept[:, count] = x1, y1, x2, y2, area
            count += 1
            if count == limit:
                break
    return kept[:4, :count].T.copy()
