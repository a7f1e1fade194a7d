"""Detections in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Detections:
    """One image's detections."""

    boxes: np.ndarray  # [D, 4] x1 y1 x2 y2
    scores: np.ndarray  # [D]
    classes: np.ndarray  # [D] int64, indices into Results.classes

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def best_per_class(self) -> np.ndarray:
        """The row of each class's highest score, in the order of the classes. A tie goes to the first."""
        order = np.argsort(-self.scores, kind="stable")
        return order[np.unique(self.classes[order], return_index=True)[1]]

    @staticmethod
    def joined(parts: Sequence["Detections"]) -> "Detections":
        columns = zip(*((part.boxes, part.scores, part.classes) for part in parts), strict=True)
        return Detections(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Results:
    """A model's detections on a dataset, one entry per record, in the dataset's order."""

    classes: tuple[str, ...]  # the model's; matched to a dataset's by name
    category_ids: tuple[int, ...]
    detections: list[Detections]
    # The best box of each class in the image that the score threshold or the limit left without one.
    # CorLoc counts these, and AP never does.
    spare: list[Detections] | None = None


def rows_by_class(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """For each class from 0, the rows of `labels` [N] that have it, in order. Label -1 belongs to none."""
    ends = np.cumsum(np.bincount(labels + 1, minlength=classes + 1))
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])[1:]
