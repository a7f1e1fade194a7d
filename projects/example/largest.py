"""A miner that prefers whole objects: of the proposals that score nearly best, it takes the largest."""

from torch import Tensor

from cpe_core.assignment import Seeds
from cpe_core.geometry import area
from cpe_core.parts import Bag, Miner, register


@register
class Largest(Miner):
    def __init__(self, *, share: float = 0.8):
        super().__init__()
        if not 0 <= share <= 1:
            raise ValueError("SHARE must be from 0 to 1")
        self.share = share

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        tagged = scores[:, bag.tags]  # [N, T]
        best = tagged.amax(0)  # [T]
        good = tagged >= self.share * best
        rows = (good * area(bag.boxes)[:, None]).argmax(0)  # [T]
        return Seeds(bag.boxes[rows], bag.tags, best)
