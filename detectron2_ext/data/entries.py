"""What every reader lists, and how that becomes a Dataset."""

import cmath
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from detectron2_ext.data.dataset import Dataset, Record, Truth
from detectron2_ext.data.layout import image_ids
from detectron2_ext.data.spec import Spec
from detectron2_ext.data.tags import names_without_tag
from detectron2_ext.utils.errors import InputError, join_truncated

type Box = tuple[float, float, float, float]


class IncompleteBoxes(InputError):
    """Some objects have boxes and others only tags, so the dataset can be trained on but not scored."""


class Label(NamedTuple):
    """An annotated object, or a bare tag.

    Attributes:
        name: Its class.
        difficult: VOC's `difficult` or COCO's `iscrowd`. Such an object gives no tag.
        box: x1 y1 x2 y2, in pixels.
        area: Of its mask, by which COCO tells small objects from large.
    """

    name: str
    difficult: bool = False
    box: Box | None = None
    area: float | None = None


@dataclass(slots=True)
class Entry:
    """One image, as a reader lists it.

    Attributes:
        id, name, path: As in Record.
        labels: None when they are unknown.
        size: Its width and height as the annotation states them, or zeros.
    """

    id: int | str
    name: str
    path: str
    labels: list[Label] | None
    size: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Listing:
    """What a reader returns.

    Attributes:
        entries: One for each image.
        classes: The classes that the source declares, besides those that the labels name.
        category_ids: The source's id for each class, if it has ids.
        objects: Names for which boxes were drawn. They are classes even if they are `empty` or `none`.
        metric, left_out, notes, copies, why_unlabelled: As in Dataset.
    """

    entries: list[Entry]
    classes: Iterable[str] = ()
    category_ids: Mapping[str, int] | None = None
    metric: Literal["voc07", "voc12", "coco"] = "voc07"
    left_out: tuple[str, ...] = ()
    notes: Sequence[str] = ()
    objects: Collection[str] = ()
    copies: Collection[str] = ()
    why_unlabelled: str = ""


@dataclass(frozen=True, slots=True)
class SizedTruth(Truth):
    """COCO's ground truth, with each object's mask area in `areas`, [G] float64."""

    areas: np.ndarray


def listed_entries(folder: Path, labels: Mapping[str, list[Label] | None]) -> list[Entry]:
    """An entry for each image's name below `folder`, with an id that is made from the name."""
    return [
        Entry(key, name, os.path.normpath(os.path.join(folder, name)), labels[name])
        for key, name in zip(image_ids(list(labels)), labels, strict=True)
    ]


def merge_tags_and_objects(tags: Iterable[str], objects: list[Label]) -> list[Label]:
    """An image's objects, and those of its tags that no object has."""
    drawn = {label.name for label in objects}
    return objects + [Label(tag) for tag in tags if tag not in drawn]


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


def rotated_box(box: Box, degrees: float, pivot: tuple[float, float]) -> Box:
    """The upright box around one that is turned clockwise about a point."""
    if not degrees:
        return box
    turn, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    corners = [centre + (complex(x, y) - centre) * turn for x in box[::2] for y in box[1::2]]
    xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
    return checked_box(min(xs), min(ys), max(xs), max(ys))


def assemble(name: str, source: str, listing: Listing, spec: Spec) -> Dataset:
    entries, notes = listing.entries, list(listing.notes)
    if not entries:
        raise InputError(f"{source}: no images")
    if repeated := [key for key, count in Counter(str(entry.id) for entry in entries).items() if count > 1]:
        raise InputError(f"{source}: images are listed more than once: {join_truncated(repeated)}")
    names = {*listing.classes, *(label.name for entry in entries for label in entry.labels or ())}
    if no_tag := names_without_tag(names, spec, listing.objects):
        for entry in entries:
            entry.labels = entry.labels and [label for label in entry.labels if label.name not in no_tag]
        notes.append(
            f"Read as no tag: {join_truncated(map(repr, sorted(no_tag)), 20)}. "
            "To keep such a name as a class, add ::keep=NAME."
        )
    classes = sorted(names - no_tag)
    index = {name: i for i, name in enumerate(classes)}
    ids = listing.category_ids or {name: i + 1 for name, i in index.items()}

    boxed = any(label.box for entry in entries for label in entry.labels or ())
    if boxed and (bare := [e.name for e in entries if not all(label.box for label in e.labels or ())]):
        raise IncompleteBoxes(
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
        notes=tuple(notes),
        copies=frozenset(listing.copies),
        why_unlabelled=listing.why_unlabelled,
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
