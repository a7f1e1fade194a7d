"""What every kind of dataset is read into.

Boxes are x1 y1 x2 y2 in continuous pixels of the upright, original-size image, everywhere.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np


@dataclass(frozen=True, slots=True)
class Record:
    """One image and its tags. It holds no boxes, and it is all that training sees."""

    id: int | str  # `image_id` in results; unique in its dataset
    name: str  # `file_name` in results; relative, with forward slashes
    path: str
    tags: tuple[int, ...] | None  # sorted indices into Dataset.classes; None when unknown
    # Filled in by images.inspect_images:
    width: int = 0
    height: int = 0
    digest: str = ""  # of the file's bytes
    deep: bool = False  # it has more than 8 bits a sample
    stretch: bool = True  # how a deep image is read: see images.as_rgb

    def read(self) -> np.ndarray:
        """The upright image as uint8 [H, W, 3] RGB."""
        from detectron2_ext.data.images import read_image  # that module imports this one

        return read_image(self.path, self.stretch)

    @property
    def cache_key(self) -> str:
        """Names the pixels that `read` gives, for the caches of what is computed from them."""
        return f"{self.digest}-stretched" if self.deep and self.stretch else self.digest


@dataclass(frozen=True, slots=True)
class Truth:
    """One image's true boxes, for evaluation only."""

    boxes: np.ndarray  # [G, 4] float64
    classes: np.ndarray  # [G] int64, indices into Dataset.classes
    difficult: np.ndarray  # [G] bool: VOC's difficult objects, COCO's crowds


@dataclass(frozen=True)
class Dataset:
    name: str  # as the user gave it
    source: str  # the absolute path of its file or folder
    metric: Literal["voc07", "voc12", "coco"]
    classes: tuple[str, ...]  # sorted by name
    category_ids: tuple[int, ...]  # `category_id` in results: COCO's own, otherwise 1..C
    records: tuple[Record, ...]
    truth: tuple[Truth, ...] | None  # one per record; None when there are no true boxes
    left_out: tuple[str, ...] = ()  # pictures and videos of kinds that are not read; relative to `source`
    notes: tuple[str, ...] = ()  # sentences on how it was read: what was used, and what was ignored

    def first(self, count: int) -> "Dataset":
        """The first `count` images; all of them when `count` is 0."""
        keep = slice(count or None)
        return replace(self, records=self.records[keep], truth=self.truth and self.truth[keep])

    def without(self, paths: Container[str]) -> "Dataset":
        """All but the images at these paths."""
        rows = [row for row, record in enumerate(self.records) if record.path not in paths]
        truth = self.truth and tuple(self.truth[row] for row in rows)
        return replace(self, records=tuple(self.records[row] for row in rows), truth=truth)

    def unsized(self) -> "Dataset":
        """Without the sizes that its annotations state, for uses in which no true box is placed."""
        return replace(self, records=tuple(replace(record, width=0, height=0) for record in self.records))
