"""Felzenszwalb and Huttenlocher's graph segmentation, which gives Selective Search its first regions."""

import numpy as np

from detectron2_ext.proposals.pixels import kernel

STEPS = 16  # edge weights are rounded to this many steps per grey level, for a counting sort
LEVELS = 512 * STEPS


@kernel
def sorted_edges(image: np.ndarray) -> np.ndarray:
    """uint32 [E, 3]: pixel, neighbour (right or below) and colour distance in STEPS, smallest first."""
    _, height, width = image.shape
    pixels = height * width
    flat = image.reshape(3, pixels)
    levels = np.full((2, pixels), LEVELS, np.uint16)  # LEVELS marks no edge
    for side, step in enumerate((1, width)):
        here, there = flat[:, : pixels - step], flat[:, step:]
        for p in range(pixels - step):
            a, b, c = here[0, p] - there[0, p], here[1, p] - there[1, p], here[2, p] - there[2, p]
            levels[side, p] = min(int(np.sqrt(a * a + b * b + c * c) * STEPS), LEVELS - 1)
    levels[0, width - 1 :: width] = LEVELS

    counts = np.zeros(LEVELS + 1, np.int64)
    for level in levels.ravel():
        counts[level] += 1
    place = np.cumsum(counts) - counts
    edges = np.empty((2 * pixels, 3), np.uint32)
    for p in range(pixels):
        for side, step in enumerate((1, width)):
            level = levels[side, p]
            e = place[level]
            edges[e, 0], edges[e, 1], edges[e, 2] = p, p + step, level
            place[level] += 1
    return edges[: len(edges) - counts[LEVELS]]


@kernel
def find(parent: np.ndarray, node: int | np.uint32) -> int:
    """The root of a node in a union-find forest, shortening the path on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return parent[node]


@kernel
def segment(edges: np.ndarray, pixels: int, scale: float, min_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Region numbers from 0, uint32 [pixels], and the edges between regions. `scale` is the paper's k."""
    parent = np.arange(pixels, dtype=np.uint32)
    size = np.ones(pixels, np.uint32)
    limit = np.full(pixels, scale * STEPS, np.float32)
    left = np.empty_like(edges)
    # First join across weak edges, then join what is still too small.
    for absorbing in (False, True):
        count = 0
        for e in range(len(edges)):
            p, q, weight = edges[e, 0], edges[e, 1], edges[e, 2]
            a, b = find(parent, p), find(parent, q)
            if a == b:
                continue
            if min(size[a], size[b]) < min_size if absorbing else weight <= min(limit[a], limit[b]):
                if size[a] < size[b]:
                    a, b = b, a
                parent[b] = a
                size[a] += size[b]
                limit[a] = weight + scale * STEPS / size[a]
            else:
                left[count, 0], left[count, 1], left[count, 2] = p, q, weight
                count += 1
        edges = left[:count]

    labels = np.empty(pixels, np.uint32)
    regions = 0
    for p in range(pixels):
        if parent[p] == p:
            labels[p] = regions
            regions += 1
    for p in range(pixels):
        labels[p] = labels[find(parent, p)]
    return labels, edges
