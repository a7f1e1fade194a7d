"""Selective Search's hierarchy: merge the two most similar neighbours until one region is left."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from detectron2_ext.proposals.pixels import BINS, COLOUR_BINS, TEXTURE_BINS, kernel
from detectron2_ext.proposals.segmentation import STEPS, find

HALF_EDGE = 20  # the colour distance across a border at which its similarity is one half


class Regions(NamedTuple):
    """The R first regions, followed by room for the R - 1 merged ones."""

    sizes: np.ndarray  # [2R - 1] pixels
    boxes: np.ndarray  # [2R - 1, 4]
    histograms: np.ndarray  # [2R - 1, BINS], fractions of the pixels
    borders: np.ndarray  # [B, 3]: neighbour, length and summed colour distance, region by region
    starts: np.ndarray  # [R + 1]: where each first region's borders start


@kernel
def describe(labels: np.ndarray, edges: np.ndarray, bins: np.ndarray, width: int) -> Regions:
    """Measure the regions of `segment`, with the bins of `histogram_bins`."""
    count = int(labels.max()) + 1
    sizes = np.zeros(2 * count - 1, np.float32)
    boxes = np.zeros((2 * count - 1, 4), np.float32)
    boxes[:, :2] = len(labels)
    tallies = np.zeros((count, BINS), np.int32)
    for y in range(len(labels) // width):
        first = 0
        for x in range(width):
            p = y * width + x
            r = labels[p]
            for c in range(6):
                tallies[r, bins[c, p]] += 1
            if x == width - 1 or labels[p + 1] != r:  # the end of a run
                sizes[r] += x + 1 - first
                boxes[r, 0], boxes[r, 1] = min(boxes[r, 0], first), min(boxes[r, 1], y)
                boxes[r, 2], boxes[r, 3] = max(boxes[r, 2], x + 1), y + 1
                first = x + 1
    histograms = np.zeros((2 * count - 1, BINS), np.float32)
    for r in range(count):
        for i in range(BINS):
            histograms[r, i] = tallies[r, i] / sizes[r]
    borders, starts = _borders(labels, edges, count)
    return Regions(sizes, boxes, histograms, borders, starts)


@kernel
def _borders(labels: np.ndarray, edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    ends = np.zeros(count, np.int64)
    for e in range(len(edges)):
        for side in range(2):
            ends[labels[edges[e, side]]] += 1
    place = np.cumsum(ends) - ends
    pieces = np.empty((2 * len(edges), 3), np.int32)
    for e in range(len(edges)):
        for side in range(2):
            r = labels[edges[e, side]]
            i = place[r]
            pieces[i, 0], pieces[i, 1], pieces[i, 2] = labels[edges[e, 1 - side]], 1, edges[e, 2] // STEPS
            place[r] += 1
    parent, slot = np.arange(count, dtype=np.uint32), np.full(count, -1)
    starts = np.zeros(count + 1, np.int64)
    for r in range(count):
        joined = _join(pieces[place[r] - ends[r] : place[r]], r, parent, slot)
        starts[r + 1] = starts[r] + len(joined)
        pieces[starts[r] : starts[r + 1]] = joined
    return pieces[: starts[count]], starts


@kernel
def _join(pieces: np.ndarray, region: int, parent: np.ndarray, slot: np.ndarray) -> np.ndarray:
    """Sum pieces of border [P, 3] into one per present neighbour. `slot` is scratch space, all -1."""
    joined = np.zeros_like(pieces)
    count = 0
    for i in range(len(pieces)):
        other = find(parent, np.uint32(pieces[i, 0]))
        if other != region:
            if slot[other] < 0:
                slot[other] = count
                joined[count, 0] = other
                count += 1
            joined[slot[other], 1] += pieces[i, 1]
            joined[slot[other], 2] += pieces[i, 2]
    for i in range(count):
        slot[joined[i, 0]] = -1
    return joined[:count]


@kernel
def group(regions: Regions, mix: np.ndarray) -> np.ndarray:
    """The boxes [2R - 1, 4] of all regions in the order of their making, the whole image last.

    `mix` [5] weighs the similarities: colour, texture, size, fill, and the faintness of the shared border.
    """
    sizes, boxes, histograms, first_borders, starts = regions
    count = len(starts) - 1
    pixels = sizes[:count].sum()
    weights = np.empty((3, COLOUR_BINS + TEXTURE_BINS), np.float32)
    weights[:, :COLOUR_BINS], weights[:, COLOUR_BINS:] = mix[0] / 3, mix[1] / 3
    weight = weights.ravel()
    borders = [first_borders[starts[r] : starts[r + 1]] for r in range(count)]
    parent, slot = np.arange(len(sizes), dtype=np.uint32), np.full(len(sizes), -1)
    queue = [(1e9, 0, 0)]  # cost and two regions; this entry only tells Numba the type

    for r in range(len(sizes)):
        if r >= count:
            _, a, b = heapq.heappop(queue)
            while parent[a] != a or parent[b] != b:
                _, a, b = heapq.heappop(queue)
            parent[a] = parent[b] = r
            sizes[r] = sizes[a] + sizes[b]
            for i in range(2):
                boxes[r, i] = min(boxes[a, i], boxes[b, i])
                boxes[r, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])
            fraction = sizes[a] / sizes[r]
            for i in range(BINS):
                histograms[r, i] = histograms[b, i] + fraction * (histograms[a, i] - histograms[b, i])
            borders.append(_join(np.concatenate((borders[a], borders[b])), r, parent, slot))
            borders[a] = borders[b] = first_borders  # frees theirs

        border = borders[r]
        for n in range(len(border)):
            other: Any = np.int64(border[n, 0])
            if other > r:
                continue
            alike = np.float32(0)
            for i in range(BINS):
                alike += weight[i] * min(histograms[r, i], histograms[other, i])
            size = sizes[r] + sizes[other]
            width = max(boxes[r, 2], boxes[other, 2]) - min(boxes[r, 0], boxes[other, 0])
            height = max(boxes[r, 3], boxes[other, 3]) - min(boxes[r, 1], boxes[other, 1])
            faint = HALF_EDGE / (HALF_EDGE + border[n, 2] / border[n, 1])
            cost = (mix[2] * size + mix[3] * (width * height - size)) / pixels - mix[4] * faint - alike
            heapq.heappush(queue, (float(cost), r, other))
    return boxes.copy()
