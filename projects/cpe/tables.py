"""The CSV files of `cpe predict`: UTF-8 with a BOM, as Excel needs, and with no cell that is a formula."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from detectron2_ext.evaluation.detections import Detections

COUNTS, BOXES, SKIPPED = "counts.csv", "detections.csv", "skipped.csv"
FORMULA_START = re.compile(r"^(?=[=+\-@\s])")

type WriteRow = Callable[[Sequence[object]], object]


def file_cell(name: str) -> str:
    """A name such as =1.jpg is written ./=1.jpg, which is the same file."""
    return FORMULA_START.sub("./", name)


@contextmanager
def _table(path: Path, header: Sequence[str]) -> Iterator[WriteRow]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        write = csv.writer(file).writerow
        write(header)
        yield write


def write_skipped(folder: Path, reasons: Mapping[str, str]) -> None:
    with _table(folder / SKIPPED, ("file", "reason")) as write:
        for name, reason in reasons.items():
            write((file_cell(name), reason))


class Tables:
    """Takes the rows of counts.csv and detections.csv. `seconds` are given if the tables are `timed`."""

    def __init__(self, classes: Sequence[str], timed: bool, counts: WriteRow, boxes: WriteRow):
        self._classes = [FORMULA_START.sub("'", name) for name in classes]
        self._timed, self._counts, self._boxes = timed, counts, boxes

    def add(self, name: str, detections: Detections, shown: Detections, seconds: float | None = None) -> None:
        """One image or frame. The best scores are of all its `detections`, and the rest is of the `shown`."""
        start, best = self._start(name, seconds), np.zeros(len(self._classes))
        np.maximum.at(best, detections.classes, detections.scores)
        counts = np.bincount(shown.classes, minlength=len(best))
        self._counts([*start, "ok", len(shown), *counts, *(f"{score:.4f}" for score in best)])
        for box, score, label in zip(shown.boxes, shown.scores, shown.classes, strict=True):
            self._boxes([*start, self._classes[label], f"{score:.4f}", *(f"{x:.1f}" for x in box)])

    def add_skipped(self, name: str, reason: str) -> None:
        """Its counts are blank, so that it is not taken for an empty image."""
        self._counts([*self._start(name, None), f"skipped: {reason}", *[""] * (1 + 2 * len(self._classes))])

    def _start(self, name: str, seconds: float | None) -> list[str]:
        return [file_cell(name), "" if seconds is None else f"{seconds:.3f}"][: 1 + self._timed]


@contextmanager
def open_tables(folder: Path, classes: Sequence[str], timed: bool = False) -> Iterator[Tables]:
    """Both tables, written row by row. `timed` adds a column for the time of a video's frame."""
    start = ["file", "seconds"][: 1 + timed]
    by_class = [f"{kind}: {name}" for kind in ("count", "best score") for name in classes]
    with (
        _table(folder / COUNTS, [*start, "status", "total", *by_class]) as counts,
        _table(folder / BOXES, [*start, "class", "score", "x1", "y1", "x2", "y2"]) as boxes,
    ):
        yield Tables(classes, timed, counts, boxes)
