"""What every reader lists, and how that becomes a Dataset."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from detectron2_ext.data.dataset import Dataset, Record, Truth
from detectron2_ext.utils.errors import InputError, join_truncated

type Box = tuple[float, float, float, float]


class Label(NamedTuple):
    """An annotated object, or a bare tag."""

    name: str
    difficult: bool = False
    box: Box | None = None
    area: float | None = None  # of its mask, by which COCO tells small objects from large


@dataclass(slots=True)
class Entry:
    id: int | str
    name: str
    path: str
    labels: list[Label] | None  # None when unknown
    size: tuple[int, int] = (0, 0)  # width and height, as the annotation states them


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    classes: Iterable[str] = ()  # besides those that the labels name
    category_ids: Mapping[str, int] | None = None
    metric: Literal["voc07", "voc12", "coco"] = "voc07"
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SizedTruth(Truth):
    areas: np.ndarray  # [G] float64


def stated_size(width: object, height: object) -> tuple[int, int]:
    """An annotation's image size, or zeros: labelling tools often leave it out or empty."""
    try:
        size = round(float(str(width))), round(float(str(height)))
    except (ValueError, OverflowError):
        return 0, 0
    return size if min(size) > 0 else (0, 0)


def checked_box(x1: float, y1: float, x2: float, y2: float) -> Box:
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError("a box has a coordinate that is not a finite number")
    if x2 < x1 or y2 < y1:
        raise ValueError(f"a box has a negative width or height ({x2 - x1:g} x {y2 - y1:g})")
    return x1, y1, x2, y2


def assemble(name: str, source: str, listing: Listing) -> Dataset:
    entries = listing.entries
    if not entries:
        raise InputError(f"{source}: no images")
    if repeated := [key for key, count in Counter(str(entry.id) for entry in entries).items() if count > 1]:
        raise InputError(f"{source}: images are listed more than once: {join_truncated(repeated)}")
    classes = sorted({*listing.classes, *(label.name for entry in entries for label in entry.labels or ())})
    index = {name: i for i, name in enumerate(classes)}
    ids = listing.category_ids or {name: i + 1 for name, i in index.items()}

    boxed = any(label.box for entry in entries for label in entry.labels or ())
    if boxed and (bare := [e.name for e in entries if not all(label.box for label in e.labels or ())]):
        raise InputError(
            f"{source}: some objects have boxes, but those in {join_truncated(bare)} do not. "
            "Training needs none; scoring needs them all"
        )
    return Dataset(
        name=name,
        source=source,
        metric=listing.metric,
        classes=tuple(classes),
        category_ids=tuple(ids[name] for name in classes),
        records=tuple(_record(entry, index, boxed) for entry in entries),
        truth=tuple(_truth(entry.labels or [], index, listing.metric) for entry in entries)
        if boxed
        else None,
        left_out=listing.left_out,
    )


def _record(entry: Entry, index: Mapping[str, int], boxed: bool) -> Record:
    if entry.labels is None:
        return Record(entry.id, entry.name, entry.path, None)
    tags = tuple(sorted({index[label.name] for label in entry.labels if not label.difficult}))
    # inspect_images holds the image to the size in which its boxes were drawn.
    width, height = entry.size if boxed and entry.labels else (0, 0)
    return Record(entry.id, entry.name, entry.path, tags, width, height)


def _truth(labels: list[Label], index: Mapping[str, int], metric: str) -> Truth:
    boxes = np.array([label.box for label in labels], np.float64).reshape(-1, 4)
    classes = np.array([index[label.name] for label in labels], np.int64)
    difficult = np.array([label.difficult for label in labels], bool)
    if metric == "coco" and all(label.area is not None for label in labels):
        return SizedTruth(boxes, classes, difficult, np.array([label.area for label in labels], np.float64))
    return Truth(boxes, classes, difficult)
