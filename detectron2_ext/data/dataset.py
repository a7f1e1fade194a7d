"""What every kind of dataset is read into.

Boxes are x1 y1 x2 y2 in continuous pixels of the upright, original-size image, everywhere.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from detectron2_ext.data.decoding import read_image


@dataclass(frozen=True, slots=True)
class Record:
    """One image and its tags. It holds no boxes, and it is all that training sees.

    Attributes:
        id: `image_id` in results; unique in its dataset.
        name: `file_name` in results; relative, with forward slashes.
        path: The file's absolute path.
        tags: Sorted indices into Dataset.classes; None when they are unknown.
        width, height: Of the upright image. `images.inspect_images` fills in these and the rest.
        digest: Of the file's bytes.
        deep: Whether it has more than 8 bits a sample.
        stretch: How a deep image is read: see `decoding.as_rgb`.
    """

    id: int | str
    name: str
    path: str
    tags: tuple[int, ...] | None
    width: int = 0
    height: int = 0
    digest: str = ""
    deep: bool = False
    stretch: bool = True

    def read(self) -> np.ndarray:
        """The upright image as uint8 [H, W, 3] RGB."""
        return read_image(self.path, self.stretch)

    @property
    def cache_key(self) -> str:
        """Names the pixels that `read` gives, for the caches of what is computed from them."""
        return f"{self.digest}-stretched" if self.deep and self.stretch else self.digest


@dataclass(frozen=True, slots=True)
class Truth:
    """One image's ground truth, for evaluation only.

    Attributes:
        boxes: [G, 4] float64.
        classes: [G] int64, indices into Dataset.classes.
        difficult: [G] bool: VOC's difficult objects and COCO's crowds.
    """

    boxes: np.ndarray
    classes: np.ndarray
    difficult: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """Images with their tags and, where there is any, their ground truth.

    Attributes:
        name: The DATASET string, as the user gave it.
        source: The absolute path of its file or folder.
        metric: The benchmark by whose rules it is scored.
        classes: Sorted by name.
        category_ids: Each class's `category_id` in results: a COCO file's ids, otherwise 1..C.
        records: One for each image.
        truth: One for each record; None when there are no ground-truth boxes.
        left_out: Pictures and videos of kinds that are not read, relative to the image folder.
        notes: Sentences on how it was read: what was used, and what was ignored.
        copies: The paths of the records that repeat another's picture in a second class folder.
            All copies of a picture have all of its tags.
        why_unlabelled: For a folder whose labels are faulty or ambiguous, the cause and the remedy.
            Prediction takes such a folder, and training refuses it with this message.
    """

    name: str
    source: str
    metric: Literal["voc07", "voc12", "coco"]
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    records: tuple[Record, ...]
    truth: tuple[Truth, ...] | None
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    copies: frozenset[str] = frozenset()
    why_unlabelled: str = ""

    def first(self, count: int) -> "Dataset":
        """The first `count` images; all of them when `count` is 0."""
        keep = slice(count or None)
        return replace(self, records=self.records[keep], truth=self.truth and self.truth[keep])

    def without(self, paths: Container[str]) -> "Dataset":
        """All but the images at these paths."""
        rows = [row for row, record in enumerate(self.records) if record.path not in paths]
        truth = self.truth and tuple(self.truth[row] for row in rows)
        return replace(self, records=tuple(self.records[row] for row in rows), truth=truth)

    def untagged(self) -> "Dataset":
        """The same images with no classes, tags or boxes."""
        records = tuple(replace(record, tags=None) for record in self.records)
        return replace(self, classes=(), category_ids=(), records=records, truth=None)

    def unsized(self) -> "Dataset":
        """Without the sizes that its annotations state, for uses in which no ground-truth box is placed."""
        return replace(self, records=tuple(replace(record, width=0, height=0) for record in self.records))
