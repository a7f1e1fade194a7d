"""A head that makes the best proposals' attention agree in two views, after CASD (Huang et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import roi_align

from cpe_core.methods.mil import MIL
from cpe_core.parts import Bag, Head, Miner, Output, ScorePlugin, Sizes, register


def attention(bag: Bag, rows: Tensor) -> Tensor:
    """[R, 7, 7] the attention inside the proposals `rows` [R], as it lies in the unflipped image."""
    channel_mean = bag.feature_map.float().mean(0)[None, None]
    pooled = roi_align(channel_mean, [bag.boxes[rows]], 7, 1 / bag.stride, aligned=True)[:, 0].sigmoid()
    return pooled.flip(2) if bag.flipped else pooled


@register
class Consistency(Head):
    needs_second_view = True

    def __init__(
        self,
        sizes: Sizes,
        miner: Miner,
        plugins: Sequence[ScorePlugin],
        *,
        weight: float = 1.0,
        top: int = 32,
    ):
        super().__init__()
        self.mil, self.weight, self.top = MIL(sizes, miner, plugins), weight, top

    def forward(self, bag: Bag) -> Output:
        output = self.mil(bag)
        if bag.second is None:  # at test time
            return output
        assert bag.labels is not None and bag.iteration is not None and bag.max_iter
        other = self.mil(bag.second)
        output.losses = {name: (loss + other.losses[name]) / 2 for name, loss in output.losses.items()}

        scores = ((output.scores + other.scores) * bag.labels).amax(1)  # a row is one proposal in both views
        rows = scores.topk(min(self.top, len(scores))).indices
        both = torch.stack([attention(bag, rows), attention(bag.second, rows)])
        target = both.detach().amax(0)  # whatever either view attends to
        ramp = (bag.iteration + 1) / bag.max_iter  # the best proposals are poor at first
        output.losses["consistency"] = self.weight * ramp * (both - target).square().mean()
        return output
