"""Online Instance Classifier Refinement (Tang et al., 2017): one seed for each tag."""

import torch
from torch import Tensor

from ..assignment import Seeds, Targets, assign
from ..parts import Bag, Miner, register


@register
class OICR(Miner):
    """Takes each tag's highest-scoring proposal as its seed.

    Args:
        foreground_iou: a proposal that overlaps a seed by this much gets its class. Others are background.
        ignore_iou: a proposal that overlaps no seed by this much is ignored.
    """

    def __init__(self, *, foreground_iou: float = 0.5, ignore_iou: float = 0.1):
        super().__init__()
        self.thresholds = (foreground_iou, ignore_iou)

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        """Each tag takes its best free proposal, the tag with the highest score first.

        Tags share a proposal only when none is left.
        """
        classes = bag.tags[scores[:, bag.tags].amax(0).argsort(descending=True, stable=True)]
        taken = torch.zeros_like(scores[:, 0])
        picks = []
        for column in scores.T[classes]:
            picks.append((column - taken).argmax(0, keepdim=True))
            taken.index_fill_(0, picks[-1], 2.0)
        rows = torch.cat(picks)
        return Seeds(bag.boxes[rows], classes, scores[rows, classes])

    def assign(self, bag: Bag, seeds: Seeds, background: int) -> Targets:
        return assign(bag.boxes, seeds, background, *self.thresholds)
