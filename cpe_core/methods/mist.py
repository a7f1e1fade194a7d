"""Multiple Instance Self-Training (Ren et al., 2020): every good proposal that stands apart is a seed.

Its box regression is the MIL head's `regress_stages`.
"""

from typing import Literal

import torch
from torch import Tensor

from ..geometry import iou
from ..parts import register
from .many_seeds import ManySeeds

type Thinning = Literal["greedy", "any_better"]


def thin(boxes: Tensor, overlap: float, rule: Thinning) -> Tensor:
    """[S] the rows to keep of `boxes` [N, 4], which come best first.

    A box goes if it overlaps a better one that was kept (the paper), or any better one (the released code).
    """
    if rule == "greedy":
        from torchvision.ops import nms  # slow to import

        return nms(boxes, -torch.arange(len(boxes)).to(boxes), overlap)
    return (iou(boxes, boxes).triu(1).amax(0) <= overlap).nonzero()[:, 0]


@register
class MIST(ManySeeds):
    """Takes a tag's top proposals, after NMS, as its seeds. No proposal is ignored.

    Args:
        top_share: the fraction of the proposals that are candidates.
        thin_iou: the IoU of the NMS among them.
        thinning: a candidate is suppressed by a better one that was kept, or by any better one.
        foreground_iou: a proposal that overlaps a seed by this much gets its class.
    """

    def __init__(
        self,
        *,
        top_share: float = 0.15,
        thin_iou: float = 0.2,
        thinning: Thinning = "greedy",
        foreground_iou: float = 0.5,
    ):
        super().__init__(foreground_iou=foreground_iou, ignore_iou=0.0)
        if not (0 <= top_share <= 1 and 0 <= thin_iou <= 1):
            raise ValueError("MIST needs TOP_SHARE and THIN_IOU from 0 to 1")
        self.top_share, self.thin_iou, self.thinning = top_share, thin_iou, thinning

    def mine(self, boxes: Tensor, scores: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        top = free[: max(int(self.top_share * len(boxes)), 1)]
        rows = top[thin(boxes[top], self.thin_iou, self.thinning)]
        return rows, scores[rows]
