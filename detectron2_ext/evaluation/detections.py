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
