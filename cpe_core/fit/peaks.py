"""A miner for images with several objects of a class: the best box, then the best ones apart from it."""

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import area, intersection, voted
from ..parts import Bag, Miner, register

MAX_COVER = 0.2  # a box that shares more of its own area, or of a seed's, with that seed is the same object


@register
class Peaks(Miner):
    """Takes a tag's best box, and then the best ones that lie apart from it. Tags may share a box.

    Args:
        most: the largest number of seeds for a tag.
        ratio: a further seed needs this fraction of the first one's score.
        vote_iou: boxes within this IoU of a seed vote on its position; 0 turns that off.
    """

    def __init__(self, *, most: int = 5, ratio: float = 0.6, vote_iou: float = 0.5):
        super().__init__()
        self.most, self.ratio, self.vote_iou = most, ratio, vote_iou

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        remaining, areas = scores.T[bag.tags], area(bag.boxes)  # [T, N] and [N]
        picks = []
        for _ in range(self.most):
            picks.append(remaining.max(1))
            rows = picks[-1].indices
            shared = intersection(bag.boxes[rows], bag.boxes)
            remaining = remaining * (shared < MAX_COVER * areas.minimum(areas[rows, None]))
        values, rows = map(torch.stack, zip(*picks, strict=True))  # [most, T] each
        keep = values > self.ratio * values[0]
        keep[0] = True
        boxes, classes = bag.boxes[rows[keep]], bag.tags.expand_as(rows)[keep]
        return Seeds(voted(boxes, bag.boxes, scores.T[classes], self.vote_iou), classes, values[keep])
