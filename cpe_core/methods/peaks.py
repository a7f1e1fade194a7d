"""A miner for images with several objects of a class: the best box, then the best ones apart from it."""

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import area, intersection, voted
from ..parts import Bag, Miner, register


@register
class Peaks(Miner):
    def __init__(self, *, most: int = 5, ratio: float = 0.6, vote_iou: float = 0.5):
        """A tag has up to `most` seeds, each with `ratio` of the first one's score. Boxes within `vote_iou`
        of a seed vote on its place, and 0 turns that off. Tags may share a box.
        """
        super().__init__()
        self.most, self.ratio, self.vote_iou = most, ratio, vote_iou

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        left, areas = scores.T[bag.tags], area(bag.boxes)  # [T, N] and [N]
        picks = []
        for _ in range(self.most):
            picks.append(left.max(1))
            rows = picks[-1].indices
            left = left * (intersection(bag.boxes[rows], bag.boxes) < 0.2 * areas.minimum(areas[rows, None]))
        values, rows = map(torch.stack, zip(*picks, strict=True))  # [most, T] each
        keep = values > self.ratio * values[0]
        keep[0] = True
        boxes, classes = bag.boxes[rows[keep]], bag.tags.expand_as(rows)[keep]
        return Seeds(voted(boxes, bag.boxes, scores.T[classes], self.vote_iou), classes, values[keep])
