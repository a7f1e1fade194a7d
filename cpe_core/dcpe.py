"""D-CPE: compare a proposal with its extension in one direction. All D directions run as one batch."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .geometry import SIDES, covered_cells, is_empty, strips
from .parts import Bag
from .recurrence import Cell, Linears, Recurrences

type Direction = Literal["R2L", "L2R", "B2T", "T2B"]
type Query = Literal["last", "mean"]

ENDS_IN = {"R2L": "left", "L2R": "right", "B2T": "top", "T2B": "bottom"}


def sequences(
    maps: Tensor,
    bag: Bag,
    directions: Sequence[Direction],
    t: float,
    size: int,
    strip_size: int,
    mask_empty: bool,
) -> Tensor:
    """What the encoders read of `maps` [P, H, W], as [size + strip_size, D, P, size, N] (Eq. 6 and 7).

    The steps are the maps' columns or rows, through the box and then out into the strip.
    """
    from torchvision.ops import roi_pool  # it takes a second to import

    def pool(boxes: Tensor, rows: int, columns: int) -> Tensor:
        rois = F.pad(covered_cells(boxes, bag.stride), (1, 0))
        return roi_pool(maps[None], rois, (rows, columns))

    inside = pool(bag.boxes, size, size)
    extensions = dict(zip(SIDES, strips(bag.boxes, bag.image_size, t), strict=True))
    result = []
    for side in (ENDS_IN[direction] for direction in directions):
        sideways = side in ("left", "right")
        shape, axes = ((size, strip_size), (3, 1, 2, 0)) if sideways else ((strip_size, size), (2, 1, 3, 0))
        box, strip = inside.permute(axes), pool(extensions[side], *shape).permute(axes)
        if mask_empty:
            strip = strip * ~is_empty(extensions[side])
        result.append(torch.cat([strip, box]).flip(0) if side in ("left", "top") else torch.cat([box, strip]))
    return torch.stack(result, 1)


class Attention(nn.Module):
    """One query attends over an encoder's states, and what it gathers is added to the last state.

    Args:
        count: D, the number of directions. Each has its own weights.
        hidden: M, the width of a state.
        query: whether the last state or the mean state makes the query.
    """

    def __init__(self, count: int, hidden: int, query: Query):
        super().__init__()
        self.by_last = query == "last"
        self.query, self.value = Linears(count, hidden, hidden), Linears(count, hidden, hidden)

    def forward(self, states: Tensor) -> Tensor:
        """[T, D, M, N] -> [D, M, N]."""
        last = states[-1]
        query = self.query(last if self.by_last else states.mean(0)) * states.shape[2] ** -0.5
        weights = (states * query).sum(2, keepdim=True).softmax(0)
        return last + self.value((weights * states).sum(0))


class Encoders(nn.Module):
    """Per direction, one encoder for the box and one for the extended proposal (Eq. 8 and 9).

    Args:
        count: D, the number of directions.
        size: the steps that lie inside the box.
        inputs: the width of a step.
        hidden: M, the width of a state.
        cell: the kind of recurrent network.
        shared: whether the two encoders are one.
        query: that of the attention over the steps, or None for no attention.
    """

    def __init__(
        self, count: int, size: int, inputs: int, hidden: int, cell: Cell, shared: bool, query: Query | None
    ):
        super().__init__()
        copies = range(1 if shared else 2)
        self.size = size
        self.recurrences = nn.ModuleList(Recurrences(count, inputs, hidden, cell) for _ in copies)
        self.attentions = nn.ModuleList(Attention(count, hidden, query) for _ in copies if query)

    def forward(self, steps: Tensor) -> Tensor:
        """[T, D, inputs, N] -> encodings [2, D, M, N], of the box and of the extended proposal."""
        extended = self.recurrences[-1](steps)
        shared = len(self.recurrences) == 1
        box = extended[: self.size] if shared else self.recurrences[0](steps[: self.size])
        if not self.attentions:
            return torch.stack([box[-1], extended[-1]])
        return torch.stack([self.attentions[0](torch.stack(box)), self.attentions[-1](torch.stack(extended))])
