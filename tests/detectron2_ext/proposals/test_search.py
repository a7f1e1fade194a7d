import colorsys
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from detectron2_ext.proposals.grouping import HALF_EDGE, describe, group
from detectron2_ext.proposals.pixels import BINS, histogram_bins, smooth, to_hsv, to_lab
from detectron2_ext.proposals.search import MAX_BOXES, MAX_OVERLAP, selective_search
from detectron2_ext.proposals.segmentation import STEPS, segment, sorted_edges
from detectron2_ext.utils.boxes import iou


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def neighbours(image):
    """(distance, pixel, pixel) for each pair of touching pixels in [3, H, W], one at a time."""
    _, height, width = image.shape
    for y, x in np.ndindex(height, width):
        for v, u in ((y, x + 1), (y + 1, x)):
            if v < height and u < width:
                yield np.linalg.norm(image[:, y, x] - image[:, v, u]), y * width + x, v * width + u


def test_smoothing_is_scipys():
    image = noise(9, 7)
    expected = gaussian_filter(image.astype(float), 0.8, mode="nearest", radius=2, axes=(0, 1))
    np.testing.assert_allclose(smooth(image, 0.8), expected.transpose(2, 0, 1), atol=1e-3)


def test_colour_spaces():
    rgb = np.ascontiguousarray(noise(50, 1).transpose(2, 0, 1), np.float32)
    expected = [colorsys.rgb_to_hsv(*pixel) for pixel in rgb[:, :, 0].T / 255]
    np.testing.assert_allclose(to_hsv(rgb)[:, :, 0].T / 255, expected, atol=1e-4)
    red = to_lab(np.array([255, 0, 0], np.float32).reshape(3, 1, 1)).ravel()
    np.testing.assert_allclose((red - (0, 128, 128)) / (2.55, 1, 1), (53.24, 80.09, 67.20), atol=0.3)


def test_segmentation_equals_the_plain_algorithm():
    image, scale, least = smooth(noise(14, 17), 0.8), 40.0, 4
    edges = sorted((int(distance * STEPS) / STEPS, p, q) for distance, p, q in neighbours(image))
    label, inner = np.arange(14 * 17), np.zeros(14 * 17)
    for absorbing in (False, True):
        for weight, p, q in edges:
            a, b = label[p], label[q]
            m, n = (label == a).sum(), (label == b).sum()
            weak = weight <= min(inner[a] + scale / m, inner[b] + scale / n)
            if a != b and (min(m, n) < least if absorbing else weak):
                label[label == b], inner[a] = a, weight
    found, _ = segment(sorted_edges(image), 14 * 17, scale, least)
    assert found.max() > 5
    assert np.array_equal(found[:, None] == found, label[:, None] == label)


def test_grouping_equals_the_plain_algorithm():
    image, mix = smooth(noise(12, 15), 0.8), np.array([1, 0.5, 2, 1.5, 1], np.float32)
    bins, touching = histogram_bins(image), list(neighbours(image))
    labels, edges = segment(sorted_edges(image), 180, 30.0, 4)

    def box(region):
        y, x = np.divmod(list(region), 15)
        return [x.min(), y.min(), x.max() + 1, y.max() + 1]

    def shared(a, b, rows):
        counts = [np.bincount(bins[rows][:, list(r)].ravel(), minlength=BINS) / (3 * len(r)) for r in (a, b)]
        return np.minimum(*counts).sum()

    def similarity(pair):
        a, b = pair
        border = [int(d) for d, p, q in touching if (p in a and q in b) or (p in b and q in a)]
        if not border:
            return -np.inf
        x1, y1, x2, y2 = box(a | b)
        size, gaps = len(a | b) / 180, ((x2 - x1) * (y2 - y1) - len(a | b)) / 180
        faint = HALF_EDGE / (HALF_EDGE + np.mean(border))
        return mix @ [shared(a, b, slice(3)), shared(a, b, slice(3, 6)), 1 - size, 1 - gaps, faint]

    regions = [set(np.flatnonzero(labels == r).tolist()) for r in range(labels.max() + 1)]
    expected = [box(region) for region in regions]
    assert len(regions) > 5
    while len(regions) > 1:
        a, b = max(combinations(regions, 2), key=similarity)
        regions = [region for region in regions if region not in (a, b)] + [a | b]
        expected.append(box(a | b))
    assert group(describe(labels, edges, bins, 15), mix).tolist() == expected


@pytest.mark.parametrize("zoom", [1, 12])
def test_shapes_are_found_in_small_and_large_pictures(zoom):
    shapes = np.array([[10, 12, 60, 70], [70, 20, 120, 45], [90, 70, 100, 80]]) * zoom
    picture = Image.fromarray(100 + noise(96 * zoom, 128 * zoom) // 16)
    for shape, colour in zip(shapes, ("red", "blue", "yellow"), strict=True):
        ImageDraw.Draw(picture).ellipse((shape - (0, 0, 1, 1)).tolist(), colour)
    overlaps = iou(shapes, selective_search(np.asarray(picture)))
    assert overlaps[:, :100].max(axis=1).min() > 0.7  # a loose box comes early
    assert overlaps.max(axis=1).min() > 0.9  # and a tight one follows


@pytest.mark.parametrize("size", [(1, 1), (1, 1200), (1200, 1), (2, 3), (128, 128), (333, 701)])
def test_any_size_gives_boxes_inside_the_image(size):
    whole = [0, 0, size[1], size[0]]
    assert selective_search(np.full((*size, 3), 255, np.uint8)).tolist() == [whole]
    boxes = selective_search(noise(*size))
    assert boxes.dtype == np.float32 and len(boxes) <= MAX_BOXES and boxes[0].tolist() == whole
    assert (boxes >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:] <= whole[2:]).all()


def test_the_seed_decides_and_no_box_repeats():
    image = noise(40, 50)
    boxes = selective_search(image)
    assert np.array_equal(boxes, selective_search(np.asfortranarray(image), seed=0))
    assert not np.array_equal(boxes, selective_search(image, seed=1))
    assert np.triu(iou(boxes, boxes), 1).max() <= MAX_OVERLAP + 1e-6


def test_other_arrays_are_refused():
    with pytest.raises(ValueError, match="uint8"):
        selective_search(np.zeros((4, 4, 3)))
