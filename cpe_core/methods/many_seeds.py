"""What miners with several seeds a tag share: no tag can take another's last proposal."""

import torch
from torch import Tensor

from ..assignment import Seeds
from ..parts import Bag
from .oicr import OICR


class ManySeeds(OICR):
    """Mines one tag at a time, in OICR's order.

    The proposal that OICR would give a tag is kept for it. Any other goes to the first tag that picks it.
    """

    def mine(self, boxes: Tensor, scores: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """One tag's seeds, as rows [S] and scores [S], from `boxes` [N, 4] and its `scores` [N].

        `free` [F] holds the rows that it may use, best first, and at least one.
        """
        raise NotImplementedError

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        first = super().select(bag, scores)
        kept = (first.boxes[:, None] == bag.boxes).all(2)  # [T, N]
        taken = kept.any(0)
        seeds = []
        for tag, reserved in zip(first.classes, kept, strict=True):
            ranking = scores[:, tag].argsort(descending=True, stable=True)
            rows, seed_scores = self.mine(bag.boxes, scores[:, tag], ranking[(reserved | ~taken)[ranking]])
            taken[rows] = True
            seeds.append((bag.boxes[rows], tag.expand(len(rows)), seed_scores))
        return Seeds(*map(torch.cat, zip(*seeds, strict=True)))
