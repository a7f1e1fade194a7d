"""From scored boxes to detections."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..cpu.nms import nms
from ..geometry import clipped, voted


class ScoredBoxes(NamedTuple):
    """One image's detections, as tensors."""

    boxes: Tensor  # [D, 4]
    scores: Tensor  # [D]
    classes: Tensor  # [D] int64


@dataclass(frozen=True)
class Postprocess:
    """Thresholding, NMS within each class, and box voting.

    Its methods take an image's `size` (height, width), `boxes` [N, 4] and their `scores` [N, C].

    Args:
        score_threshold: detections must score above it.
        nms_iou: of two boxes of a class that overlap by more, the weaker goes.
        max_detections: the most that an image keeps.
        vote_iou: if above 0, a kept box moves to the weighted mean of the boxes within this IoU of it.
    """

    score_threshold: float = 1e-5
    nms_iou: float = 0.3
    max_detections: int = 100
    vote_iou: float = 0.0

    def select(self, size: tuple[int, int], boxes: Tensor, scores: Tensor) -> ScoredBoxes:
        """The detections, best first."""
        rows, classes = (scores > self.score_threshold).nonzero().T
        order = scores[rows, classes].argsort(descending=True, stable=True)
        rows, classes = rows[order], classes[order]
        # Only better boxes can suppress a box, so NMS reads no further down the ranking than it must.
        depth = 16 * self.max_detections
        while True:
            top = slice(depth)
            shifted = boxes[rows[top]].double() + classes[top, None] * 2.0 * max(
                size
            )  # classes never overlap
            rank = -torch.arange(len(shifted), dtype=shifted.dtype, device=shifted.device)
            keep = nms(shifted, rank, self.nms_iou, self.max_detections)
            if len(keep) == self.max_detections or depth >= len(rows):
                return self._take(size, boxes, scores, rows[keep], classes[keep])
            depth *= 4

    def best_of_each_class(self, size: tuple[int, int], boxes: Tensor, scores: Tensor) -> ScoredBoxes:
        """Each class's best box, whatever its score. CorLoc needs these."""
        classes = torch.arange(scores.shape[1] if len(boxes) else 0, device=boxes.device)
        return self._take(size, boxes, scores, scores.argmax(0) if len(boxes) else classes, classes)

    def _take(
        self, size: tuple[int, int], boxes: Tensor, scores: Tensor, rows: Tensor, classes: Tensor
    ) -> ScoredBoxes:
        kept = clipped(voted(boxes[rows], boxes, scores.T[classes], self.vote_iou), size)
        return ScoredBoxes(kept, scores[rows, classes], classes)
