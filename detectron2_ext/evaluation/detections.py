"""Detections in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Detections:
    """One image's D detections.

    Args:
        boxes: [D, 4] x1 y1 x2 y2, in pixels.
        scores: [D].
        classes: [D] int64 indices into `Results.classes`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def best_per_class(self) -> np.ndarray:
        """The row of each class's highest score, in the order of the classes. A tie goes to the first."""
        order = np.argsort(-self.scores, kind="stable")
        return order[np.unique(self.classes[order], return_index=True)[1]]

    @staticmethod
    def joined(groups: Sequence["Detections"]) -> "Detections":
        columns = zip(*((group.boxes, group.scores, group.classes) for group in groups), strict=True)
        return Detections(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Results:
    """A model's detections on a dataset.

    Args:
        classes: the model's class names. They are matched to a dataset's by name.
        category_ids: the model's id for each class.
        detections: one entry for each image, in the dataset's order.
        spare: for each image, the best box of each tagged class that the score threshold or the limit on
            detections left without a box. CorLoc counts these, and AP never does.
    """

    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    detections: list[Detections]
    spare: list[Detections] | None = None


def rows_by_class(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """For each class from 0, the rows of `labels` [N] that have it, in order. Label -1 belongs to none."""
    ends = np.cumsum(np.bincount(labels + 1, minlength=classes + 1))
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])[1:]
