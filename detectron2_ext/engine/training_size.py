"""The image sizes that a dense detector trains at, chosen by how large its pseudo boxes are."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from yacs.config import CfgNode

from .loader import Item
from .mask_teacher import Rows

TINY_PATCHES = 2.0  # a box is tiny if the square root of its area is under this many patches
MIN_SHRINK = 1.5  # zooming in helps only if the resize shrank the photo by at least this factor
MIN_BOXES = 10  # a class needs this many pseudo boxes before its box sizes can trigger a zoom
SMALL_VIEWS = (6 / 11, 8 / 11)  # of the training side
LARGE_PATCHES = 7.0  # a box is large if it spans this many patches in the larger of those


def needs_zoom(cfg: CfgNode, stride: int, rows: Rows, items: Sequence[Item]) -> bool:
    """Whether some class's pseudo boxes are mostly tiny, in photos that have lost much to the resize."""
    if not cfg.MODEL.MASKS.AUTO_ZOOM or cfg.INPUT.ZOOM > 1:
        return False
    tiny = defaultdict(list)
    for label, patches, shrink in _sizes(rows, items, max(cfg.INPUT.SIDES_TRAIN), stride):
        tiny[label].append(patches < TINY_PATCHES and shrink >= MIN_SHRINK)
    return any(np.mean(flags) > 0.5 for flags in tiny.values() if len(flags) >= MIN_BOXES)


def training_sides(cfg: CfgNode, stride: int, rows: Rows, items: Sequence[Item]) -> tuple[int, ...]:
    """INPUT.SIDES_TRAIN and, under TEST.AUTO_SIDE, smaller sides if every class's boxes are mostly large.

    A detector keeps its accuracy only at sides that it has trained on.
    """
    sides = tuple(cfg.INPUT.SIDES_TRAIN)
    if not cfg.TEST.AUTO_SIDE or len(sides) > 1 or cfg.INPUT.ZOOM > 1:
        return sides
    smaller = sorted({max(round(fraction * sides[0] / stride), 1) * stride for fraction in SMALL_VIEWS})
    large = defaultdict(list)
    for label, patches, _ in _sizes(rows, items, smaller[-1], stride):
        large[label].append(patches >= LARGE_PATCHES)
    return (*smaller, *sides) if large and all(np.mean(flags) > 0.5 for flags in large.values()) else sides


def _sizes(rows: Rows, items: Sequence[Item], side: int, stride: int) -> Iterator[tuple[float, float, float]]:
    """For each box with a weight: its class, its size in patches at this `side`, and the photo's shrink."""
    for index, boxes in rows.items():
        record = items[index].record
        shrink = max(record.width, record.height) / side
        for x1, y1, x2, y2, label, weight in boxes:
            if weight:
                yield label, math.sqrt((x2 - x1) * (y2 - y1)) / shrink / stride, shrink
